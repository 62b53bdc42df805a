//! Reads records from the store. Any number of threads may do so at once.

use chordial_core::{DiskError, Id, Range, Record};
use fjall::Keyspace;

use super::store::{record_key, system_error};

pub(crate) struct Reader(pub(super) Keyspace);

impl Reader {
    /// All the records in `ranges`.
    pub fn read(&self, ranges: &[Range]) -> Result<Vec<(Id, Record)>, DiskError> {
        let mut records = Vec::new();
        for range in ranges {
            let (first, last) = (record_key(range.first()), record_key(range.last()));
            // A lookup can pass tables over by their filters, and a scan cannot.
            if first == last {
                if let Some(bytes) = self.0.get(first).map_err(unreadable)? {
                    records.push((range.first(), parse(&bytes)?));
                }
                continue;
            }
            for row in self.0.range(first..=last) {
                let (key, value) = row.into_inner().map_err(unreadable)?;
                let id: [u8; 16] = key[1..].try_into().map_err(|_| malformed("an id"))?;
                records.push((id.into(), parse(&value)?));
            }
        }
        Ok(records)
    }
}

fn malformed(what: &str) -> DiskError {
    DiskError::Damaged(format!("{what} is malformed"))
}

fn parse(bytes: &[u8]) -> Result<Record, DiskError> {
    Record::parse(bytes).ok_or_else(|| malformed("a record"))
}

pub(super) fn unreadable(error: fjall::Error) -> DiskError {
    match system_error(&error) {
        Some(cause) => DiskError::Io(cause.to_string()),
        None => DiskError::Damaged(error.to_string()),
    }
}
