//! Time as the core sees it: an argument, on a monotonic clock of the caller's.

use std::{ops, time::Duration};

/// Microseconds on one peer's monotonic clock. Times of different peers are never compared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub(crate) u64);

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

    /// The same, unless `time` has come already.
    pub fn set_unless_past(&mut self, time: Time, now: Time) {
        if time > now {
            self.set(time);
        }
    }

    /// Clears the alarm if it is due, and says whether it was.
    pub fn take_due(&mut self, now: Time) -> bool {
        let due = self.0 <= now;
        if due {
            self.0 = Time::NEVER;
        }
        due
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

    /// Moves on to the next time if the timer is due, and says whether it was.
    pub fn take_due(&mut self, now: Time, longest: Duration) -> bool {
        let is_due = self.due <= now;
        if is_due {
            self.due = now + self.period;
            self.period = (self.period * 2).min(longest);
        }
        is_due
    }
}
