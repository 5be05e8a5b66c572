//! A count that starts again at set times, as daily quotas and budgets do.

use std::time::Duration;

use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};
use serde::{Deserialize, Deserializer};

use crate::support::clock::{Clock, Time};
use crate::support::setting::{Expect, Window};

/// When periods begin.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Calendar {
    /// At every multiple of this since the Unix epoch, so that a day begins at midnight UTC.
    Every(Duration),
    /// Each day at a local time.
    Daily(DailyReset),
    /// On the first of each month, in UTC.
    Monthly,
}

/// A time of day in a zone.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct DailyReset {
    time: civil::Time,
    zone: TimeZone,
}

impl DailyReset {
    const VALID: &str = "a time and a known zone, such as \"00:00 America/Los_Angeles\"";

    #[track_caller]
    pub(crate) fn of(key: &str, text: &str) -> Self {
        let Some(reset) = Self::parse(text) else {
            panic!("`{key}` must be {}, not {text:?}", Self::VALID)
        };
        reset
    }

    fn parse(text: &str) -> Option<Self> {
        let (time, zone) = text.trim().split_once(' ')?;
        Some(Self { time: time.parse().ok()?, zone: TimeZone::get(zone.trim()).ok()? })
    }
}

impl<'de> Deserialize<'de> for DailyReset {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Expect { valid: Self::VALID, parse: Self::parse }.read(from)
    }
}

/// A budget is for a day, unless it says otherwise.
impl Default for Calendar {
    fn default() -> Self {
        Self::Every(Duration::from_secs(86_400))
    }
}

impl<'de> Deserialize<'de> for Calendar {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let parse = |text: &str| match text {
            "month" => Some(Self::Monthly),
            "day" => Some(Self::default()),
            _ => Window::parse(text).map(|window| Self::Every(window.0)),
        };
        Expect { valid: "\"month\", or a duration such as \"1h\" or \"1d\"", parse }.read(from)
    }
}

impl Calendar {
    /// About how long a period is.
    pub(crate) fn length(&self) -> Duration {
        match self {
            Self::Every(period) => *period,
            Self::Daily(_) => Duration::from_hours(24),
            Self::Monthly => Duration::from_hours(31 * 24),
        }
    }

    /// The end of the period that `unix` lies in. Both count from the Unix epoch.
    pub(crate) fn end_of(&self, unix: Duration) -> Duration {
        let by_date = |next: &dyn Fn(Timestamp) -> Option<jiff::ZonedDateTime>| {
            let now = Timestamp::UNIX_EPOCH.checked_add(unix).ok();
            // Only a clock that is past the year 9999 has no next date.
            now.and_then(next).map_or(unix, |end| end.timestamp().as_duration().unsigned_abs())
        };
        match self {
            Self::Every(period) => {
                unix + *period - Duration::from_nanos_u128(unix.as_nanos() % period.as_nanos())
            }
            Self::Daily(DailyReset { time, zone }) => by_date(&|now| {
                let today = now.to_zoned_datetime(zone.clone()).date();
                let on = |date: civil::Date| {
                    date.to_datetime(*time).to_zoned_datetime(zone.clone()).ok()
                };
                on(today)
                    .filter(|end| end.timestamp() > now)
                    .or_else(|| on(today.tomorrow().ok()?))
            }),
            Self::Monthly => by_date(&|now| {
                let last = now.to_zoned_datetime(TimeZone::UTC).date().last_of_month();
                last.tomorrow().ok()?.to_zoned_datetime(TimeZone::UTC).ok()
            }),
        }
    }
}

impl std::fmt::Display for Calendar {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Every(period) => humantime::format_duration(*period).fmt(f),
            Self::Daily(_) => f.write_str("day"),
            Self::Monthly => f.write_str("month"),
        }
    }
}

/// What has been spent in the calendar's current period.
#[derive(Debug)]
pub(crate) struct Period {
    pub(crate) calendar: Calendar,
    clock: Clock,
    /// When the first amount of this period was added.
    began: Time,
    ends: Time,
    sum: u64,
}

impl Period {
    pub(crate) fn new(calendar: Calendar, clock: Clock) -> Self {
        Self { calendar, clock, began: Time::ZERO, ends: Time::ZERO, sum: 0 }
    }

    pub(crate) fn add(&mut self, now: Time, amount: u64) {
        if self.ends <= now {
            self.ends = self.ends(now);
            self.began = now;
            self.sum = 0;
        }
        self.sum = self.sum.saturating_add(amount);
    }

    pub(crate) fn clear(&mut self) {
        self.sum = 0;
    }

    pub(crate) fn amend(&mut self, booked: Time, change: i64) {
        if booked >= self.began {
            self.add(booked, 0);
            self.sum = self.sum.saturating_add_signed(change);
        }
    }

    pub(crate) fn used(&self, time: Time) -> u64 {
        if time < self.ends { self.sum } else { 0 }
    }

    pub(crate) fn falls_to(&self, level: u64) -> Time {
        if self.sum <= level { Time::ZERO } else { self.ends }
    }

    /// The end of the period that `now` lies in.
    pub(crate) fn ends(&self, now: Time) -> Time {
        if now < self.ends {
            return self.ends;
        }
        let unix = self.clock.unix(now);
        now + (self.calendar.end_of(unix) - unix)
    }
}
