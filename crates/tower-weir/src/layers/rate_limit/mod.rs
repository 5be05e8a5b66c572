//! Spending all of a quota without being refused.
//!
//! `wait` gets a call its `Booking` from a `Lane`, and a `Reservation` settles it. All arithmetic
//! is in the lane's `Ledger`: an `Account` of `Gate`s, one for each quota, and what `learn` finds.

mod account;
mod fleet;
mod gate;
mod global;
mod lane;
mod layer;
mod learn;
mod ledger;
mod limiter;
mod limits;
mod load;
mod opening;
mod queue;
mod reservation;
mod settings;
mod snapshot;
mod wait;

pub use layer::RateLimitLayer;
pub use limits::{Algorithm, Limits, Quota};
use reservation::Reservation;
pub(crate) use settings::Settings;
pub use snapshot::{LaneSnapshot, QuotaSnapshot};

use crate::call::Reply;
use crate::call::{Call, ChainSettings};
use crate::call::{InnerError, Middleware, Next, impl_layer};
use crate::support::telemetry::Gauges;

impl_layer!(RateLimitLayer);

impl Middleware for RateLimitLayer {
    async fn call<E: InnerError>(&self, call: &mut Call, next: &Next<E>) -> Result<Reply, E> {
        let lane = self.limiter.lane_of(call);
        self.limiter.keep_published();
        let reservation = match wait::admit(&lane, call).await {
            Ok(booking) => Reservation::new(lane, booking, call),
            Err(refusal) => return Ok(Reply::refuse(refusal, call.is_grpc())),
        };
        let mut reply = next.call(call).await?;
        reservation.follow(&mut reply);
        Ok(reply)
    }

    fn configure(&self, intake: &mut ChainSettings) {
        intake.keys.extend(self.limiter.common.settings.key.clone());
        if let Some(header) = &self.limiter.common.settings.priority_header {
            intake.priority_header = Some(header.0.clone());
        }
    }
}
