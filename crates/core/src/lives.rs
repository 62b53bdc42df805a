//! Notices a data folder that was put back from an older copy, or that runs twice.
//!
//! Such a peer has forgotten writes and votes, so it must not take part again. Each start of a
//! folder is a *life*, with a random id, chained to the lives before it. Messages carry how far
//! their sender's disk has got, and peers keep the latest [`Stamp`] that they have seen of each
//! other. A folder whose [`Lives`] do not include a stamp of its own has gone back, or forked.
//!
//! Invariant: a peer that restarts neither votes nor serves before each peer of its views has let
//! it in or is down. Only then does its new life begin, so a start that is refused leaves no trace
//! on the others, and the right folder can still be put back.

use std::collections::BTreeSet;

use foldhash::HashMap;

use crate::{
    DiskError, Mark, Peer, Rows, Slot, Time,
    io::Io,
    liveness::Liveness,
    store::{Store, SyncPoint},
};

/// A peer that last saw an earlier life than these has to take the folder's word.
const MAX_LIVES: usize = 64;
/// Past this many, the stamps of peers that share no view with us are dropped.
const MAX_WITNESSED: usize = 1024;

/// How far a data folder had got at some moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    /// How many lives came before.
    pub(crate) number: u64,
    pub(crate) life: Life,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Life {
    pub id: u64,
    /// How many batches had changed the folder's records or votes, in all its lives.
    pub progress: u64,
}

/// The latest lives of a data folder, which its peer shows when it links to another.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lives {
    /// How many came before `past`.
    pub(crate) dropped: u64,
    /// Each as far as it got.
    pub(crate) past: Vec<Life>,
    pub(crate) current: u64,
}

impl Lives {
    fn stamp(&self, progress: u64) -> Stamp {
        let number = self.dropped.saturating_add(self.past.len() as u64);
        Stamp { number, life: Life { id: self.current, progress } }
    }

    fn is_current(&self, stamp: Stamp) -> bool {
        self.stamp(stamp.life.progress) == stamp
    }

    /// Whether the folder still has all that it had at `stamp`.
    fn includes(&self, stamp: Stamp) -> bool {
        let Some(index) = stamp.number.checked_sub(self.dropped) else { return true };
        let covers = |life: &Life| life.id == stamp.life.id && life.progress >= stamp.life.progress;
        self.is_current(stamp) || self.past.get(index as usize).is_some_and(covers)
    }

    /// Ends the current life at `progress`, and adds the next.
    fn followed_by(mut self, progress: u64, id: u64) -> Lives {
        self.past.push(Life { id: self.current, progress });
        self.dropped += self.past.drain(..self.past.len().saturating_sub(MAX_LIVES)).len() as u64;
        Lives { current: id, ..self }
    }
}

/// Why a data folder must not run as its peer again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The peer has left its ring.
    Left,
    /// Another peer has seen it get further than this copy of the folder has.
    Outdated,
}

enum Phase {
    /// The `awaited` peers are yet to let us in. From `until` on, those that are down need not.
    RollCall {
        awaited: BTreeSet<Peer>,
        until: Time,
    },
    /// The new life is on its way to the disk.
    Beginning(SyncPoint),
    Living,
    Outdated(SyncPoint),
}

/// Our own lives.
pub(crate) struct OwnLife {
    phase: Phase,
    /// `None` without a data folder.
    lives: Option<Lives>,
    /// With the batch that is being written.
    progress: u64,
}

impl OwnLife {
    /// `peers` are those that are to let us in.
    pub fn restore(
        io: &mut Io,
        store: &Store,
        rows: &Rows,
        peers: BTreeSet<Peer>,
    ) -> Result<OwnLife, DiskError> {
        if !store.is_durable() {
            return Ok(OwnLife { phase: Phase::Living, lives: None, progress: 0 });
        }
        let progress = rows.get(Slot::Progress)?.unwrap_or(0);
        let lives = match rows.get::<Lives>(Slot::Lives)? {
            Some(earlier) => earlier.followed_by(progress, io.nonce()),
            None => Lives { current: io.nonce(), ..Lives::default() },
        };

        Ok(OwnLife {
            phase: Phase::RollCall { awaited: peers, until: io.now + io.timings.roll_call },
            lives: Some(lives),
            progress,
        })
    }

    pub fn lives(&self) -> Option<&Lives> {
        self.lives.as_ref()
    }

    /// Whether we may vote and serve.
    pub fn is_living(&self) -> bool {
        matches!(self.phase, Phase::Living)
    }

    /// Whether `peer` is yet to let us in.
    pub fn awaits(&self, peer: Peer) -> bool {
        matches!(&self.phase, Phase::RollCall { awaited, .. } if awaited.contains(&peer))
    }

    /// `peer` has sent a message, so it has let us in.
    pub fn tick_off(&mut self, peer: Peer) {
        if let Phase::RollCall { awaited, .. } = &mut self.phase {
            awaited.remove(&peer);
        }
    }

    /// Moves towards living, and says whether we have just got there.
    pub fn advance(&mut self, io: &mut Io, liveness: &Liveness, store: &mut Store) -> bool {
        match &self.phase {
            Phase::RollCall { awaited, until }
                if awaited.iter().all(|&peer| *until <= io.now && liveness.is_down(peer)) =>
            {
                store.save(Slot::Lives, self.lives.as_ref().expect("only a folder calls the roll"));
                self.phase = Phase::Beginning(store.sync_point());
                false
            }
            &Phase::Beginning(point) if store.has_synced(point) => {
                self.phase = Phase::Living;
                io.progress = Some(self.progress);
                true
            }
            _ => false,
        }
    }

