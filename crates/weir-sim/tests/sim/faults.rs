use tokio::time::{sleep, timeout};
use weir_sim::{Chat, Fault};

use super::*;

#[tokio::test(start_paused = true)]
async fn faults_strike_by_number_time_and_model() {
    let sim = Sim::builder()
        .instant()
        .fault(Fault::status(429).header("retry-after", "3").body("{}").calls(2..=2))
        .fault(Fault::status(500).model("broken"))
        .fault(Fault::status(503).during(secs(3)..secs(4)))
        .build();
    let mut statuses = Vec::new();
    for model in ["a", "a", "broken", "a", "a"] {
        statuses.push(send(&sim, Chat::new("Hi").model(model).request()).await.status().as_u16());
        sleep(secs(1)).await;
    }
    assert_eq!(statuses, [200, 429, 500, 503, 200]);
    let stats = sim.stats();
    assert_eq!((stats.succeeded, stats.refused, stats.failed, stats.charged.input), (2, 1, 2, 2));
}

#[tokio::test(start_paused = true)]
async fn a_stream_breaks_after_the_chunks_that_the_script_allows() {
    for (fault, length, clean, last) in [
        (Fault::reset_after(2), 3, false, " and"),
        (Fault::close_after(2), 3, true, " and"),
        (Fault::error_event_after(0), 2, true, "server_error"),
    ] {
        let sim = Sim::builder().fault(fault).build();
        let (seen, ended) = events(send(&sim, Chat::new("Hi").stream().request()).await).await;
        assert_eq!((seen.len(), ended, sim.stats().failed), (length, clean, 1));
        assert!(seen[length - 1].contains(last), "{seen:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_hangs_is_open_until_its_caller_leaves() {
    for fault in [Fault::hang(), Fault::stall_after(1)] {
        let sim = Sim::builder().fault(fault).build();
        let call = async { send(&sim, Chat::new("Hi").request()).await.collect().await };
        timeout(secs(3600), call).await.unwrap_err();
        let stats = sim.stats();
        assert_eq!((stats.peak_open, stats.open, stats.abandoned), (1, 0, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_fault_can_be_injected_and_healed() {
    let sim = Sim::new();
    sim.inject(Fault::disconnect().after(secs(2)));
    sim.clone().oneshot(Chat::new("Hi").request()).await.unwrap_err();
    assert_eq!(sim.elapsed(), secs(2));
    sim.heal();
    assert_eq!(send(&sim, Chat::new("Hi").request()).await.status(), 200);
}

#[tokio::test(start_paused = true)]
async fn a_fault_strikes_its_share_of_calls() {
    let sim = Sim::builder().instant().fault(Fault::slow(secs(30)).share(0.1)).build();
    for _ in 0..1000 {
        send(&sim, Chat::new("Hi").request()).await;
    }
    let stalled = sim.elapsed().as_secs() / 30;
    assert!((75..=125).contains(&stalled), "{stalled}");
}
