//! Read leases: a replica may answer reads alone while all the others have promised not to let a
//! later view serve.
//!
//! The holder counts from when it asked and the grantor from when it granted, and the grantor
//! counts for longer. So the lease is safe as long as clock rates differ by less than that margin.
//!
//! Among near replicas a lease is asked for only when a read needs it. Among far ones that would
//! double the time of many reads, so it lasts longer, and is kept up for a while after the last.

use std::{collections::BTreeMap, time::Duration};

use super::{
    message::{Message, Note},
    view::View,
};
use crate::{
    DiskError, Mark, Peer, Rows, Slot, Time,
    io::Io,
    lives::Witness,
    round_trips::FAR,
    store::{Store, SyncPoint},
};

/// A takeover waits for the leases to end, so none is longer than this many of the usual term.
const LONGEST_TERM: u32 = 16;

/// How long a grant binds its grantor: a fifth longer than it lasts for its holder.
fn binding(term: Duration) -> Duration {
    term * 6 / 5
}

/// The round trip to the farthest other replica, if that is far.
fn far_round_trip(io: &Io, view: &View) -> Option<Duration> {
    let distances = view.replicas.iter().filter_map(|&peer| io.round_trips.distance(peer));
    (io.round_trips.farthest() >= FAR).then(|| distances.max())?.filter(|&distance| distance >= FAR)
}

struct Asking {
    nonce: u64,
    asked: Time,
    repeated: Time,
    awaited: Vec<Peer>,
    /// What was asked for, or the least that has been granted.
    term: Duration,
}

/// The holder's side.
#[derive(Default)]
pub(super) struct Lease {
    until: Time,
    renew_at: Time,
    /// Until when it is renewed with no further read.
    kept_until: Time,
    asking: Option<Asking>,
}

impl Lease {
    /// Whether no later view can have served before `arrival`.
    pub fn covers(&self, view: &View, arrival: Time) -> bool {
        view.replicas.len() == 1 || arrival < self.until
    }

    /// Asks for the next lease if this one runs low. It is called for a read, so a range that nobody
    /// reads sends nothing.
    pub fn renew(&mut self, io: &mut Io, view: &View) {
        if io.round_trips.farthest() >= FAR
            && self.kept_until < io.now + io.timings.keep_lease / 2
            && far_round_trip(io, view).is_some()
        {
            self.kept_until = io.now + io.timings.keep_lease;
        }
        if self.renew_at <= io.now && view.replicas.len() > 1 {
            self.ask(io, view);
        }
    }

    /// Renews a lease that is being kept up, if that is due.
    pub fn keep(&mut self, io: &mut Io, view: &View) {
        if self.next_renewal(io) <= io.now {
            self.ask(io, view);
        }
    }

    /// When [`Lease::keep`] is next due.
    pub fn next_renewal(&self, io: &Io) -> Time {
        let due = if self.asking.is_some() { self.retry_at(io) } else { self.renew_at };
        if due.max(io.now) < self.kept_until { due } else { Time::NEVER }
    }

    /// When to ask again, if we are asking.
    pub fn retry_at(&self, io: &Io) -> Time {
        self.asking.as_ref().map_or(Time::NEVER, |asking| asking.repeated + io.timings.lease_retry)
    }

    pub fn ask(&mut self, io: &mut Io, view: &View) {
        let now = io.now;
        let asking = match &mut self.asking {
            Some(asking) if now < asking.repeated + io.timings.lease_retry => return,
            // The same nonce, so that an answer that is merely slow still counts.
            Some(asking) if now < asking.asked + 4 * asking.term => {
                for &peer in &asking.awaited {
                    io.probe(peer);
                }
                asking.repeated = now;
                asking
            }
            _ => {
                let awaited = view.replicas.iter().copied().filter(|&peer| peer != io.me).collect();
                // About as long as it takes to suspect the holder, so that a takeover hardly waits.
                let term = far_round_trip(io, view)
                    .map_or(io.timings.lease, |far| 2 * io.timings.lease + 4 * far);
                self.asking.insert(Asking {
                    nonce: io.nonce(),
                    asked: now,
                    repeated: now,
                    awaited,
                    term,
                })
            }
        };
        for &peer in &asking.awaited {
            let Asking { nonce, term, .. } = *asking;
            let note = Note::AskLease { range: view.range, epoch: view.epoch, nonce, term };
            io.send(peer, Message::About(view.range.last(), note));
        }
    }

    /// Says whether this grant completes the lease.
    pub fn on_grant(&mut self, now: Time, from: Peer, nonce: u64, term: Duration) -> bool {
        let Some(asking) = self.asking.as_mut().filter(|asking| asking.nonce == nonce) else {
            return false;
        };
        asking.awaited.retain(|&peer| peer != from);
        asking.term = asking.term.min(term);
        let complete = asking.awaited.is_empty();
        if complete {
            self.until = self.until.max(asking.asked + asking.term);
            // Early enough for an answer that takes as long as this one did.
            self.renew_at =
                self.until - (asking.term / 5 + (now - asking.asked).min(asking.term / 2));
            self.asking = None;
        }
        complete
    }
}

