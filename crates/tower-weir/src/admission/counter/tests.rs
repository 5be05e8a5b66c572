use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::support::clock::{Clock, Time};

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn end_of(calendar: &Calendar, now: &str) -> String {
    let unix = now.parse::<jiff::Timestamp>().unwrap().as_duration().unsigned_abs();
    (jiff::Timestamp::UNIX_EPOCH + calendar.end_of(unix)).to_string()
}

#[test]
fn a_sliding_window_frees_each_amount_one_window_later() {
    let mut counter = Sliding::new(secs(60));
    [0, 10, 20].into_iter().for_each(|at| counter.add(secs(at), 30));
    assert_eq!(
        [90, 89, 60, 59, 0].map(|level| counter.falls_to(level)),
        [0, 60, 60, 70, 80].map(secs)
    );
    assert_eq!([59, 60, 79, 80].map(|at| counter.used(secs(at))), [90, 60, 30, 0]);
    assert_eq!(counter.since(secs(10)), 60);
}

#[test]
fn a_refund_of_what_has_lapsed_frees_nothing() {
    let counters = [
        Counter::Sliding(Sliding::new(secs(60))),
        Counter::Bucket(Bucket::new(10_000, secs(60))),
        Counter::Period(Period::new(Calendar::Every(secs(60)), Clock::start())),
    ];
    for mut counter in counters {
        counter.add(secs(55), 8000);
        counter.add(secs(130), 9000);
        counter.amend(secs(55), -7500);
        assert_eq!(counter.used(secs(130)), 9000, "{counter:?}");
        counter.amend(secs(130), -1000);
        assert_eq!(counter.used(secs(130)), 8000, "{counter:?}");
        counter.amend(secs(130), 400);
        assert_eq!(counter.used(secs(130)), 8400, "{counter:?}");
    }
}

#[test]
fn a_bucket_refills_evenly_and_never_overfills() {
    let mut bucket = Bucket::new(60, secs(60));
    bucket.add(secs(0), 90);
    assert_eq!((bucket.used(secs(30)), bucket.falls_to(50)), (60, secs(40)));
    bucket.add(secs(1000), 60);
    assert_eq!((bucket.falls_to(59), bucket.falls_to(60)), (secs(1001), Time::ZERO));
}

#[test]
fn a_day_ends_at_its_local_time_across_a_change_of_clocks() {
    let pacific = Calendar::Daily(DailyReset::of("daily_reset", "00:00 America/Los_Angeles"));
    assert_eq!(end_of(&pacific, "2026-03-08T07:59:59Z"), "2026-03-08T08:00:00Z");
    assert_eq!(end_of(&pacific, "2026-03-08T08:00:00Z"), "2026-03-09T07:00:00Z");
}

#[test]
fn months_and_fixed_periods_end_by_the_calendar_in_utc() {
    assert_eq!(end_of(&Calendar::Monthly, "2028-02-29T23:59:59Z"), "2028-03-01T00:00:00Z");
    assert_eq!(end_of(&Calendar::Monthly, "2026-12-01T00:00:00Z"), "2027-01-01T00:00:00Z");
    let daily = Calendar::Every(secs(86_400));
    assert_eq!(end_of(&daily, "2026-05-04T13:00:00Z"), "2026-05-05T00:00:00Z");
}

#[test]
fn a_pacer_makes_up_for_a_late_timer_but_not_for_idleness() {
    let mut pacer = Pacer::default();
    pacer.take(secs(1), 1.0);
    pacer.take(secs(2) + Duration::from_millis(1), 1.0);
    assert_eq!(pacer.next(), secs(3));
    pacer.take(secs(10), 1.0);
    assert_eq!(pacer.next(), secs(11));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(64) })]

    #[test]
    fn a_sliding_window_errs_only_by_one_slice_and_on_the_safe_side(
        steps in prop::collection::vec((0..400_u64, 1..1000_u64), 1..600),
    ) {
        let (mut counter, mut exact, mut now) = (Sliding::new(secs(60)), Vec::new(), Time::ZERO);
        for (gap, amount) in steps {
            now += Duration::from_millis(gap);
            counter.add(now, amount);
            exact.push((now, amount));
            let within = |span| exact.iter().filter(|(at, _)| *at + span > now).map(|it| it.1).sum();
            let bounds = within(secs(60))..=within(secs(60) + secs(60) / 256);
            prop_assert!(bounds.contains(&counter.used(now)));
        }
    }
}
