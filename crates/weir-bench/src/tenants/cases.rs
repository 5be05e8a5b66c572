//! The tenants of each case, and the tables of what they get.

use std::time::Duration;

use super::policy::{PRO, Policy};
use super::run::{Load, Pace, Runs, Score};

const LARGE: Load =
    Load { tenant: "large", input: 5700, output: 300, pace: Pace::Flood(1000), processes: 0..1 };
const SMALL: Load =
    Load { tenant: "small", input: 400, output: 100, pace: Pace::Flood(40), ..LARGE };
const QUIET: Load = Load { tenant: "quiet", pace: Pace::Every(Duration::from_secs(10)), ..SMALL };

const HEAD: &str = "Tokens a minute | The quiet tenant's first byte, p95 | Quota used | Refused |
|---|---|---|---|---|---|";

pub fn print_shares(runs: Runs) {
    println!("| Case | Policy | {HEAD}");
    let flood = |tenant| Load { tenant, input: 1800, output: 200, pace: Pace::Flood(200), ..LARGE };
    // A tenant that is alone is one of three that fixed caps have to provide for.
    for (case, loads, tenants) in [
        ("Large, small and quiet", vec![LARGE, SMALL, QUIET], 3),
        ("Weights of 4 and 1", vec![flood(PRO), flood("free")], 2),
        ("One tenant alone", vec![flood("free")], 3),
    ] {
        for policy in [Policy::FairShares, Policy::FirstComeFirstServed, Policy::EqualCaps(tenants)]
        {
            print_row(case, policy, &loads, runs);
        }
    }
    println!();
}

/// The first case again, through four processes that share the quota.
pub fn print_fleet(runs: Runs) {
    println!("| Processes | Policy | {HEAD}");
    let through = |load: Load, processes| Load { processes, ..load };
    let spread = [LARGE, SMALL, QUIET].map(|load| through(load, 0..4));
    let apart = [through(LARGE, 0..2), through(SMALL, 2..4), through(QUIET, 0..4)];
    for policy in [Policy::FairShares, Policy::EvenFairShares, Policy::FirstComeFirstServed] {
        print_row("Each tenant uses all four", policy, &spread, runs);
    }
    print_row("Each busy tenant has two of its own", Policy::FairShares, &apart, runs);
    println!();
}

fn print_row(case: &str, policy: Policy, loads: &[Load], runs: Runs) {
    let Score { tenants, used_percent, refused_percent } = runs.score(policy, loads);
    let (mut tokens, mut first_byte) = (Vec::new(), String::new());
    for (load, score) in loads.iter().zip(&tenants) {
        let failures = score.calls.note();
        match load.pace {
            Pace::Flood(_) => tokens.push(format!("{:.0}{failures}", score.tokens_per_minute)),
            Pace::Every(_) => first_byte = format!("{:.1} s{failures}", score.calls.percentile(95)),
        }
    }
    print!("| {case} | {} | {} | {first_byte} |", policy.name(), tokens.join(" and "));
    println!(" {used_percent:.1}% | {refused_percent:.2}% |");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "takes a while"]
    fn busy_tenants_get_as_many_tokens_and_a_quiet_one_hardly_waits() {
        let runs = Runs { seeds: 1, length: Duration::from_secs(600) };
        let large = Load { pace: Pace::Flood(50), ..LARGE };
        let score = runs.score(Policy::FairShares, &[large, SMALL, QUIET]);
        let [large, small, quiet] = &score.tenants[..] else { unreachable!() };
        assert!((0.9..1.1).contains(&(large.tokens_per_minute / small.tokens_per_minute)));
        assert!(quiet.calls.percentile(95) < 5.0 && quiet.calls.failed == 0);
        assert!(score.used_percent >= 97.0 && score.refused_percent <= 0.05);
    }
}
