//! The protocol state that a peer starts from.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;

use super::disk::{Batch, DiskError, Slot};
use crate::wire;

/// The rows of protocol state that a disk held at start.
#[derive(Clone, Debug, Default)]
pub struct Rows(pub BTreeMap<Slot, Vec<u8>>);

impl Rows {
    /// Takes in a row from a disk, whose `key` is an encoded [`Slot`]. One that a later release has
    /// added is passed over, and so stays on the disk as it is.
    pub fn load(&mut self, key: &[u8], value: &[u8]) {
        if let Ok(slot) = wire::decode(key) {
            self.0.insert(slot, value.to_vec());
        }
    }

    pub(crate) fn apply(&mut self, batch: &Batch) {
        for (&slot, row) in &batch.rows {
            match row {
                Some(row) => self.0.insert(slot, row.clone()),
                None => self.0.remove(&slot),
            };
        }
    }

    /// The row in `slot`, if there is one.
    pub fn get<T: DeserializeOwned>(&self, slot: Slot) -> Result<Option<T>, DiskError> {
        self.0.get(&slot).map(|bytes| decode_row(slot, bytes)).transpose()
    }

    /// The rows whose slot `select` takes a key from.
    pub fn select<K, T: DeserializeOwned, C: FromIterator<(K, T)>>(
        &self,
        select: impl Fn(Slot) -> Option<K>,
    ) -> Result<C, DiskError> {
        let rows = self.0.iter().filter_map(|(&slot, bytes)| Some((select(slot)?, slot, bytes)));
        rows.map(|(key, slot, bytes)| Ok((key, decode_row(slot, bytes)?))).collect()
    }
}

fn decode_row<T: DeserializeOwned>(slot: Slot, bytes: &[u8]) -> Result<T, DiskError> {
    wire::decode(bytes).map_err(|error| DiskError::Damaged(format!("{slot:?}: {error}")))
}
