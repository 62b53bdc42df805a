//! A disk that holds exactly the batches that were written to it.

use std::collections::BTreeMap;

use chordial_core::{Batch, Id, Read, Record, Rows, Slot, wire};

use crate::Release;

/// A host's data folder.
#[derive(Clone, Default)]
pub struct Folder {
    pub(crate) records: BTreeMap<Id, Record>,
    /// By their encoded slots, as on a real disk.
    rows: BTreeMap<Box<[u8]>, Box<[u8]>>,
}

impl Folder {
    pub(crate) fn load_rows(&self) -> Rows {
        let mut rows = Rows::default();
        for (key, value) in &self.rows {
            rows.load(key, value);
        }
        rows
    }

    /// Whether its peer has begun a life on it since it was `earlier`.
    pub(crate) fn has_lived_since(&self, earlier: &Folder) -> bool {
        let slot = wire::encode(&Slot::Lives).into_boxed_slice();
        self.rows.get(&slot) != earlier.rows.get(&slot)
    }

    /// How many of its rows this release passes over.
    pub fn unknown_rows(&self) -> usize {
        self.rows.len() - self.load_rows().0.len()
    }

    pub(crate) fn read(&self, read: &Read) -> Vec<(Id, Record)> {
        let records = read.ranges.iter().flat_map(|range| self.records.range(range.ids()));
        records.map(|(&id, record)| (id, record.clone())).collect()
    }

    pub(crate) fn write(&mut self, batch: Batch, release: Release) {
        apply(&mut self.records, batch.records);
        let encoded = |(slot, row): (_, Option<_>)| {
            (wire::encode(&slot)[..].into(), row.map(|row| release.extended(row)[..].into()))
        };
        apply(&mut self.rows, batch.rows.into_iter().map(encoded));
        self.rows.extend(release.novelty().map(|key| (key.into(), b"a new row"[..].into())));
    }
}

fn apply<K: Ord, V>(
    stored: &mut BTreeMap<K, V>,
    changes: impl IntoIterator<Item = (K, Option<V>)>,
) {
    for (key, change) in changes {
        match change {
            Some(value) => stored.insert(key, value),
            None => stored.remove(&key),
        };
    }
}