/// The grantor's side.
#[derive(Clone, Copy, Default)]
pub(super) struct Grants {
    /// When the last of our grants runs out.
    pub until: Time,
    /// When the last of those from earlier epochs does. The view must not serve before then.
    pub inherited_until: Time,
}

impl Grants {
    /// What is left of grants that run `until` then, once `view` takes over.
    pub fn inherit(until: Time, view: &View) -> Grants {
        let until = if view.leases_ended { Time::ZERO } else { until };
        Grants { until, inherited_until: until }
    }

    /// We do not know what we granted before a restart, so we assume the most.
    pub fn after_restart(io: &Io, view: &View, longest: &LongestTerm) -> Grants {
        // A lone voter grants nothing, and the drain that left it alone waited for all leases.
        if view.voters.len() == 1 {
            return Grants::default();
        }
        let until = io.now + binding(longest.get(io));
        Grants { until, ..Grants::inherit(until, view) }
    }

    pub fn grant(&mut self, io: &Io, term: Duration) {
        self.until = self.until.max(io.now + binding(term));
    }
}

/// The longest term that we may grant. It is on our disk first, since a restart has to wait it out.
#[derive(Default)]
pub(super) struct LongestTerm {
    saved: Duration,
    saving: Option<(Duration, SyncPoint)>,
    /// When the last grant that is longer than usual runs out.
    needed_until: Time,
}

impl LongestTerm {
    pub fn restore(io: &Io, rows: &Rows) -> Result<LongestTerm, DiskError> {
        let saved = rows.get(Slot::LongestLease)?.unwrap_or_default();
        Ok(LongestTerm { saved, saving: None, needed_until: io.now + binding(saved) })
    }

    fn get(&self, io: &Io) -> Duration {
        self.saved.max(io.timings.lease)
    }

    /// As much of `asked` as may be granted now. It sees to it that the rest may be soon.
    pub fn allow(&mut self, io: &Io, store: &mut Store, asked: Duration) -> Duration {
        let asked = asked.min(LONGEST_TERM * io.timings.lease);
        if asked <= io.timings.lease {
            return asked;
        }
        if asked > self.saved && self.saving.is_none() {
            // With room for round trips that vary.
            let longer = asked * 5 / 4;
            store.save(Slot::LongestLease, &longer);
            self.saving = Some((longer, store.sync_point()));
        }
        if let Some((longer, _)) = self.saving.take_if(|saving| store.has_synced(saving.1)) {
            io.mark(Mark::LongLease);
            self.saved = longer;
        }
        self.needed_until = self.needed_until.max(io.now + binding(asked));
        asked.min(self.get(io))
    }

    /// Goes back to the usual term once no longer one has been asked for in a good while.
    pub fn shorten(&mut self, io: &Io, store: &mut Store) {
        let is_raised = !self.saved.is_zero() || self.saving.is_some();
        if is_raised && self.needed_until + io.timings.keep_lease < io.now {
            *self = LongestTerm::default();
            store.erase(Slot::LongestLease);
        }
    }
}

/// The followers that may be reading on our grant, each with the life that got it, and until when.
///
/// A follower that opens a feed drops its lease. But a second copy of its folder that does so
/// cannot speak for the first, which may go on reading until it is turned away.
#[derive(Default)]
pub(super) struct Readers(BTreeMap<Peer, (Option<u64>, Time)>);

impl Readers {
    pub fn add(&mut self, io: &Io, witness: &Witness, peer: Peer, term: Duration) {
        self.0.retain(|_, &mut (_, until)| until > io.now);
        let earlier = self.0.get(&peer).map_or(Time::ZERO, |&(_, until)| until);
        self.0.insert(peer, (witness.life_of(peer), earlier.max(io.now + binding(term))));
    }

    /// Whether an earlier life of `peer` may still be reading.
    pub fn has_earlier_life_of(&self, io: &Io, witness: &Witness, peer: Peer) -> bool {
        self.0
            .get(&peer)
            .is_some_and(|&(life, until)| until > io.now && life != witness.life_of(peer))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::{Members, Range, Roster, Zone};

    #[test]
    fn a_lease_needs_every_grant_and_counts_from_when_it_was_asked_for() {
        let io = &mut Io::for_tests();
        let replicas = [0, 1, 2].map(|number| Peer::new(number, Zone::NONE));
        let members = Members { replicas: replicas.into(), voters: replicas.into(), away: vec![] };
        let view = &View {
            range: Range::ALL,
            roster: Arc::new(Roster::first(Default::default(), members)),
        };
        let mut lease = Lease::default();
        lease.renew(io, view);
        let (asked, nonce) = (io.now, lease.asking.as_ref().unwrap().nonce);

        io.now = asked + io.timings.lease / 2;
        let (now, term) = (io.now, io.timings.lease);
        assert!(!lease.on_grant(now, replicas[1], nonce, term * 3 / 4));
        assert!(!lease.on_grant(now, replicas[2], nonce + 1, term) && !lease.covers(view, now));
        assert!(lease.on_grant(now, replicas[2], nonce, term) && lease.covers(view, now));
        assert!(!lease.covers(view, asked + term * 3 / 4), "the shortest grant counts");
    }
}
