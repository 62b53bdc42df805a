//! Keeps a peer's transfers from crowding out its requests, and from flooding a slow link.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use crate::{Peer, Time, Window, io::Io};

/// The default limit on the bytes a second that one peer sends to new replicas.
pub const DEFAULT_TRANSFER_RATE: u64 = 8 << 20;
/// The least that may be on its way to one peer, and how long copies may queue for its link and disk.
const SMALLEST_WINDOW: usize = 64 << 10;
const QUEUEING: Duration = Duration::from_millis(500);
/// Timers fire late. A little credit for that keeps the rate true.
const CREDIT: Duration = Duration::from_millis(5);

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
            self.free_at = self.free_at.max(now - CREDIT)
                + Duration::from_secs_f64(bytes as f64 / rate.max(1) as f64);
        }
    }
}

/// The copies of all feeds that each peer has yet to acknowledge. A link lets requests overtake them,
/// but a view that starts needs copies of its own, and those would wait behind all that is queued.
#[derive(Default)]
pub(super) struct Backlogs {
    by_peer: BTreeMap<Peer, Backlog>,
    last_number: u64,
}

struct Backlog {
    window: Window,
    /// Oldest first: the number of each, its bytes, and when it was sent.
    copies: VecDeque<(u64, usize, Time)>,
    bytes: usize,
    progressed: Time,
}

impl Backlogs {
    /// Whether no more is to be sent to `peer` for now. Copies that were lost, or whose feed has
    /// ended, are never acknowledged, so a backlog that stands still does not count.
    pub fn is_long(&self, io: &Io, peer: Peer) -> bool {
        self.by_peer.get(&peer).is_some_and(|backlog| {
            backlog.bytes >= backlog.window.size()
                && io.now - backlog.progressed < io.timings.feed_first
        })
    }

    /// Returns the number that names this copy.
    pub fn add(&mut self, io: &Io, peer: Peer, bytes: usize) -> u64 {
        self.by_peer.retain(|_, backlog| io.now - backlog.progressed < io.timings.feed_stuck);
        let backlog = self.by_peer.entry(peer).or_insert_with(|| Backlog {
            window: Window::new(SMALLEST_WINDOW, QUEUEING, io.round_trips.to(peer)),
            copies: VecDeque::new(),
            bytes: 0,
            progressed: io.now,
        });
        if backlog.bytes == 0 || backlog.bytes >= backlog.window.size() {
            backlog.progressed = io.now;
        }
        self.last_number += 1;
        backlog.copies.push_back((self.last_number, bytes, io.now));
        backlog.bytes += bytes;
        self.last_number
    }

    /// Copies keep their order on a link, so all before this one have crossed it too.
    pub fn on_acknowledged(&mut self, peer: Peer, number: u64, now: Time) {
        let Some(backlog) = self.by_peer.get_mut(&peer) else { return };
        backlog.progressed = now;
        while let Some((_, bytes, sent)) = backlog.copies.pop_front_if(|copy| copy.0 <= number) {
            backlog.bytes -= bytes;
            backlog.window.on_acknowledged(bytes, sent, now, true);
        }
    }

    pub fn on_progress(&mut self, peer: Peer, now: Time) {
        self.by_peer.entry(peer).and_modify(|backlog| backlog.progressed = now);
    }

    /// The link broke, so nothing is on its way any more.
    pub fn forget(&mut self, peer: Peer) {
        self.by_peer.remove(&peer);
    }
}
