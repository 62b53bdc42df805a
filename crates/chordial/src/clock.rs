//! The clock that leases and timeouts run on.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use chordial_core::Time;

use crate::platform;

pub(crate) fn now() -> Time {
    Time::ZERO + platform::uptime()
}

/// The generation of a ring that is founded now: the seconds since 2025, which last until 2161.
///
/// Nothing within a ring depends on it. It keeps fences rising when a ring is founded again.
pub(crate) fn generation() -> u32 {
    let origin = UNIX_EPOCH + Duration::from_secs(1_735_689_600);
    let seconds = SystemTime::now().duration_since(origin).unwrap_or_default().as_secs();
    // A clock that is far ahead must leave room for the restarts of ranges.
    u32::try_from(seconds).ok().filter(|&seconds| seconds < u32::MAX - (1 << 24)).unwrap_or(0)
}
