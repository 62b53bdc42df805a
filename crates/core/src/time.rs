//! Time as the core sees it: an argument, on a monotonic clock of the caller's.

use std::{ops, time::Duration};

use serde::{Deserialize, Serialize};

/// Microseconds on one peer's monotonic clock. Times of different peers are never compared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(u64);

impl Time {
    /// The clock's origin.
    pub const ZERO: Time = Time(0);
    /// Later than any real time.
    pub const NEVER: Time = Time(u64::MAX);
}

impl ops::Add<Duration> for Time {
    type Output = Time;

    fn add(self, duration: Duration) -> Time {
        Time(self.0.saturating_add(duration.as_micros().try_into().unwrap_or(u64::MAX)))
    }
}

impl ops::Sub<Duration> for Time {
    type Output = Time;

    fn sub(self, duration: Duration) -> Time {
        Time::ZERO + (self - Time::ZERO).saturating_sub(duration)
    }
}

/// The time since `earlier`, or zero if that is in fact later.
impl ops::Sub for Time {
    type Output = Duration;

    fn sub(self, earlier: Time) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }
}

pub(crate) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// The earliest time at which a part of the core has something to do.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Alarm(Time);

impl Default for Alarm {
    fn default() -> Alarm {
        Alarm(Time::NEVER)
    }
}

impl Alarm {
    /// Makes sure that the alarm rings no later than `time`.
    pub fn set(&mut self, time: Time) {
        self.0 = self.0.min(time);
    }

    /// Whether the alarm rings now, which also clears it.
    pub fn rings(&mut self, now: Time) -> bool {
        let due = self.0 <= now;
        if due {
            self.0 = Time::NEVER;
        }
        due
    }

    /// Whether `time` has come. If not, the alarm will ring for it.
    pub fn reached(&mut self, time: Time, now: Time) -> bool {
        if time > now {
            self.set(time);
        }
        time <= now
    }

    pub fn time(self) -> Time {
        self.0
    }
}

/// A repeating timer whose period doubles up to a limit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Backoff {
    due: Time,
    period: Duration,
}

impl Backoff {
    pub fn new(due: Time, period: Duration) -> Backoff {
        Backoff { due, period }
    }

    pub fn due(&self) -> Time {
        self.due
    }

    /// Whether the timer fires now. Either way `alarm` is set for the next time.
    pub fn fires(&mut self, now: Time, limit: Duration, alarm: &mut Alarm) -> bool {
        let due = self.due <= now;
        if due {
            self.due = now + self.period;
            self.period = (self.period * 2).min(limit);
        }
        alarm.set(self.due);
        due
    }
}
