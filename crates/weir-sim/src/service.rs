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

use crate::api::{self, Asked, Form, Format, Task, Work, embeddings, limits};
use crate::body::{self, Generation, Stream};
use crate::fault::{Effect, Ending, Interruption};
use crate::state::{Arrival, Shared};
use crate::ticket::{Admitted, Ticket};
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

    /// Changes the number of [slots](Builder::slots). Calls that have one keep it to their end.
    pub fn set_slots(&self, slots: u64) {
        self.shared.state.lock().slots.resize(slots);
    }

    /// The time since the simulator was built.
    pub fn elapsed(&self) -> Duration {
        self.shared.now()
    }

    /// The totals so far.
    pub fn stats(&self) -> Stats {
        let state = self.shared.state.lock();
        Stats { queued: state.slots.waiting(), ..state.stats }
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
    let Asked { model, format, task } = api::read(&request, &shared.settings);
    let model = Arc::from(model);
    let Arrival { number, fault } = shared.arrive(&model, request);
    let mut ticket = Ticket::new(shared, number, model);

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
        (Effect::Respond(rejection), _) => finish(ticket, rejection.response(format)),
        (_, Task::Respond(response)) => finish(ticket, response),
        (Effect::Interrupt(cut), Task::Work(work)) => admit(ticket, format, work, Some(cut)).await,
        (Effect::Proceed, Task::Work(work)) => admit(ticket, format, work, None).await,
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

async fn admit(
    mut ticket: Ticket,
    format: Format,
    work: Work,
    cut: Option<Interruption>,
) -> Response<SimBody> {
    let shared = ticket.shared.clone();
    ticket.take_slot().await;
    let decision = ticket.admit(&work, cut.map(|cut| cut.chunks));
    let date = || -> SystemTime { shared.epoch + shared.now() };
    let admitted_on = date();
    let mut response = match decision.verdict {
        Ok(admitted) => answer(ticket, format, work, admitted, cut.map(|cut| cut.ending)).await,
        Err(shortfall) => {
            let refusal = limits::refusal(&shared.settings, format, &ticket.model, &shortfall);
            finish(ticket, refusal)
        }
    };
    let headers = response.headers_mut();
    limits::describe(&shared.settings, format, &decision.readings, admitted_on, headers);
    // A reset that is given as a date can only be read against this clock, which may be paused.
    if limits::resets_are_dates(format, &decision.readings) {
        headers.insert(DATE, api::header(httpdate::fmt_http_date(date())));
    }
    response
}

async fn answer(
    mut ticket: Ticket,
    format: Format,
    work: Work,
    Admitted { answer, bill }: Admitted,
    ending: Option<Ending>,
) -> Response<SimBody> {
    ticket.open();
    let shared = ticket.shared.clone();
    let opens = shared.start + bill.admitted + shared.in_batch(bill.time_of(0) - bill.admitted);
    if let Form::Stream { usage } = work.form {
        wait_until(opens).await;
        let generation = Generation::new(format, answer, usage, opens);
        let mut response = Response::new(Stream::new(ticket, generation, ending).into());
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
        return response;
    }
    generate(&shared, opens, answer.size.output).await;
    let json = match &work.form {
        Form::Embeddings(data) => embeddings::render(&ticket.model, data, answer.size.input),
        Form::Plain | Form::Stream { .. } => format.whole(&answer),
    };
    match ending {
        None => {
            ticket.report(answer.size);
            finish(ticket, api::json(json))
        }
        Some(Ending::ErrorEvent) => {
            ticket.end(Outcome::Failed);
            api::json(format.error_document()).map(SimBody::whole)
        }
        Some(ending) => api::json(json).map(|json| Stream::half_of(ticket, &json, ending).into()),
    }
}

/// Waits for as long as a stream of `tokens` would take, if it opened at `opens`.
async fn generate(shared: &Shared, opens: Instant, tokens: u64) {
    let per_token = shared.settings.per_token;
    if shared.settings.batch_slowdown == 0.0 {
        return wait_until(opens + per_token * tokens as u32).await;
    }
    // The batch may change between any two tokens.
    let mut due = opens;
    for _ in 0..tokens {
        wait_until(due).await;
        due += shared.in_batch(per_token);
    }
    wait_until(due).await;
}
