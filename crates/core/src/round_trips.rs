//! How far away each peer is. Every timeout that waits on another peer grows with this.

use std::{collections::BTreeMap, time::Duration};

use crate::{Peer, Time};

/// A peer that is at least this far away is worth sparing a round trip to.
pub(crate) const FAR: Duration = Duration::from_millis(20);
/// A longer round trip shows a stall, not a distance.
const LONGEST: Duration = Duration::from_secs(8);
/// What we know of a peer is dropped if it is not measured again within this time.
const MEMORY: Duration = Duration::from_secs(600);

/// The last three samples. Their median passes over one lost packet or one pause of the peer.
#[derive(Clone, Copy)]
struct Samples {
    /// In microseconds, since a peer keeps these for hundreds of others.
    latest: [u32; 3],
    taken: Time,
    is_guess: bool,
    /// A far client is no reason for the ring to be more patient.
    is_client: bool,
}

impl Samples {
    fn median(&self) -> Duration {
        let [a, b, c] = self.latest;
        Duration::from_micros(c.clamp(a.min(b), a.max(b)).into())
    }

    fn least(&self) -> Duration {
        let [a, b, c] = self.latest;
        Duration::from_micros(a.min(b).min(c).into())
    }
}

fn sample(time: Duration) -> u32 {
    time.min(LONGEST).as_micros() as u32
}

#[derive(Default)]
pub(crate) struct RoundTrips {
    by_peer: BTreeMap<Peer, Samples>,
    farthest: Duration,
}

impl RoundTrips {
    /// The usual round trip to `peer`. One that was never measured may be as far as any.
    pub fn to(&self, peer: Peer) -> Duration {
        self.by_peer.get(&peer).map_or(self.farthest, Samples::median)
    }

    /// The round trip to `peer` when nothing queues, if it has been measured.
    pub fn distance(&self, peer: Peer) -> Option<Duration> {
        self.by_peer.get(&peer).filter(|samples| !samples.is_guess).map(Samples::least)
    }

    pub fn farthest(&self) -> Duration {
        self.farthest
    }

    /// A new link's handshake has taken `time` there and back. It may take another way than the last.
    pub fn start(&mut self, peer: Peer, time: Duration, is_client: bool, now: Time) {
        let latest = [sample(time); 3];
        self.set(peer, Samples { latest, taken: now, is_guess: false, is_client });
    }

    /// Something that cannot be quicker than a round trip to `peer` has taken `time`.
    pub fn guess(&mut self, peer: Peer, time: Duration, now: Time) {
        if self.distance(peer).is_none() {
            let latest = [sample(time); 3];
            self.set(peer, Samples { latest, taken: now, is_guess: true, is_client: false });
        }
    }

    /// `peer` has answered what we `sent` then. Says whether that is so unlike the usual that a
    /// second sample should follow at once.
    pub fn measure(&mut self, peer: Peer, sent: Time, now: Time) -> bool {
        let time = (now - sent).min(LONGEST);
        let Some(&old) = self.by_peer.get(&peer).filter(|old| !old.is_guess) else {
            self.start(peer, time, false, now);
            return false;
        };
        // Questions that were under way together have met the same stall.
        if sent < old.taken {
            return false;
        }
        let new =
            Samples { latest: [old.latest[1], old.latest[2], sample(time)], taken: now, ..old };
        self.set(peer, new);
        let usual = new.median();
        time.max(usual) > 2 * time.min(usual) + FAR
    }

    fn set(&mut self, peer: Peer, samples: Samples) {
        let was_farthest =
            self.by_peer.insert(peer, samples).is_some_and(|old| old.median() == self.farthest);
        if was_farthest && (samples.is_client || samples.median() < self.farthest) {
            self.find_farthest();
        } else if !samples.is_client {
            self.farthest = self.farthest.max(samples.median());
        }
    }

    /// `peer` is gone.
    pub fn forget(&mut self, peer: Peer) {
        if self.by_peer.remove(&peer).is_some_and(|old| old.median() == self.farthest) {
            self.find_farthest();
        }
    }

    /// Drops what is old, and the guesses made `before` then.
    pub fn sweep(&mut self, now: Time, before: Time) {
        self.by_peer.retain(|_, samples| {
            now - samples.taken < MEMORY && (!samples.is_guess || samples.taken >= before)
        });
        self.find_farthest();
    }

    fn find_farthest(&mut self) {
        let peers = self.by_peer.values().filter(|samples| !samples.is_client);
        self.farthest = peers.map(Samples::median).max().unwrap_or_default();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Zone;

    #[test]
    fn a_pause_changes_nothing_and_a_new_distance_counts_from_its_second_sample() {
        let (peer, ms) = (Peer::new(1, Zone::NONE), Duration::from_millis);
        let at = |millis| Time::ZERO + ms(millis);
        let mut trips = RoundTrips::default();
        trips.start(peer, ms(1), false, at(0));
        for sent in [100, 500, 900] {
            trips.measure(peer, at(sent), at(5000));
        }
        assert_eq!(trips.to(peer), ms(1));

        trips.start(peer, ms(1), false, at(6000));
        assert!(trips.measure(peer, at(7000), at(7600)), "it asks for a second sample");
        assert!(!trips.measure(peer, at(7600), at(8200)));
        assert_eq!((trips.to(peer), trips.farthest()), (ms(600), ms(600)));
        trips.forget(peer);
        assert_eq!(trips.farthest(), Duration::ZERO);
    }
}
