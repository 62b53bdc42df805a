//! The writes of one batch or of several, as the log and the tree both take them.

use std::collections::BTreeMap;

use bytes::Bytes;
use chordial_core::{Batch, Id, Record, wire};
use serde::{Deserialize, Serialize};

/// `None` deletes. This is also the format of an entry of the log.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Changes {
    pub records: BTreeMap<Id, Option<Record>>,
    /// By their encoded slot, so that those of a later release pass through.
    pub rows: BTreeMap<Bytes, Option<Bytes>>,
}

impl From<Batch> for Changes {
    fn from(Batch { records, rows }: Batch) -> Changes {
        let encoded =
            |(slot, row): (_, Option<Vec<u8>>)| (wire::encode(&slot).into(), row.map(Bytes::from));
        Changes { records, rows: rows.into_iter().map(encoded).collect() }
    }
}

impl Changes {
    pub fn extend(&mut self, later: Changes) {
        self.records.extend(later.records);
        self.rows.extend(later.rows);
    }

    pub fn count(&self) -> usize {
        self.records.len() + self.rows.len()
    }

    /// About what they take, encoded.
    pub fn bytes(&self) -> u64 {
        let records = self.records.values().flatten().map(|record| record.as_ref().len());
        let rows = self.rows.values().flatten().map(Bytes::len);
        (records.chain(rows).sum::<usize>() + 32 * self.count()) as u64
    }
}
