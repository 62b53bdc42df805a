//! Read leases: a replica may answer reads alone while all the others have promised not to let a
//! later view serve.
//!
//! The holder counts from when it asked and the grantor from when it granted, and the grantor
//! counts for longer. So the lease is safe as long as clock rates differ by less than that margin.

use std::{collections::BTreeMap, time::Duration};

use super::{Cx, Note, View};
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
    /// Whether no later view can have served before `arrival`. Renews the lease when it runs low,
    /// so a range that nobody reads sends nothing.
    pub fn covers(&mut self, cx: &mut Cx, view: &View, arrival: Time) -> bool {
        if view.replicas.len() == 1 {
            return true;
        }
        if self.since.is_none_or(|since| cx.io.now >= since + cx.io.timings.lease * 4 / 5) {
            self.ask(cx, view);
        }
        self.since.is_some_and(|since| arrival < since + cx.io.timings.lease)
    }

    pub fn ask(&mut self, cx: &mut Cx, view: &View) {
        let now = cx.io.now;
        let asking = match &mut self.asking {
            Some(asking) if now < asking.repeated + cx.io.timings.lease_retry => {
                return cx.alarm.set(asking.repeated + cx.io.timings.lease_retry);
            }
            // The same nonce, so that an answer that is merely slow still counts.
            Some(asking) if now < asking.asked + 4 * cx.io.timings.lease => {
                for &peer in &asking.awaited {
                    cx.liveness.probe(cx.io, peer);
                }
                asking.repeated = now;
                asking
            }
            _ => {
                let awaited =
                    view.replicas.iter().copied().filter(|&peer| peer != cx.io.me).collect();
                self.asking.insert(Asking {
                    nonce: cx.io.nonce(),
                    asked: now,
                    repeated: now,
                    awaited,
                })
            }
        };
        for &peer in &asking.awaited {
            let note = Note::AskLease { range: view.range, epoch: view.epoch, nonce: asking.nonce };
            cx.note(peer, view.range.last(), note);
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
