//! How a chaos run ends.

use chordial_core::{Epoch, Marks, Range, survey::Fault};
use serde::Serialize;

use crate::{Host, history::NotLinearizable};

/// How the operations of a run ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Tally {
    /// With an answer.
    pub succeeded: u64,
    /// As not applied.
    pub refused: u64,
    /// With an unknown outcome, or with the death of their client.
    pub unknown: u64,
    /// How many transfers were made in a group, and turns were had with a lock.
    pub in_groups: u64,
    /// A hash of every message and its time.
    pub trace: u64,
    /// The rare branches that the cores took.
    #[serde(skip)]
    pub marks: Marks,
}

/// A broken promise.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Violation {
    /// An answer was wrong, or an acknowledged write was lost.
    #[error("key {0}: {1}")]
    History(usize, NotLinearizable),
    /// Two peers hold different views with one epoch.
    #[error("{0} has two views in epoch {1}")]
    TwoViews(Range, Epoch),
    /// The ring did not settle although all faults had ended.
    #[error("the ring is stuck: {0:?}")]
    Stuck(Fault),
    /// Replicas differ in a settled, idle ring.
    #[error("the replicas of {0} differ")]
    Diverged(Range),
    /// A settled ring stores too many or too few copies.
    #[error("{stored} copies are stored where {expected} should be")]
    Copies {
        /// By all peers.
        stored: u64,
        /// For the keys that exist.
        expected: u64,
    },
    /// A request failed although nothing was wrong.
    #[error("key {0}: a request failed in a healthy ring")]
    Unavailable(usize),
    /// An owner acknowledged a write that was made after a later owner had been announced.
    #[error("key {0}: a deposed owner acknowledged a write in epoch {1}")]
    Deposed(usize, Epoch),
    /// Peers were given up and came back, and the merge lost a key or brought one back.
    #[error("key {0}: {1}")]
    Merge(usize, &'static str),
    /// Two copies of one folder both went on running.
    #[error("{0:?} and a copy of it both run")]
    Twins(Host),
    /// A transaction, a snapshot, a view of a group or a lock broke its promise.
    #[error("in a group, {0}")]
    Group(&'static str),
    /// A change has not reached every member.
    #[error("the members have different charters")]
    Charters,
    /// A stale read broke what little it promises.
    #[error("key {0}: a stale read {1}")]
    Stale(usize, &'static str),
    /// A watcher was misled.
    #[error("key {0}: a watcher {1}")]
    Watch(usize, &'static str),
}
