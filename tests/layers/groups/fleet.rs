//! A group whose members' quotas several processes share.

use futures_util::future::join_all;
use tower::Layer;
use tower_weir::__fleet::MemoryServer;
use tower_weir::RateLimitLayer;
use weir_sim::{Fault, Sim};

use crate::members::*;
use crate::support::*;

const RPM: [u64; 3] = [60, 30, 10];

fn accounts() -> [Sim; 3] {
    RPM.map(|rpm| Sim::builder().rpm(rpm).build())
}

fn processes<const N: usize>(
    server: &MemoryServer,
    sims: &[Sim],
    limiter: &RateLimitLayer,
) -> [Client; N] {
    server.set_round_trip(ms(2));
    [(); N].map(|()| {
        let stack = weir([0, 1, 2].map(|it| with_rpm(it, RPM[it])));
        stack.with_rate_limit(limiter.clone().store(server.connect())).layer(provider(sims))
    })
}

#[tokio::test(start_paused = true)]
async fn processes_share_each_members_quota_and_are_not_refused() {
    let sims = accounts();
    let clients = processes::<3>(&MemoryServer::new(), &sims, &RateLimitLayer::new());
    let answers = join_all(clients.iter().map(|client| send_all(client, vec![smart(); 100]))).await;
    assert!(answers.iter().flatten().all(Answer::is_ok));
    assert_eq!(calls_to(&sims), [180, 90, 30]);
    assert!(sims[0].elapsed() < secs(130), "{:?}", sims[0].elapsed());
    for answers in answers {
        let in_first_minutes = answers.iter().filter(|answer| answer.took < secs(100)).count();
        assert!(in_first_minutes >= 55, "{in_first_minutes}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_cannot_wait_finds_the_member_that_another_process_has_left_room_in() {
    let (server, sims) = (MemoryServer::new(), accounts());
    let [a, b] = processes(&server, &sims, &RateLimitLayer::new().max_wait(secs(0)));
    let mut served = 0;
    for client in [&a, &b] {
        for _ in 0..70 {
            let call = smart().output_tokens(1);
            served += usize::from(send(client, call).await.is_ok());
        }
    }
    assert_eq!((served, calls_to(&sims)), (100, RPM));
}

#[tokio::test(start_paused = true)]
async fn calls_go_on_when_a_member_and_the_store_both_fail() {
    let (server, sims) = (MemoryServer::new(), accounts());
    sims[1].inject(Fault::status(503));
    let clients = processes::<2>(&server, &sims, &RateLimitLayer::new());
    let calls = join_all(clients.iter().map(|client| send_all(client, vec![smart(); 100])));
    let (answers, ()) = tokio::join!(calls, after(secs(30), async { server.stop() }));
    assert!(answers.iter().flatten().all(Answer::is_ok));
    assert!(sims.iter().all(|sim| sim.stats().refused == 0));
}

#[tokio::test(start_paused = true)]
async fn processes_that_are_shown_a_bucket_at_different_times_still_spend_one_quota() {
    let sims = [Sim::builder().rpm(60).algorithm(weir_sim::Algorithm::TokenBucket).build()];
    let server = MemoryServer::new();
    let [early, late] = [(); 2].map(|()| {
        let limiter = RateLimitLayer::new().store(server.connect());
        weir([with_rpm(0, 60)]).with_rate_limit(limiter).layer(provider(&sims))
    });
    let calls = |client| send_all(client, vec![smart(); 100]);
    let (first, second) = tokio::join!(calls(&early), after(secs(20), calls(&late)));
    assert!(first.iter().chain(&second).all(Answer::is_ok));
    assert_eq!(sims[0].stats().refused, 0);
}
