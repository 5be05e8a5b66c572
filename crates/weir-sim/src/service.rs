//! The provider as a tower service: the course of one call.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};
use std::{fmt, io};

use bytes::Bytes;
use http::header::{CONTENT_TYPE, DATE};
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::BodyExt;
use tokio::time::Instant;

use crate::api::{self, Task, Work, chat, limits};
use crate::body::{self, Stream};
use crate::fault::{Effect, Ending, Interruption};
use crate::quota::Bill;
use crate::state::{Shared, Ticket};
use crate::{Builder, Fault, Outcome, SimBody, Stats, Timeline};

/// A simulated provider. Its clones share quotas, script and statistics.
#[derive(Clone)]
pub struct Sim {
    shared: Arc<Shared>,
}

impl Sim {
    /// A provider with no limits and no faults, which answers a chat in 500 ms.
    pub fn new() -> Self {
        Self::builder().build()
    }

    /// Sets up a provider.
    pub fn builder() -> Builder {
        Builder::default()
    }

    pub(crate) fn start(settings: Builder) -> Self {
        Self { shared: Arc::new(Shared::new(settings)) }
    }

    /// Adds a fault while running, ahead of all others.
    pub fn inject(&self, fault: Fault) {
        self.shared.state.lock().faults.insert(0, fault);
    }

    /// Removes every fault. Calls that were already struck stay so.
    pub fn heal(&self) {
        self.shared.state.lock().faults.clear();
    }

    /// The time since the simulator was built.
    pub fn elapsed(&self) -> Duration {
        self.shared.now()
    }

    /// The totals so far.
    pub fn stats(&self) -> Stats {
        self.shared.state.lock().stats
    }

    /// When each call came and went, and what was charged over time.
    pub fn timeline(&self) -> Timeline {
        self.shared.timeline()
    }

    /// The requests in order of arrival, without their extensions.
    pub fn requests(&self) -> Vec<Request<Bytes>> {
        self.shared.state.lock().requests.clone()
    }
}

impl Default for Sim {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Sim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Sim").field(&self.stats()).finish()
    }
}

impl<B> tower_service::Service<Request<B>> for Sim
where
    B: http_body::Body<Data: Send> + Send + 'static,
{
    type Response = Response<SimBody>;
    type Error = io::Error;
    type Future = Pin<Box<dyn Future<Output = io::Result<Response<SimBody>>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let shared = self.shared.clone();
        Box::pin(async move {
            let (mut parts, body) = request.into_parts();
            let unreadable = |_| io::Error::other("the request's body could not be read");
            let body = body.collect().await.map_err(unreadable)?.to_bytes();
            // Extensions do not cross a network, and the history must not keep them alive.
            parts.extensions.clear();
            wait_until(Instant::now() + shared.network_delay()).await;
            handle(shared, Request::from_parts(parts, body)).await
        })
    }
}

/// Unlike a bare sleep, this does not wait for the timer's next tick when the time has come.
async fn wait_until(deadline: Instant) {
    if deadline > Instant::now() {
        tokio::time::sleep_until(deadline).await;
    }
}

async fn handle(shared: Arc<Shared>, request: Request<Bytes>) -> io::Result<Response<SimBody>> {
    let (model, task) = api::read(&request, shared.settings.output_tokens);
    let (mut ticket, fault) = shared.arrive(&model, request);
    let number = ticket.number;

    let (effect, delay) = fault.map_or((Effect::Proceed, Duration::ZERO), |f| (f.effect, f.delay));
    if !delay.is_zero() {
        ticket.open();
        tokio::time::sleep(delay).await;
    }
    let mut response = match (effect, task) {
        (Effect::Disconnect, _) => {
            ticket.end(Outcome::Failed);
            return Err(body::reset());
        }
        (Effect::Hang, _) => {
            ticket.open();
            std::future::pending().await
        }
        (Effect::Respond(response), _) | (_, Task::Respond(response)) => finish(ticket, response),
        (Effect::Interrupt(cut), Task::Work(work)) => admit(ticket, work, Some(cut)).await,
        (Effect::Proceed, Task::Work(work)) => admit(ticket, work, None).await,
    };
    response.headers_mut().insert("x-request-id", number.into());
    Ok(response)
}

fn finish(ticket: Ticket, response: Response<Bytes>) -> Response<SimBody> {
    ticket.end(match response.status() {
        StatusCode::TOO_MANY_REQUESTS => Outcome::Refused,
        status if status.is_success() => Outcome::Succeeded,
        _ => Outcome::Failed,
    });
    response.map(SimBody::whole)
}

async fn admit(mut ticket: Ticket, mut work: Work, cut: Option<Interruption>) -> Response<SimBody> {
    let shared = ticket.shared.clone();
    if let Some(cut) = cut {
        work.size.output = work.size.output.min(cut.chunks);
    }
    let (admitted, readings) = ticket.admit(work.size, work.cap);
    let date = || -> SystemTime { shared.epoch + shared.now() };
    let admitted_on = date();
    let mut response = match admitted {
        Ok(bill) => answer(ticket, work, bill, cut.map(|cut| cut.ending)).await,
        Err(shortfall) => {
            let refusal = limits::refusal(&shared.settings, &ticket.model, &shortfall);
            finish(ticket, refusal)
        }
    };
    limits::describe(&readings, admitted_on, response.headers_mut());
    // A reset that is given as a date can only be read against this clock, which may be paused.
    if limits::resets_are_dates(&readings) {
        response.headers_mut().insert(DATE, api::header(httpdate::fmt_http_date(date())));
    }
    response
}

async fn answer(
    mut ticket: Ticket,
    work: Work,
    bill: Bill,
    ending: Option<Ending>,
) -> Response<SimBody> {
    ticket.open();
    let start = ticket.shared.start;
    if let api::Form::Stream { usage } = work.form {
        wait_until(start + bill.time_of(0)).await;
        let chunks = chat::Answer::new(ticket.number, &ticket.model, &work);
        let mut response = Response::new(Stream::new(ticket, bill, chunks, usage, ending).into());
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
        return response;
    }
    wait_until(start + bill.time_of(work.size.output)).await;
    let json = work.render(ticket.number, &ticket.model);
    match ending {
        None => {
            ticket.report(work.size);
            finish(ticket, api::json(json))
        }
        Some(Ending::ErrorEvent) => {
            ticket.end(Outcome::Failed);
            api::json(chat::ERROR.to_owned()).map(SimBody::whole)
        }
        Some(ending) => api::json(json).map(|json| Stream::half_of(ticket, &json, ending).into()),
    }
}
