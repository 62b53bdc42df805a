//! How much may be on its way at once, so that a link is kept busy and no queue stands in it.
//!
//! TCP fills every buffer on its path until a packet is lost, and what is sent next waits behind
//! all that. A window instead follows the delay that it causes, as LEDBAT does. Like CoDel it goes
//! by the least delay of a while, since a busy processor delays some and a queue delays all.

use std::time::Duration;

use crate::Time;

const LARGEST: usize = 8 << 20;

/// A limit on unacknowledged bytes that follows their queueing delay.
#[derive(Debug)]
pub struct Window {
    size: usize,
    smallest: usize,
    /// The queueing delay that is put up with.
    target: Duration,
    /// The delay when nothing queues.
    base: Duration,
    /// Since when every delay has been above the target, and the least of them.
    standing: Option<(Time, Duration)>,
    /// No queue has stood yet, so the link may carry far more.
    is_starting: bool,
}

impl Window {
    /// It starts at four times its `smallest`, on a link with this `round_trip`.
    pub fn new(smallest: usize, target: Duration, round_trip: Duration) -> Window {
        Window {
            size: 4 * smallest,
            smallest,
            target,
            base: round_trip,
            standing: None,
            is_starting: true,
        }
    }

    /// In bytes.
    pub fn size(&self) -> usize {
        self.size
    }

    /// How much to send at a time: what the link carries in a quarter of the target.
    pub fn step(&self) -> usize {
        let share = self.target.div_duration_f64(self.base + self.target);
        ((self.size as f64 * share) as usize).max(self.smallest) / 4
    }

    /// Some `bytes` that were `sent` then have been acknowledged. It grows only if it `was_full`.
    pub fn on_acknowledged(&mut self, bytes: usize, sent: Time, now: Time, was_full: bool) {
        let delay = now - sent;
        self.base = self.base.min(delay);
        let queueing = delay - self.base;
        if queueing <= self.target {
            self.standing = None;
            // At first it doubles in a round trip, and later adds no more queue than the target allows.
            let share = (self.target - queueing).div_duration_f64(self.base + self.target);
            let growth = if self.is_starting { bytes } else { (bytes as f64 * share) as usize };
            self.size = (self.size + if was_full { growth } else { 0 }).min(LARGEST);
            return;
        }
        let (since, least) = self.standing.get_or_insert((now, delay));
        *least = delay.min(*least);
        // Only what was sent after the last cut can tell whether that was enough.
        if sent < *since || now - *since < 4 * self.target {
            return;
        }
        self.is_starting = self.size == self.smallest && *least > self.base + 4 * self.target;
        if self.is_starting {
            // So much delay is not of our making: the way has become longer.
            self.base = *least;
        }
        let fitting = (self.base + self.target / 2).div_duration_f64(*least).max(0.5);
        self.size = ((self.size as f64 * fitting) as usize).max(self.smallest);
        self.standing = Some((now, Duration::MAX));
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    const TARGET: Duration = Duration::from_millis(50);

    /// Sends for a minute. Returns the share of the link's `rate` that the second half has used, and
    /// its longest wait in the link's queue.
    fn run(mut window: Window, rate: f64, round_trip: Duration) -> (f64, Duration) {
        let [half, end] = [30, 60].map(|seconds| Time::ZERO + Duration::from_secs(seconds));
        let (mut now, mut free_at) = (Time::ZERO, Time::ZERO);
        let (mut under_way, mut in_flight) = (VecDeque::new(), 0);
        let (mut carried, mut longest) = (0, Duration::ZERO);
        while now < end {
            while in_flight < window.size() {
                let bytes = window.step();
                longest = longest.max(if now > half { free_at - now } else { Duration::ZERO });
                free_at = free_at.max(now) + Duration::from_secs_f64(bytes as f64 / rate);
                under_way.push_back((bytes, now, free_at + round_trip));
                in_flight += bytes;
            }
            let (bytes, sent, acknowledged) = under_way.pop_front().unwrap();
            now = acknowledged;
            in_flight -= bytes;
            carried += if now > half { bytes } else { 0 };
            window.on_acknowledged(bytes, sent, now, true);
        }
        (carried as f64 / 30.0 / rate, longest)
    }

    #[test]
    fn it_fills_any_link_and_keeps_its_queue_short_even_if_the_way_has_become_longer() {
        for (rate, millis) in itertools::iproduct!([250e3, 5e6], [1, 100, 600]) {
            let round_trip = Duration::from_millis(millis);
            for at_first in [round_trip, round_trip.min(Duration::from_millis(100))] {
                let (used, queue) = run(Window::new(8 << 10, TARGET, at_first), rate, round_trip);
                assert!(
                    used > 0.85 && queue < 5 * TARGET,
                    "{rate} {millis} {at_first:?}: {used} {queue:?}"
                );
            }
        }
    }
}
