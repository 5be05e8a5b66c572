use tower::Layer;
use tower_weir::{RefusalKind, TimeoutLayer};
use weir_sim::{Fault, Sim};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_provider_that_never_answers_gives_a_504() {
    let sim = Sim::builder().fault(Fault::hang()).build();
    let answer = send(&TimeoutLayer::new().layer(sim.clone()), chat()).await;
    assert_eq!((answer.status, answer.refusal()), (504, Some(RefusalKind::Timeout)));
    assert_eq!(answer.took, secs(600));
    assert_eq!(sim.stats().abandoned, 1);
}
