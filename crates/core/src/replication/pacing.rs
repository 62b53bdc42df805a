//! Keeps a peer's transfers from crowding out its requests, and from flooding a slow link.

use std::{collections::BTreeMap, time::Duration};

use crate::{Peer, Time};

/// The default limit on the bytes a second that one peer sends to new replicas.
pub const DEFAULT_TRANSFER_RATE: u64 = 8 << 20;
/// The bytes a second of the slowest link that we allow for, about one megabit.
const SLOWEST_LINK: u64 = 128 << 10;
/// No new copy is sent to a peer that has this much unacknowledged.
const LONG_BACKLOG: u64 = 8 << 20;
/// Timers fire late. A little credit for that keeps the rate true.
const CREDIT: Duration = Duration::from_millis(5);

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
            self.free_at = self.free_at.max(now - CREDIT) + time_for(bytes, rate);
        }
    }
}

/// The large entries of all feeds that each peer has yet to acknowledge.
#[derive(Default)]
pub(super) struct Backlogs(BTreeMap<Peer, Backlog>);

#[derive(Default)]
struct Backlog {
    /// Their sizes, by when even the slowest link will have carried them. No two have one time.
    entries: BTreeMap<Time, u64>,
    bytes: u64,
    progressed: Time,
}

impl Backlog {
    fn clear_by(&self) -> Time {
        self.progressed + time_for(self.bytes, SLOWEST_LINK)
    }
}

impl Backlogs {
    /// When even the slowest link will have carried all that is on its way to `peer`.
    pub fn clear_by(&self, peer: Peer) -> Time {
        self.0.get(&peer).map_or(Time::ZERO, Backlog::clear_by)
    }

    pub fn is_long(&self, peer: Peer) -> bool {
        self.0.get(&peer).is_some_and(|backlog| backlog.bytes > LONG_BACKLOG)
    }

    /// Returns the time by which this entry will have been carried, which also names it.
    pub fn add(&mut self, peer: Peer, bytes: usize, now: Time) -> Time {
        self.expire(now);
        let backlog =
            self.0.entry(peer).or_insert(Backlog { progressed: now, ..Backlog::default() });
        backlog.bytes += bytes as u64;
        let mut by = backlog.clear_by().max(now + Duration::from_millis(1));
        while backlog.entries.contains_key(&by) {
            by = by + Duration::from_micros(1);
        }
        backlog.entries.insert(by, bytes as u64);
        by
    }

    pub fn remove(&mut self, peer: Peer, by: Time, now: Time) {
        if let Some(backlog) = self.0.get_mut(&peer) {
            backlog.bytes -= backlog.entries.remove(&by).unwrap_or(0);
            backlog.progressed = now;
        }
    }

    /// The link broke, so nothing is on its way any more.
    pub fn forget(&mut self, peer: Peer) {
        self.0.remove(&peer);
    }

    /// Entries that were lost, or whose feed has ended, are never acknowledged.
    pub fn expire(&mut self, now: Time) {
        self.0.retain(|_, backlog| {
            backlog.bytes -=
                backlog.entries.extract_if(..now, |_, _| true).map(|(_, bytes)| bytes).sum::<u64>();
            !backlog.entries.is_empty()
        });
    }
}
