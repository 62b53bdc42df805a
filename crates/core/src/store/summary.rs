//! What a set of records adds up to, so that two peers can compare theirs in a few bytes.

use std::ops;

use crate::{Id, Record};

/// The count, size and digest of some records. Equal summaries mean equal records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// How many records.
    pub keys: u64,
    /// The bytes of their keys and values.
    pub bytes: u64,
    pub(crate) digest: u128,
}

impl Summary {
    pub(super) fn of(id: Id, record: &Record) -> Summary {
        Summary { keys: 1, bytes: record.size() as u64, digest: record.fingerprint(id) }
    }

    /// About the bytes of the whole records, with their versions and lengths.
    pub(super) fn stored_bytes(self) -> u64 {
        self.bytes + 32 * self.keys
    }
}

impl ops::AddAssign for Summary {
    fn add_assign(&mut self, other: Summary) {
        self.keys += other.keys;
        self.bytes += other.bytes;
        self.digest = self.digest.wrapping_add(other.digest);
    }
}

impl ops::SubAssign for Summary {
    fn sub_assign(&mut self, other: Summary) {
        self.keys = self.keys.saturating_sub(other.keys);
        self.bytes = self.bytes.saturating_sub(other.bytes);
        self.digest = self.digest.wrapping_sub(other.digest);
    }
}

impl std::iter::Sum for Summary {
    fn sum<I: Iterator<Item = Summary>>(summaries: I) -> Summary {
        summaries.fold(Summary::default(), |mut total, summary| {
            total += summary;
            total
        })
    }
}
