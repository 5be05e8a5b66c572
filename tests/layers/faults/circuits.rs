//! What one caller's failures do to a circuit.

use super::*;

const STOPPED: Option<RefusalKind> = Some(RefusalKind::CircuitOpen);

#[tokio::test(start_paused = true)]
async fn a_call_counts_once_however_many_attempts_it_makes() {
    for config in ["", "circuit_breaker.when_open = 'wait'"] {
        let (weir, sim) = (weir(config), always(Fault::status(500).calls(16..)));
        let client = weir.layer(sim.clone());
        send_all(&client, vec![chat(); 15]).await;
        send_all(&client, vec![chat(); 4]).await;
        assert_eq!((sim.stats().calls, failures(&weir)), (35, 4));
        assert_eq!(weir.snapshot().circuits()[0].calls(), 19);
    }
}

#[tokio::test(start_paused = true)]
async fn one_callers_failures_stop_only_that_caller_until_its_probe_succeeds() {
    let (weir, odd) = (weir("retry.attempts = 1"), always(Fault::status(500)));
    let client = weir.layer(by_key(&odd, &instant()));
    send(&client, from("good")).await;
    send_all(&client, vec![from("odd"); 20]).await;
    assert_eq!(send(&client, from("odd")).await.refusal(), STOPPED);
    assert!(send(&client, from("good")).await.is_ok());
    assert_eq!(failures(&weir), 0);

    assert_eq!(after(secs(30), send(&client, from("odd"))).await.status, 500);
    assert_eq!(send(&client, from("odd")).await.refusal(), STOPPED);
    odd.heal();
    assert!(after(secs(30), send(&client, from("odd"))).await.is_ok());
    assert!(send_all(&client, vec![from("odd"); 10]).await.iter().all(Answer::is_ok));
}

#[tokio::test(start_paused = true)]
async fn an_outage_that_all_callers_meet_opens_the_circuit() {
    let weir = weir("retry.attempts = 1");
    let client = weir.layer(always(Fault::status(500).calls(11..)));
    for key in ["a", "b"].repeat(10) {
        send(&client, from(key)).await;
    }
    assert_eq!(weir.snapshot().circuits()[0].state(), CircuitState::Open);
    assert_eq!(send(&client, from("c")).await.refusal(), STOPPED);
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_has_opened_the_circuit_cannot_keep_it_open_with_its_probes() {
    let client = weir("retry.attempts = 1").layer(by_key(&always(Fault::status(500)), &instant()));
    send_all(&client, vec![from("odd"); 20]).await;
    assert_eq!(send(&client, from("good")).await.refusal(), STOPPED);
    assert_eq!(after(secs(30), send(&client, from("odd"))).await.status, 500);
    assert!(send(&client, from("good")).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn an_unknown_error_code_opens_a_circuit_only_if_several_callers_meet_it() {
    let unknown = Fault::status(200).body(r#"{"error":{"code":"invented_next_year"}}"#);
    for (keys, expected) in [(["a", "a"], CircuitState::Closed), (["a", "b"], CircuitState::Open)] {
        let weir = weir("retry.attempts = 1");
        let client = weir.layer(always(unknown.clone()));
        for key in keys.repeat(20) {
            send(&client, from(key)).await;
        }
        assert_eq!(weir.snapshot().circuits()[0].state(), expected);
    }
}
