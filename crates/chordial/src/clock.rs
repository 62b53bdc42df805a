//! The clock that leases and timeouts run on.

use std::time::Duration;

use chordial_core::Time;
use rustix::time::{ClockId, clock_gettime};

/// A lease must run out while its holder is suspended. On Linux `Instant` stands still then.
#[cfg(any(target_os = "linux", target_os = "android"))]
const CLOCK: ClockId = ClockId::Boottime;
#[cfg(not(any(target_os = "linux", target_os = "android")))]
const CLOCK: ClockId = ClockId::Monotonic;

pub(crate) fn now() -> Time {
    let time = clock_gettime(CLOCK);
    Time::ZERO + Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
