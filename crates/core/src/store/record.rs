//! A key with its value and version, in the one form that memory, wire and disk all use.

use std::{fmt, sync::Arc, time::Duration};

use bytes::{Buf, BufMut, Bytes};

use crate::{Id, MAX_KEY, MAX_VALUE, Version};

const VERSION_BYTES: usize = 24;
/// In place of the length of a key, it marks a tombstone. The id follows.
const TOMBSTONE: [u8; 4] = [0xff; 4];
/// A record keeps this many values from other lineages; a further merge drops the oldest.
const MAX_CONFLICTS: usize = 3;

/// One allocation: the version, then the key, the value and any conflicting values, each after
/// its 32-bit length.
#[derive(Clone, PartialEq, Eq)]
pub struct Record(Arc<[u8]>);

impl Record {
    /// A record that is yet to get its version. The caller has checked the size limits.
    pub fn new(key: &[u8], value: &[u8]) -> Record {
        Record::of_fields(&[key, value])
    }

    /// Stands for a key that was deleted while older copies of it may still turn up. It has no
    /// key and no value, and never reaches a client.
    pub(crate) fn tombstone(id: Id) -> Record {
        Record([&[0; VERSION_BYTES][..], &TOMBSTONE, &<[u8; 16]>::from(id)].concat().into())
    }

    /// Whether it only stands for a key that was deleted.
    pub fn is_tombstone(&self) -> bool {
        buried(&self.0[VERSION_BYTES..]).is_some()
    }

    fn of_fields(fields: &[&[u8]]) -> Record {
        let length = VERSION_BYTES + fields.iter().map(|field| 4 + field.len()).sum::<usize>();
        let mut bytes: Arc<[u8]> = std::iter::repeat_n(0, length).collect();
        let mut rest = &mut Arc::make_mut(&mut bytes)[VERSION_BYTES..];
        for field in fields {
            rest.put_u32(field.len() as u32);
            rest.put_slice(field);
        }
        Record(bytes)
    }

    /// The record that `bytes` holds, if they are well-formed and within the limits.
    pub fn parse(bytes: &[u8]) -> Option<Record> {
        let mut rest = bytes.get(VERSION_BYTES..)?;
        if buried(rest).is_some() {
            return Some(Record(bytes.into()));
        }
        take_field(&mut rest).filter(|key| key.len() <= MAX_KEY)?;
        for _ in 0..=MAX_CONFLICTS {
            take_field(&mut rest).filter(|value| value.len() <= MAX_VALUE)?;
            if rest.is_empty() {
                return Some(Record(bytes.into()));
            }
        }
        None
    }

    fn fields(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = &self.0[VERSION_BYTES..];
        std::iter::from_fn(move || take_field(&mut rest))
    }

    /// The key.
    pub fn key(&self) -> &[u8] {
        self.fields().next().unwrap_or_default()
    }

    /// Where the key lives.
    pub fn id(&self) -> Id {
        buried(&self.0[VERSION_BYTES..]).unwrap_or_else(|| Id::of(self.key()))
    }

    /// The value.
    pub fn value(&self) -> &[u8] {
        self.fields().nth(1).unwrap_or_default()
    }

    /// Values that the other side of a split ring gave this key.
    pub fn conflicts(&self) -> impl Iterator<Item = &[u8]> {
        self.fields().skip(2)
    }

    /// The version.
    pub fn version(&self) -> Version {
        let mut bytes = &self.0[..];
        Version { epoch: bytes.get_u128().into(), seq: bytes.get_u64() }
    }

    /// The bytes of the key and the values.
    pub fn size(&self) -> usize {
        self.fields().map(<[u8]>::len).sum()
    }

    /// The whole record as shared bytes, of which its fields are slices.
    pub fn to_bytes(&self) -> Bytes {
        Bytes::from_owner(self.clone())
    }

    pub(crate) fn with_version(mut self, version: Version) -> Record {
        let mut bytes = &mut Arc::make_mut(&mut self.0)[..];
        bytes.put_u128(version.epoch.into());
        bytes.put_u64(version.seq);
        self
    }

    pub(crate) fn without_value(&self) -> Record {
        Record::new(self.key(), &[]).with_version(self.version())
    }

    /// This record with the values of `other` as conflicts, unless it has them all.
    pub(crate) fn with_conflicts_from(&self, other: &Record) -> Option<Record> {
        let mut fields: Vec<_> = self.fields().collect();
        let before = fields.len();
        for value in other.fields().skip(1) {
            if !fields[1..].contains(&value) {
                fields.push(value);
            }
        }
        (fields.len() > before).then(|| {
            fields.drain(2..fields.len().saturating_sub(MAX_CONFLICTS).max(2));
            Record::of_fields(&fields)
        })
    }

    /// A hash of the id and the version, which between them determine the contents.
    pub(super) fn fingerprint(&self, id: Id) -> u128 {
        let mut input = [0; 16 + VERSION_BYTES];
        input[..16].copy_from_slice(&<[u8; 16]>::from(id));
        input[16..].copy_from_slice(&self.0[..VERSION_BYTES]);
        xxhash_rust::xxh3::xxh3_128(&input)
    }
}

/// The id in `body`, if that is a tombstone's.
fn buried(body: &[u8]) -> Option<Id> {
    <[u8; 16]>::try_from(body.strip_prefix(&TOMBSTONE)?).ok().map(Id::from)
}

fn take_field<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = rest.try_get_u32().ok()?;
    rest.split_off(..length as usize)
}

impl AsRef<[u8]> for Record {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// Leaves out the key and the value, which are the user's and stay out of logs.
impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Record({:?} at {}, {} bytes)", self.id(), self.version(), self.size())
    }
}

/// A record on its way between peers, with the time that it has left to live.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stored {
    /// The record.
    pub record: Record,
    /// How much longer it lives, if it expires.
    pub ttl: Option<Duration>,
}

impl Stored {
    /// The bytes that `all` take in a message, roughly.
    pub(crate) fn size_of_all(all: &[Stored]) -> usize {
        all.iter().map(|stored| stored.record.as_ref().len()).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_or_padded_record_is_refused() {
        let record = Record::new(b"key", b"").with_version(Version { epoch: 7.into(), seq: 9 });
        let bytes = record.as_ref();
        assert_eq!(Record::parse(bytes).unwrap().version(), record.version());
        assert!((0..bytes.len()).all(|length| Record::parse(&bytes[..length]).is_none()));
        assert_eq!(Record::parse(&[bytes, &[0]].concat()), None);
    }

    #[test]
    fn conflicts_are_distinct_and_bounded() {
        let mut record = Record::new(b"k", b"0");
        assert_eq!(record.with_conflicts_from(&record), None);
        for value in [b"1", b"2", b"3", b"4"] {
            record = record.with_conflicts_from(&Record::new(b"k", value)).unwrap();
        }
        assert_eq!(record.value(), b"0");
        assert_eq!(record.conflicts().collect::<Vec<_>>(), [b"2", b"3", b"4"]);
    }
}
