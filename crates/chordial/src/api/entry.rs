//! Reading one key.

use std::time::Duration;

use bytes::Bytes;
use chordial_core::{Op, Outcome, Record};
use serde::de::DeserializeOwned;

use super::{id_of, mismatched};
use crate::{Node, Result, Version};

/// A key's value.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// The key.
    pub key: Bytes,
    /// The value.
    pub value: Bytes,
    /// Names the write that made it. Pass it to [`Write::if_version`](crate::Write::if_version).
    pub version: Version,
    /// Values that the other side of a split ring gave this key. The next write clears them.
    pub conflicts: Vec<Bytes>,
    /// How much longer it lives. Only listings fill this in.
    pub ttl: Option<Duration>,
}

impl Entry {
    pub(super) fn new(record: &Record, ttl: Option<Duration>) -> Entry {
        let bytes = record.to_bytes();
        Entry {
            key: bytes.slice_ref(record.key()),
            value: bytes.slice_ref(record.value()),
            version: record.version(),
            conflicts: record.conflicts().map(|conflict| bytes.slice_ref(conflict)).collect(),
            ttl,
        }
    }

    /// The value as written by [`Node::put_json`].
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        Ok(serde_json::from_slice(&self.value)?)
    }
}

pub(super) fn entry(outcome: Outcome) -> Result<Option<Entry>> {
    match outcome {
        Outcome::Value(record) => Ok(record.map(|record| Entry::new(&record, None))),
        other => Err(mismatched(&other)),
    }
}

impl Node {
    /// The key's latest value, or nothing if it has none. It is never stale: when the ring cannot
    /// be sure, this fails.
    pub async fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Entry>> {
        entry(self.request(id_of(key.as_ref())?, Op::Get).await?)
    }

    /// Whichever copy of the key can be reached, even while its range is blocked. It may be out
    /// of date, or show a write that was never acknowledged.
    pub async fn get_stale(&self, key: impl AsRef<[u8]>) -> Result<Option<Entry>> {
        entry(self.request(id_of(key.as_ref())?, Op::GetStale).await?)
    }

    /// The key's value as written by [`Node::put_json`].
    pub async fn get_json<T: DeserializeOwned>(&self, key: impl AsRef<[u8]>) -> Result<Option<T>> {
        self.get(key).await?.map(|entry| entry.json()).transpose()
    }
}
