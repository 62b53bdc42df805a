//! Keeps a peer's transfers from crowding out its requests, and from flooding a slow link.

use std::{collections::BTreeMap, time::Duration};

use crate::{Peer, Time, time::ms};

/// The default limit on the bytes a second that one peer sends to new replicas.
pub const DEFAULT_TRANSFER_RATE: u64 = 8 << 20;
/// The bytes a second of the slowest link that we allow for, about one megabit.
const SLOWEST_LINK: u64 = 128 << 10;
/// No new copy is sent to a peer that has this much unacknowledged.
const LONG_BACKLOG: u64 = 8 << 20;

fn time_for(bytes: u64, rate: u64) -> Duration {
    Duration::from_secs_f64(bytes as f64 / rate.max(1) as f64)
}

/// Spreads transfers over time.
pub(super) struct Throttle {
    /// Bytes a second.
    pub rate: Option<u64>,
    pub free_at: Time,
    pub sent: u64,
}

impl Default for Throttle {
    fn default() -> Throttle {
        Throttle { rate: Some(DEFAULT_TRANSFER_RATE), free_at: Time::ZERO, sent: 0 }
    }
}

impl Throttle {
    pub fn spend(&mut self, bytes: u64, now: Time) {
        self.sent += bytes;
        if let Some(rate) = self.rate {
            // Timers fire late. A little credit for that keeps the rate true.
            self.free_at = self.free_at.max(now - ms(5)) + time_for(bytes, rate);
        }
    }
}

/// The unacknowledged bytes of all feeds to each peer, as the time by which even the slowest link
/// will have carried them. What is never acknowledged thus drops out by itself.
#[derive(Default)]
pub(super) struct Backlogs(BTreeMap<Peer, Time>);

impl Backlogs {
    pub fn clear_by(&self, peer: Peer) -> Time {
        self.0.get(&peer).copied().unwrap_or(Time::ZERO)
    }

    pub fn is_long(&self, peer: Peer, now: Time) -> bool {
        self.clear_by(peer) - now > time_for(LONG_BACKLOG, SLOWEST_LINK)
    }

    /// Returns the time by which these bytes will have been carried.
    pub fn add(&mut self, peer: Peer, bytes: usize, now: Time) -> Time {
        self.0.retain(|_, by| *by > now);
        let by = self.0.entry(peer).or_insert(now);
        *by = *by + time_for(bytes as u64, SLOWEST_LINK);
        *by
    }

    pub fn remove(&mut self, peer: Peer, bytes: usize, now: Time) {
        self.0
            .entry(peer)
            .and_modify(|by| *by = now.max(*by - time_for(bytes as u64, SLOWEST_LINK)));
    }

    /// The link broke, so nothing is on its way any more.
    pub fn forget(&mut self, peer: Peer) {
        self.0.remove(&peer);
    }
}
