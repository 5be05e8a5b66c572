//! The demo's loads, and its table.

use weir_sim::Row;

use super::*;
use crate::run::Figures;

async fn through_weir(load: &Load) -> Figures {
    run::run(load, |sim| clients::weir(load, sim)).await
}

fn row(second: u64, input: u64) -> Row {
    Row { at: Duration::from_secs(second), input, output: 100 }
}

#[tokio::test(start_paused = true)]
async fn the_overload_fails_an_sdk_and_no_call_through_the_layers() {
    let load = Load::overload();
    let (sdk, weir) = (run::run(&load, clients::sdk).await, through_weir(&load).await);
    assert!(sdk.failed > 0 && sdk.upstream_calls <= 3 * 2000);
    assert_eq!((weir.failed, weir.latencies.len()), (0, 2000));
    assert!(weir.upstream_calls < 2000, "{} calls", weir.upstream_calls);
    // The outage takes 3.7% of the time that is counted.
    assert!(weir.quota_used > 0.95, "{} used", weir.quota_used);
    assert!(weir.throttled * 200 < weir.upstream_calls, "{} throttled", weir.throttled);
}

#[tokio::test(start_paused = true)]
#[ignore = "reads the trace in ../shared"]
async fn real_traffic_fits_through_a_quota_below_its_demand() {
    let path = "/../../../shared/data/AzureLLMInferenceTrace_conv.csv";
    let trace = weir_sim::read_trace(env!("CARGO_MANIFEST_DIR").to_owned() + path).unwrap();
    let load = Load::replay(&trace, 5).unwrap();
    assert!(load.quota < load.demand());
    let weir = through_weir(&load).await;
    assert_eq!((weir.failed, weir.latencies.len()), (0, load.calls.len()));
    assert!(weir.throttled * 200 < weir.upstream_calls, "{} throttled", weir.throttled);
}

#[tokio::test(start_paused = true)]
async fn a_replay_takes_its_slice_and_has_room_for_its_largest_call() {
    let load = Load::replay(&[row(0, 0), row(61, 50_000), row(180, 10)], 3).unwrap();
    assert_eq!((load.calls.len(), load.minutes, load.repeats()), (2, 2, 0));
    assert_eq!(through_weir(&load).await.failed, 0);
}

#[test]
fn a_trace_too_large_to_hold_is_refused() {
    let error = Load::replay(&[row(0, 10_000_000); 11], 5).err().unwrap();
    assert!(error.to_string().contains("--minutes"), "{error}");
}

#[test]
fn the_table_shows_each_side_in_its_column() {
    let side = |succeeded: u64, failed| Figures {
        latencies: (1..=succeeded).map(Duration::from_secs).collect(),
        failed,
        upstream_calls: 300,
        throttled: 7,
        quota_used: 0.5,
    };
    let table = table::side_by_side(&side(0, 200), &side(200, 0));
    let lines: Vec<_> = table.lines().map(|line| Vec::from_iter(line.split_whitespace())).collect();
    assert_eq!(lines[2], ["calls", "failed", "200", "0"]);
    assert_eq!(lines[6], ["p50", "none", "100.0", "s"]);
    assert_eq!(lines[7], ["p99", "none", "198.0", "s"]);
}