    /// When time alone may end the roll call.
    pub fn deadline(&self, now: Time) -> Time {
        match self.phase {
            Phase::RollCall { until, .. } if now < until => until,
            _ => Time::NEVER,
        }
    }

    /// Counts the batch that is about to be written.
    pub fn on_batch(&mut self, store: &mut Store) {
        // A start that is refused must not bring the folder nearer to what others have seen.
        if self.is_living() && store.has_binding_batch() {
            self.progress += 1;
            store.save(Slot::Progress, &self.progress);
        }
    }

    pub fn on_synced(&self, io: &mut Io) {
        io.progress = self.is_living().then_some(self.progress);
    }

    /// Another peer has seen us at `stamp`, and will not let us in.
    pub fn on_refused(&mut self, io: &mut Io, store: &mut Store, stamp: Stamp) {
        let is_news = !matches!(self.phase, Phase::Outdated(_));
        if is_news && self.lives.as_ref().is_some_and(|lives| !lives.includes(stamp)) {
            io.mark(Mark::FolderShutOut);
            // That peer may be down at the next start.
            store.save(Slot::Ended, &(io.me, Ending::Outdated));
            self.phase = Phase::Outdated(store.sync_point());
            io.progress = None;
        }
    }

    /// Whether we are outdated, and the folder says so.
    pub fn is_over(&self, store: &Store) -> bool {
        matches!(self.phase, Phase::Outdated(point) if store.has_synced(point))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Seen {
    InMemory,
    InFolder(Stamp),
}

/// What we have seen of other peers' lives.
pub(crate) struct Witness {
    /// This peer, if it has a data folder.
    own_folder: Option<Peer>,
    seen: HashMap<Peer, Seen>,
    unsaved: BTreeSet<Peer>,
}

impl Witness {
    pub fn restore(own_folder: Option<Peer>, rows: &Rows) -> Result<Witness, DiskError> {
        let seen =
            rows.select(|slot| if let Slot::Witnessed(peer) = slot { Some(peer) } else { None })?;
        Ok(Witness { own_folder, seen, unsaved: BTreeSet::new() })
    }

    /// Fails with what we have seen of `peer`, if the folder with these `lives` lacks it.
    pub fn vet(&self, peer: Peer, lives: Option<&Lives>) -> Result<(), Stamp> {
        match (self.seen.get(&peer), lives) {
            (Some(&Seen::InFolder(stamp)), Some(lives)) if !lives.includes(stamp) => Err(stamp),
            _ => Ok(()),
        }
    }

    /// A vetted `peer` has said that its disk has got this far.
    pub fn on_progress(&mut self, store: &mut Store, peer: Peer, lives: &Lives, progress: u64) {
        let stamp = lives.stamp(progress);
        match self.seen.get_mut(&peer) {
            Some(Seen::InFolder(seen)) if lives.is_current(*seen) => {
                if progress > seen.life.progress {
                    *seen = stamp;
                    self.unsaved.insert(peer);
                }
            }
            _ => self.record(store, peer, Seen::InFolder(stamp)),
        }
    }

    pub fn on_memory_peer(&mut self, store: &mut Store, peer: Peer) {
        if !self.seen.contains_key(&peer) {
            self.record(store, peer, Seen::InMemory);
        }
    }

    fn record(&mut self, store: &mut Store, peer: Peer, seen: Seen) {
        self.seen.insert(peer, seen);
        store.save(Slot::Witnessed(peer), &seen);
    }

    /// The id of the latest life of `peer`, if it is known to have a data folder.
    pub fn life_of(&self, peer: Peer) -> Option<u64> {
        match self.seen.get(&peer)? {
            Seen::InFolder(stamp) => Some(stamp.life.id),
            Seen::InMemory => None,
        }
    }

    /// Whether `peer`, which may be this one, is known to have a data folder.
    pub fn has_folder(&self, peer: Peer) -> bool {
        self.own_folder == Some(peer) || self.life_of(peer).is_some()
    }

    /// Whether `peer` is known to have none.
    pub fn is_in_memory(&self, peer: Peer) -> bool {
        self.seen.get(&peer) == Some(&Seen::InMemory)
    }

    /// Adds the stamps that have advanced to the next batch.
    pub fn save(&mut self, store: &mut Store) {
        for peer in std::mem::take(&mut self.unsaved) {
            store.save(Slot::Witnessed(peer), &self.seen[&peer]);
        }
    }

    /// Makes room, if it is needed, by keeping only the peers that `sharing_a_view` gives.
    pub fn prune(&mut self, store: &mut Store, sharing_a_view: impl FnOnce() -> BTreeSet<Peer>) {
        if self.seen.len() > MAX_WITNESSED {
            let kept = sharing_a_view();
            for (peer, _) in self.seen.extract_if(|peer, _| !kept.contains(peer)) {
                self.unsaved.remove(&peer);
                store.erase(Slot::Witnessed(peer));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_includes_its_own_past_and_no_other() {
        let first = Lives { current: 1, ..Lives::default() };
        let second = first.clone().followed_by(10, 2);
        assert!(second.includes(first.stamp(10)) && second.includes(second.stamp(99)));

        assert!(!second.includes(first.stamp(11)), "a snapshot from within the first life");
        assert!(!first.includes(second.stamp(10)), "the original, once a copy has taken over");
        let twin = first.followed_by(10, 3);
        assert!(!twin.includes(second.stamp(10)), "a copy that was started too");
    }

    #[test]
    fn a_peer_that_missed_very_many_restarts_takes_the_folders_word() {
        let first = Lives::default();
        let latest = (1..200).fold(first.clone(), |lives, id| lives.followed_by(id, id));
        assert_eq!((latest.past.len(), latest.stamp(0).number), (MAX_LIVES, 199));
        assert!(latest.includes(first.stamp(0)));
    }
}
