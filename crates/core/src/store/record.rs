//! A key with its value and version, in the one form that memory, wire and disk all use.

use std::{fmt, sync::Arc, time::Duration};

use bytes::{Buf, BufMut, Bytes};

use crate::{Id, MAX_KEY, MAX_VALUE, Version, group};

const VERSION_BYTES: usize = 24;
/// In place of the length of a key, it marks a tombstone. The id follows.
const TOMBSTONE: [u8; 4] = [0xff; 4];
/// A record keeps this many values from other lineages; a further merge drops the oldest.
const MAX_CONFLICTS: usize = 3;

// The flags, which take the highest byte of the name's length.
const MEMBER: u8 = 1;
const HEAD: u8 = 2;
const TOUCHED: u8 = 4;
const LENGTH_MASK: u32 = u32::MAX >> 8;

/// One allocation: a stamp, then the name, the value and any conflicting values, each after its
/// 32-bit length. The name is the key, which in a group follows the group's name and its length.
///
/// The stamp names the last write, and is the version too. But a touch must keep the version while
/// replicas still tell the records apart, so a touched record has its version at its end.
#[derive(Clone, PartialEq, Eq)]
pub struct Record(Arc<[u8]>);

impl Record {
    /// A record that is yet to get its version. The caller has checked the size limits.
    pub fn new(key: &[u8], value: &[u8]) -> Record {
        Record::of_fields(0, &[key, value])
    }

    pub(crate) fn member(group: &[u8], key: &[u8], value: &[u8]) -> Record {
        Record::of_fields(MEMBER, &[&[&[group.len() as u8], group, key].concat(), value])
    }

    pub(crate) fn head(group: &[u8], value: &[u8]) -> Record {
        Record::of_fields(HEAD, &[&[&[group.len() as u8], group].concat(), value])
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

    /// Whether it is a key of a group.
    pub fn is_member(&self) -> bool {
        self.flags() & MEMBER != 0
    }

    pub(crate) fn is_head(&self) -> bool {
        self.flags() & HEAD != 0
    }

    /// Whether its last write only renewed its TTL.
    pub(crate) fn is_touched(&self) -> bool {
        self.flags() & TOUCHED != 0
    }

    fn flags(&self) -> u8 {
        match self.0[VERSION_BYTES] {
            0xff => 0,
            flags => flags,
        }
    }

    fn of_fields(flags: u8, fields: &[&[u8]]) -> Record {
        let length = VERSION_BYTES + fields.iter().map(|field| 4 + field.len()).sum::<usize>();
        let mut bytes: Arc<[u8]> = std::iter::repeat_n(0, length).collect();
        let mut rest = &mut Arc::make_mut(&mut bytes)[VERSION_BYTES..];
        for field in fields {
            rest.put_u32(field.len() as u32);
            rest.put_slice(field);
        }
        Arc::make_mut(&mut bytes)[VERSION_BYTES] = flags & !TOUCHED;
        Record(bytes)
    }

    /// The record that `bytes` holds, if they are well-formed and within the limits.
    pub fn parse(bytes: &[u8]) -> Option<Record> {
        let mut rest = bytes.get(VERSION_BYTES..)?;
        if buried(rest).is_some() {
            return Some(Record(bytes.into()));
        }
        let flags = *rest.first()?;
        if flags & TOUCHED != 0 {
            rest = rest.split_last_chunk::<VERSION_BYTES>()?.0;
        }
        let name = take_field(&mut rest)?;
        let (key, longest) = match flags & !TOUCHED {
            0 => (name, MAX_KEY),
            MEMBER => (split_name(name)?.1, MAX_KEY),
            HEAD => (split_name(name)?.1, 0),
            _ => return None,
        };
        if key.len() > longest {
            return None;
        }
        for _ in 0..=MAX_CONFLICTS {
            take_field(&mut rest).filter(|value| value.len() <= MAX_VALUE)?;
            if rest.is_empty() {
                return Some(Record(bytes.into()));
            }
        }
        None
    }

    fn fields(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = &self.up_to_trailer()[VERSION_BYTES..];
        std::iter::from_fn(move || take_field(&mut rest))
    }

    fn up_to_trailer(&self) -> &[u8] {
        &self.0[..self.0.len() - if self.is_touched() { VERSION_BYTES } else { 0 }]
    }

    fn name(&self) -> &[u8] {
        self.fields().next().unwrap_or_default()
    }

    fn group_and_key(&self) -> Option<(&[u8], &[u8])> {
        (self.flags() & (MEMBER | HEAD) != 0).then(|| split_name(self.name())).flatten()
    }

    /// The name of its group, if it is in one.
    pub fn group(&self) -> Option<&[u8]> {
        self.group_and_key().map(|(group, _)| group)
    }

    /// The key.
    pub fn key(&self) -> &[u8] {
        self.group_and_key().map_or_else(|| self.name(), |(_, key)| key)
    }

    /// Where the key lives.
    pub fn id(&self) -> Id {
        match self.group_and_key() {
            Some((name, _)) if self.is_head() => group::head_id(name),
            Some((name, key)) => group::within(group::head_id(name), key),
            None => buried(&self.0[VERSION_BYTES..]).unwrap_or_else(|| Id::of(self.name())),
        }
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
        read_version(if self.is_touched() {
            &self.0[self.0.len() - VERSION_BYTES..]
        } else {
            &self.0
        })
    }

    /// Names its last write, even if that was a touch.
    pub(crate) fn stamp(&self) -> Version {
        read_version(&self.0)
    }

    /// The bytes of the key and the values.
    pub fn size(&self) -> usize {
        self.fields().map(<[u8]>::len).sum()
    }

    /// The whole record as shared bytes, of which its fields are slices.
    pub fn to_bytes(&self) -> Bytes {
        Bytes::from_owner(self.clone())
    }

    pub(crate) fn with_stamp(mut self, version: Version) -> Record {
        let mut bytes = &mut Arc::make_mut(&mut self.0)[..];
        bytes.put_u128(version.epoch.into());
        bytes.put_u64(version.seq);
        self
    }

    /// The same record, to be given a stamp that is not its version.
    pub(crate) fn touched(&self) -> Record {
        if self.is_touched() {
            return self.clone();
        }
        let mut bytes = [&self.0, &self.0[..VERSION_BYTES]].concat();
        bytes[VERSION_BYTES] |= TOUCHED;
        Record(bytes.into())
    }

    /// The same record, to be given a stamp that is its version.
    pub(crate) fn untouched(self) -> Record {
        if !self.is_touched() {
            return self;
        }
        let mut bytes = self.up_to_trailer().to_vec();
        bytes[VERSION_BYTES] &= !TOUCHED;
        Record(bytes.into())
    }

    pub(crate) fn without_value(&self) -> Record {
        Record::of_fields(self.flags(), &[self.name(), &[]]).with_stamp(self.version())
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
            Record::of_fields(self.flags(), &fields)
        })
    }

    /// A hash of the id and the stamp, which between them determine the contents.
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

