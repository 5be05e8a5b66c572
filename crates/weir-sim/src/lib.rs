//! A simulated AI provider that speaks OpenAI's and Anthropic's formats, enforces quotas, and
//! answers and fails on a script.
//!
//! [`Sim`] is a tower service that keeps tokio's time, so it runs under a paused clock as well as
//! on a socket ([`Sim::serve`]). It shares no code with the limiter that it judges.
//!
//! ```
//! use tower::ServiceExt;
//! use weir_sim::{Chat, Fault, Sim};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> std::io::Result<()> {
//! let sim = Sim::builder().rpm(1).fault(Fault::status(503).calls(1..=1)).build();
//! for status in [503, 200, 429] {
//!     let response = sim.clone().oneshot(Chat::new("Hello").request()).await?;
//!     assert_eq!(response.status(), status);
//! }
//! assert_eq!(sim.stats().succeeded, 1);
//! # Ok(())
//! # }
//! ```
//!
//! # What it serves
//!
//! Any path that ends in `/chat/completions`, `/responses`, `/messages`, `/embeddings` or
//! `/models`. Calls are numbered from 1 as they arrive. The number is in `x-request-id`, and is the
//! first word of an answer, unless a [`Reply`] gives its words.
//!
//! A token is a word or a punctuation mark ([`count_tokens`]), and a stream sends one in each
//! chunk. A request can state its true sizes instead, in the headers `x-sim-input-tokens` and
//! `x-sim-output-tokens`, which [`Chat`] and [`Workload`] set.

mod api;
mod body;
mod builder;
mod fault;
mod history;
mod prompt_cache;
mod quota;
mod reply;
mod server;
mod service;
mod slots;
mod state;
mod text;
mod ticket;
mod workload;

pub use api::embeddings::embedding;
pub use body::SimBody;
pub use builder::Builder;
pub use fault::Fault;
pub use history::{History, Outcome, Record, Stats, Timeline, Tokens};
pub use quota::{Algorithm, Charge, Limit, Unit};
pub use reply::Reply;
pub use server::Server;
pub use service::Sim;
pub use text::{count_tokens, prose};
pub use workload::{
    BlockRow, Chat, Embed, Job, Jobs, MODEL, Row, TraceError, Workload, read_block_trace,
    read_trace,
};
