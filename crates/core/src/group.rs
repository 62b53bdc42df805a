//! Where a group's records live, and its limits.
//!
//! A group is a *block* of ids: the upper half of each is the hash of the group's name, and the lower
//! half that of the name and the key. So its keys are records like any other, which handoff, repair
//! and the disk need not know about, and yet they all have one owner.
//!
//! The block's first id has the group's *head*. Every change of the group rewrites that, so its
//! version is the group's *revision*, and watching it is watching the group.

use bytes::{Buf, Bytes};

use crate::{Id, Range, Record};

/// The longest name of a group, in bytes.
pub const MAX_GROUP_NAME: usize = 255;
/// The most keys in one group.
pub const MAX_GROUP_KEYS: u64 = 200_000;
/// The most bytes of keys and values in one group.
pub const MAX_GROUP_BYTES: u64 = 512 << 20;
/// The most checks and writes in one transaction.
pub const MAX_TRANSACTION_STEPS: usize = 1024;
/// The most bytes of keys and values in one transaction.
pub const MAX_TRANSACTION_BYTES: usize = 8 << 20;

const LOWER_HALF: u128 = u64::MAX as u128;

/// A group's name, and the place that follows from it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    name: Bytes,
    head: Id,
}

impl Group {
    /// `None` if the name is empty or too long.
    pub fn new(name: &[u8]) -> Option<Group> {
        (1..=MAX_GROUP_NAME)
            .contains(&name.len())
            .then(|| Group { name: Bytes::copy_from_slice(name), head: head_id(name) })
    }

    /// Its name.
    pub fn name(&self) -> &Bytes {
        &self.name
    }

    /// The id of its head, to which requests for the whole group go.
    pub fn head(&self) -> Id {
        self.head
    }

    /// All the ids that its keys may have.
    pub fn block(&self) -> Range {
        block(self.head)
    }

    /// Where `key` lives.
    pub fn id(&self, key: &[u8]) -> Id {
        within(self.head, key)
    }

    /// A record of this group that is yet to get its version. The caller has checked the size limits.
    pub fn record(&self, key: &[u8], value: &[u8]) -> Record {
        Record::member(&self.name, key, value)
    }
}

pub(crate) fn head_id(name: &[u8]) -> Id {
    let hash = blake3::keyed_hash(b"chordial 2 names of groups......", name);
    block(Id::from(*hash.as_bytes().first_chunk::<16>().expect("a hash has 32 bytes"))).first()
}

/// The id of `key` in the group that has this `head`.
pub(crate) fn within(head: Id, key: &[u8]) -> Id {
    let mut secret = [0; 32];
    secret[..16].copy_from_slice(&<[u8; 16]>::from(head));
    let hash = blake3::keyed_hash(&secret, key);
    let lower = u64::from_be_bytes(*hash.as_bytes().first_chunk().expect("a hash has 32 bytes"));
    head.plus(lower.max(1).into())
}

/// The ids of the group that `id` would be in.
pub(crate) fn block(id: Id) -> Range {
    let bits = u128::from(id);
    Range::from(Id::from(bits & !LOWER_HALF)..=Id::from(bits | LOWER_HALF))
}

/// What a head holds: how much its group has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Usage {
    pub keys: u64,
    pub bytes: u64,
}

impl Usage {
    pub fn of(head: Option<&Record>) -> Usage {
        let mut value = head.map(Record::value).unwrap_or_default();
        Usage { keys: value.try_get_u64().unwrap_or(0), bytes: value.try_get_u64().unwrap_or(0) }
    }

    pub fn to_head(self, group: &[u8]) -> Record {
        Record::head(group, &[self.keys, self.bytes].map(u64::to_be_bytes).concat())
    }

    /// It saturates, since a range that was restarted from part of a copy may have the wrong head.
    pub fn replacing(self, old: Option<&Record>, new: Option<&Record>) -> Usage {
        let [old, new] = [old, new].map(|record| {
            record.filter(|record| record.is_member()).map_or(Usage::default(), |member| Usage {
                keys: 1,
                bytes: (member.size() - member.group().map_or(0, <[u8]>::len) - 1) as u64,
            })
        });
        Usage {
            keys: self.keys.saturating_add(new.keys).saturating_sub(old.keys),
            bytes: self.bytes.saturating_add(new.bytes).saturating_sub(old.bytes),
        }
    }

    /// Whether it is over a limit, and further than `before`. A merge can leave a group too large.
    pub fn has_outgrown(self, before: Usage) -> bool {
        self.keys > MAX_GROUP_KEYS.max(before.keys)
            || self.bytes > MAX_GROUP_BYTES.max(before.bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stored groups would be lost if this changed.
    #[test]
    fn a_groups_keys_keep_their_place_in_its_block() {
        let group = Group::new(b"services/web").unwrap();
        let id = group.id(b"host-1");
        assert_eq!(id.to_string(), "3deda74886f5da961f10ba9954cc15e8");
        assert_eq!(block(id).first(), group.head());
        assert_eq!(group.record(b"host-1", b"value").id(), id);
        assert_eq!(Usage::default().to_head(group.name()).id(), group.head());
    }

    #[test]
    fn a_group_that_is_too_large_may_only_shrink() {
        let at = |keys| Usage { keys, bytes: 0 };
        assert!(!at(MAX_GROUP_KEYS).has_outgrown(at(0)));
        assert!(at(MAX_GROUP_KEYS + 1).has_outgrown(at(MAX_GROUP_KEYS)));
        assert!(!at(MAX_GROUP_KEYS + 1).has_outgrown(at(MAX_GROUP_KEYS + 2)));
    }
}
