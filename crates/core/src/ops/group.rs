//! What can be asked of a [group](crate::group) as a whole, and what its owner answers.

use std::sync::Arc;

use bytes::Bytes;

use super::op::{Condition, Op, Write};
use crate::{Group, Id, Stored, Version};

/// An operation on the group whose head has the request's id.
#[derive(Clone, Debug)]
pub enum GroupOp {
    /// Make all of these writes or none.
    Commit(Transaction),
    /// Read a page of keys, in order.
    List(Listing),
    /// Read the changes that have been made since this revision.
    Since(Version),
}

impl From<GroupOp> for Op {
    fn from(op: GroupOp) -> Op {
        Op::Group(Box::new(op))
    }
}

/// Writes to one group that go ahead only if all the conditions hold, their own and the `checks`.
#[derive(Clone, Debug)]
pub struct Transaction {
    /// The group's name.
    pub group: Bytes,
    /// Conditions on any of its keys.
    pub checks: Vec<(Id, Condition)>,
    /// At most one for each key.
    pub writes: Vec<(Id, Write)>,
}

impl Transaction {
    /// Just one write.
    pub fn of(group: &Group, id: Id, write: Write) -> Transaction {
        Transaction { group: group.name().clone(), checks: Vec::new(), writes: vec![(id, write)] }
    }

    /// The bytes of its keys and values.
    pub fn size(&self) -> usize {
        let records = self.writes.iter().filter_map(|(_, write)| write.stored.as_ref());
        records.map(|Stored { record, .. }| record.key().len() + record.value().len()).sum()
    }

    pub(crate) fn conditions(&self) -> impl Iterator<Item = (Id, Condition)> + Clone {
        let of_writes = self.writes.iter().map(|(id, write)| (*id, write.condition));
        self.checks.iter().copied().chain(of_writes)
    }
}

/// Which keys of a group a page may hold.
#[derive(Clone, Debug, Default)]
pub struct Listing {
    /// What they start with.
    pub prefix: Bytes,
    /// The revision of the first page, and the last key so far. `None` for the first page.
    pub after: Option<(Version, Bytes)>,
    /// At most this many, if not as many as fit.
    pub limit: Option<usize>,
    /// Whether the values are wanted too.
    pub values: bool,
}

/// Some keys of a group in their order, as they were at one revision.
#[derive(Clone, Debug)]
pub struct GroupPage {
    /// The version of the group's last change, or the default if none is on record.
    pub revision: Version,
    /// The records.
    pub records: Vec<Stored>,
    /// Whether more follow.
    pub has_more: bool,
}

impl GroupPage {
    /// What [`Listing::after`] is for the next page, if there is one.
    pub fn next(&self) -> Option<(Version, Bytes)> {
        let last = self.records.last().filter(|_| self.has_more)?;
        Some((self.revision, Bytes::copy_from_slice(last.record.key())))
    }
}

/// One change of a group.
#[derive(Clone, Debug, Default)]
pub struct Delta {
    /// The revision before it.
    pub from: Version,
    /// The revision that it made, which is also the version of what it put.
    pub to: Version,
    /// The keys that it set.
    pub put: Vec<Stored>,
    /// The keys that it removed.
    pub deleted: Vec<Bytes>,
}

impl Delta {
    /// Roughly the bytes that it takes.
    pub fn size(&self) -> usize {
        let deleted = self.deleted.iter().map(|key| size_of::<Bytes>() + key.len());
        size_of::<Delta>() + Stored::size_of_all(&self.put) + deleted.sum::<usize>()
    }
}

/// The first changes since some revision.
#[derive(Clone, Debug)]
pub struct Deltas {
    /// Oldest first.
    pub deltas: Vec<Arc<Delta>>,
    /// Whether more follow.
    pub has_more: bool,
}

/// Why an owner will not do what was asked. Nothing was applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Declined {
    /// The group would pass a limit.
    GroupFull,
    /// The changes since that revision are no longer kept.
    RevisionGone,
    /// The name's hash is that of another group or key, or falls on a peer's position.
    NameTaken,
    /// No correct client sends this.
    Malformed,
}
