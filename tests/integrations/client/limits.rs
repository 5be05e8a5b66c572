use std::time::Duration;

use futures_util::future::join_all;
use http_body_util::BodyExt;
use weir_sim::{Chat, Fault};

use super::{chat, load, send};
use crate::support::{instant, isolated, start, until};

#[tokio::test(flavor = "multi_thread")]
async fn calls_beyond_a_hosts_limit_wait_for_its_connections() {
    let (sim, server) = start(instant().fault(Fault::slow(Duration::from_millis(2)))).await;
    let client = isolated().max_connections_per_host(3).build().unwrap();
    load(&client, &server.url(), 30, 5).await;
    assert_eq!(sim.stats().succeeded, 150);
    assert!(sim.stats().peak_open <= 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn more_hosts_than_connections_are_all_served_within_the_limit() {
    let sim = instant().fault(Fault::slow(Duration::from_millis(1))).build();
    let servers = join_all((0..5).map(|_| sim.serve())).await;
    let origins = Vec::from_iter(servers.iter().map(|server| server.as_ref().unwrap().url()));
    let client = isolated().max_connections(3).build().unwrap();
    join_all(origins.iter().map(|origin| load(&client, origin, 8, 10))).await;
    assert_eq!(sim.stats().succeeded, 400);
    assert!(sim.stats().peak_open <= 3);
}

#[tokio::test]
async fn an_idle_connection_makes_room_for_another_host() {
    for builder in [isolated(), isolated().http2_only()] {
        let ((_, first), (_, second)) = (start(instant()).await, start(instant()).await);
        let client = builder.max_connections(1).build().unwrap();
        for server in [&first, &second, &first] {
            chat(&client, &server.url()).await;
        }
        assert_eq!((first.connections(), second.connections()), (2, 1));
    }
}

#[tokio::test]
async fn a_host_that_is_always_busy_does_not_starve_another() {
    for builder in [isolated(), isolated().http2_only()] {
        let (busy, first) = start(instant().fault(Fault::slow(Duration::from_millis(2)))).await;
        let (_, second) = start(instant()).await;
        let (client, origin) = (builder.max_connections(1).build().unwrap(), first.url());
        let backlog = join_all((0..8).map(|_| async {
            loop {
                chat(&client, &origin).await;
            }
        }));
        let latecomer = async {
            until(|| busy.stats().calls > 8).await;
            chat(&client, &second.url()).await
        };
        tokio::select! {
            _ = backlog => unreachable!("the backlog has no end"),
            _ = latecomer => assert_eq!(second.connections(), 1),
        }
    }
}

#[tokio::test]
async fn a_quiet_stream_keeps_its_connection_until_it_is_dropped() {
    let (_, first) = start(instant().fault(Fault::stall_after(0))).await;
    let (_, second) = start(instant()).await;
    let client = isolated().max_connections(1).build().unwrap();
    let mut stream = send(&client, Chat::new("Hi").stream().to(first.url())).await.unwrap();
    stream.frame().await.unwrap().unwrap();

    let origin = second.url();
    let mut waiting = Box::pin(chat(&client, &origin));
    tokio::select! {
        _ = &mut waiting => panic!("the limit was passed"),
        frame = stream.frame() => panic!("the stream was cut: {frame:?}"),
        () = tokio::time::sleep(Duration::from_millis(300)) => drop(stream),
    }
    waiting.await;
}

#[tokio::test]
async fn cancelled_calls_leave_no_slot_taken() {
    let (sim, server) = start(instant().fault(Fault::hang())).await;
    let (client, origin) = (isolated().max_connections(2).build().unwrap(), server.url());
    tokio::select! {
        _ = join_all((0..10).map(|_| chat(&client, &origin))) => unreachable!("the server hangs"),
        () = until(|| sim.stats().open == 2) => {}
    }
    until(|| client.connections().open() == 0).await;

    sim.heal();
    chat(&client, &origin).await;
    assert_eq!(sim.stats().calls, 3);
}
