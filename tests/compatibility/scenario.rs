//! The three ways in which a scenario is run.

use std::time::Duration;

use crate::fixture::Fixture;
use crate::fleet::{Fleet, Process, Version};

pub struct Scenario {
    /// The configuration of both processes, in TOML.
    pub config: String,
    /// Makes calls, and waits until Redis knows of them.
    pub first: fn(&mut Process, &Fleet),
    /// Asserts what another process finds after that.
    pub second: fn(&mut Process),
}

impl Scenario {
    /// Today's process finds what the release left in Redis.
    pub fn run_from_fixture(&self, name: &str) {
        let fleet = Fleet::start(&self.config);
        // The process starts first, since calls in flight are forgotten seconds after the restore.
        let mut process = fleet.join(Version::Today);
        Fixture::load(name).restore(&fleet, Duration::ZERO);
        (self.second)(&mut process);
    }

    /// Both processes are alive throughout. A new scenario gets its fixture from the first run in
    /// which the released process goes first.
    pub fn run_with_processes(&self, name: &str, first: Version, second: Version) {
        let fleet = Fleet::start(&self.config);
        let mut first_process = fleet.join(first);
        let mut second_process = fleet.join(second);
        (self.first)(&mut first_process, &fleet);
        let written = Fixture::capture(&fleet);
        (self.second)(&mut second_process);
        if let Version::Released = first {
            written.save_if_new(name);
        }
    }
}

/// Makes the three tests of each function that returns a [`Scenario`], in a module of its name.
macro_rules! tests_of {
    ($($scenario:ident),* $(,)?) => {$(
        mod $scenario {
            use crate::fleet::Version::{Released, Today};

            const NAME: &str = stringify!($scenario);

            #[test]
            #[ignore = "needs redis-server"]
            fn from_a_fixture() {
                super::$scenario().run_from_fixture(NAME);
            }

            #[test]
            #[ignore = "needs redis-server, and the process that .ci/released builds"]
            fn released_process_first() {
                super::$scenario().run_with_processes(NAME, Released, Today);
            }

            #[test]
            #[ignore = "needs redis-server, and the process that .ci/released builds"]
            fn released_process_second() {
                super::$scenario().run_with_processes(NAME, Today, Released);
            }
        }
    )*};
}

pub(crate) use tests_of;
