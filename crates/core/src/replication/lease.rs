//! Read leases: a replica may answer reads alone while all the others have promised not to let a
//! later view serve.
//!
//! The holder counts from when it asked and the grantor from when it granted, and the grantor
//! counts for longer. So the lease is safe as long as clock rates differ by less than that margin.

use std::{collections::BTreeMap, time::Duration};

use super::{
    message::{Message, Note},
    view::View,
};
use crate::{Peer, Time, io::Io, lives::Witness};

/// How long a grant binds its grantor: a fifth longer than it lasts for its holder.
fn grant_term(io: &Io) -> Duration {
    io.timings.lease * 6 / 5
}

struct Asking {
    nonce: u64,
    asked: Time,
    repeated: Time,
    awaited: Vec<Peer>,
}

/// The holder's side.
#[derive(Default)]
pub(super) struct Lease {
    /// When the lease in force was asked for.
    since: Option<Time>,
    asking: Option<Asking>,
}

impl Lease {
    /// Whether no later view can have served before `arrival`.
    pub fn covers(&self, io: &Io, view: &View, arrival: Time) -> bool {
        view.replicas.len() == 1
            || self.since.is_some_and(|since| arrival < since + io.timings.lease)
    }

    /// Asks for the next lease if a fifth of this one is left, or less. It is called for a read, so
    /// a range that nobody reads sends nothing.
    pub fn renew(&mut self, io: &mut Io, view: &View) {
        let runs_low = self.since.is_none_or(|since| io.now >= since + io.timings.lease * 4 / 5);
        if runs_low && view.replicas.len() > 1 {
            self.ask(io, view);
        }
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
            Some(asking) if now < asking.asked + 4 * io.timings.lease => {
                for &peer in &asking.awaited {
                    io.probe(peer);
                }
                asking.repeated = now;
                asking
            }
            _ => {
                let awaited = view.replicas.iter().copied().filter(|&peer| peer != io.me).collect();
                self.asking.insert(Asking { nonce: io.nonce(), asked: now, repeated: now, awaited })
            }
        };
        for &peer in &asking.awaited {
            let note = Note::AskLease { range: view.range, epoch: view.epoch, nonce: asking.nonce };
            io.send(peer, Message::About(view.range.last(), note));
        }
    }

    /// Says whether this grant completes the lease.
    pub fn on_grant(&mut self, from: Peer, nonce: u64) -> bool {
        let Some(asking) = self.asking.as_mut().filter(|asking| asking.nonce == nonce) else {
            return false;
        };
        asking.awaited.retain(|&peer| peer != from);
        let complete = asking.awaited.is_empty();
        if complete {
            self.since = Some(asking.asked);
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
    pub fn after_restart(io: &Io, view: &View) -> Grants {
        // A lone voter grants nothing, and the drain that left it alone waited for all leases.
        if view.voters.len() == 1 {
            return Grants::default();
        }
        let until = io.now + grant_term(io);
        Grants { until, ..Grants::inherit(until, view) }
    }

    pub fn grant(&mut self, io: &Io) {
        self.until = io.now + grant_term(io);
    }
}

/// The followers that may be reading on our grant, each with the life that got it, and until when.
///
/// A follower that opens a feed drops its lease. But a second copy of its folder that does so
/// cannot speak for the first, which may go on reading until it is turned away.
#[derive(Default)]
pub(super) struct Readers(BTreeMap<Peer, (Option<u64>, Time)>);

impl Readers {
    pub fn add(&mut self, io: &Io, witness: &Witness, peer: Peer) {
        self.0.retain(|_, &mut (_, until)| until > io.now);
        self.0.insert(peer, (witness.life_of(peer), io.now + grant_term(io)));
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
        assert!(!lease.on_grant(replicas[1], nonce) && !lease.on_grant(replicas[2], nonce + 1));
        assert!(!lease.covers(io, view, io.now));
        assert!(lease.on_grant(replicas[2], nonce) && lease.covers(io, view, io.now));
        assert!(!lease.covers(io, view, asked + io.timings.lease));
    }
}