fn read_version(mut bytes: &[u8]) -> Version {
    Version { epoch: bytes.get_u128().into(), seq: bytes.get_u64() }
}

fn split_name(name: &[u8]) -> Option<(&[u8], &[u8])> {
    let (&length, rest) = name.split_first()?;
    rest.split_at_checked(length.into()).filter(|(group, _)| !group.is_empty())
}

fn take_field<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = rest.try_get_u32().ok()? & LENGTH_MASK;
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
        write!(f, "Record({:?} at {:?}, {} bytes)", self.id(), self.version(), self.size())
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
        let plain = [
            Record::new(b"key", b""),
            Record::member(b"group", b"key", b""),
            Record::head(b"group", b"1"),
        ];
        for record in plain
            .map(|record| record.with_stamp(version(9)))
            .iter()
            .flat_map(|record| [record.clone(), record.touched()])
        {
            let bytes = record.as_ref();
            assert_eq!(Record::parse(bytes).unwrap().version(), version(9));
            assert!((0..bytes.len()).all(|length| Record::parse(&bytes[..length]).is_none()));
            assert_eq!(Record::parse(&[bytes, &[0]].concat()), None);
        }
    }

    fn version(seq: u64) -> Version {
        Version { epoch: 7.into(), seq }
    }

    #[test]
    fn a_touch_changes_the_fingerprint_and_nothing_that_a_reader_sees() {
        let record = Record::member(b"group", b"key", b"value").with_stamp(version(1));
        let touched = record.touched().with_stamp(version(2)).touched().with_stamp(version(3));
        assert_ne!(touched.fingerprint(record.id()), record.fingerprint(record.id()));
        assert_eq!((touched.version(), touched.stamp()), (version(1), version(3)));
        assert_eq!(
            (touched.id(), touched.key(), touched.value()),
            (record.id(), &b"key"[..], &b"value"[..])
        );
        assert_eq!(touched.untouched().with_stamp(version(1)), record);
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
