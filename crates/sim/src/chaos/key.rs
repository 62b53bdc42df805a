//! All that the clients of a chaos run have seen of one key.

use std::{collections::BTreeMap, time::Duration};

use chordial_core::{Epoch, Record, Version};

use crate::history::{Effect, Operation, State};

pub(super) fn name(key: usize) -> Vec<u8> {
    format!("key {key}").into_bytes()
}

/// Each put writes a number of its own, padded to some length.
pub(super) fn state(record: Option<&Record>) -> State {
    record.map(|record| u64::from_le_bytes(*record.value().first_chunk().expect("a number")))
}

#[derive(Default)]
pub(super) struct Key {
    pub history: Vec<Operation>,
    /// The value of each put, whatever came of it.
    pub offered: Vec<u64>,
    /// The state that each version stands for, as far as any client has seen.
    pub versions: BTreeMap<Version, State>,
    /// The same for acknowledged writes alone.
    pub written: BTreeMap<Version, State>,
    /// Whether its range was restarted, so that its history need not be linearizable.
    pub was_restarted: bool,
    /// The epoch of an acknowledged write that should have been fenced off.
    pub deposed: Option<Epoch>,
    /// The greatest epoch with which any peer has gained it.
    pub fence: Epoch,

    /// Failed conditions, which are reads of a version.
    pub unmet: Vec<(Duration, Duration, Option<Version>)>,
}

impl Key {
    pub fn saw(&mut self, start: Duration, end: Duration, record: Option<&Record>) {
        self.versions.extend(record.map(|record| (record.version(), state(Some(record)))));
        self.history.push(Operation { start, end: Some(end), effect: Effect::Read(state(record)) });
    }

    pub fn resolve_unmet(&mut self) {
        for (start, end, version) in self.unmet.drain(..) {
            let seen = version.map_or(Some(None), |version| self.versions.get(&version).copied());
            self.history.extend(seen.map(|state| Operation {
                start,
                end: Some(end),
                effect: Effect::Read(state),
            }));
        }
    }
}
