//! What a read gives.

use std::time::Duration;

use bytes::Bytes;
use chordial_core::{Outcome, Record, Stored};
use serde::de::DeserializeOwned;

use super::caller::mismatched;
use crate::{Result, Version};

/// A key's value.
#[derive(Clone, Debug, Eq)]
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
    /// How much longer it had to live when it was read, if it expires. A watch of one key leaves this out.
    pub ttl: Option<Duration>,
}

/// Two reads of one write are equal, although it had less time left at the second.
impl PartialEq for Entry {
    fn eq(&self, other: &Entry) -> bool {
        (self.version, &self.key, &self.value, &self.conflicts)
            == (other.version, &other.key, &other.value, &other.conflicts)
    }
}

impl Entry {
    /// One that never expires and has no conflicts, for a cache or a test of your own.
    pub fn new(key: impl Into<Bytes>, value: impl Into<Bytes>, version: Version) -> Entry {
        Entry { key: key.into(), value: value.into(), version, conflicts: Vec::new(), ttl: None }
    }

    pub(crate) fn of(stored: &Stored) -> Entry {
        Entry::of_record(&stored.record, stored.ttl)
    }

    pub(super) fn of_record(record: &Record, ttl: Option<Duration>) -> Entry {
        let bytes = record.to_bytes();
        Entry {
            key: bytes.slice_ref(record.key()),
            value: bytes.slice_ref(record.value()),
            version: record.version(),
            conflicts: record.conflicts().map(|conflict| bytes.slice_ref(conflict)).collect(),
            ttl,
        }
    }

    /// The value as written by [`Node::put_json`](crate::Node::put_json).
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        Ok(serde_json::from_slice(&self.value)?)
    }
}

pub(crate) fn from_outcome(outcome: Outcome) -> Result<Option<Entry>> {
    match outcome {
        Outcome::Value(stored) => Ok(stored.as_ref().map(Entry::of)),
        other => Err(mismatched(&other)),
    }
}
