//! What can be asked of a key's owner, and what can come of it.

use std::time::Duration;

use bytes::Bytes;

use super::{
    change::Change,
    group::{Declined, Deltas, GroupOp, GroupPage},
};
use crate::{Denial, Id, Peer, RequestId, Stored, Version, View};

/// An operation on one id.
#[derive(Clone, Debug)]
pub enum Op {
    /// Read the latest record.
    Get,
    /// Read whichever copy can be reached.
    GetStale,
    /// Put or delete.
    Write(Write),
    /// Name the view.
    Locate,
    /// Read a page of records, from the id on.
    List(Box<List>),
    /// Start or renew this watch, which has seen this version. Use
    /// [`Core::watch`](crate::Core::watch).
    Watch(RequestId, Option<Version>),
    /// Hand this key and payload to the application on the owner.
    Call(Box<(Bytes, Bytes)>),
    /// Give the key this TTL, if it has a value that meets the condition. Its version stays.
    Touch(Duration, Condition),
    /// End this watch.
    Unwatch(RequestId),
    /// Something for the whole group whose head has the id.
    Group(Box<GroupOp>),
}

impl Op {
    /// What it is, for logs.
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Op::Get => "get",
            Op::GetStale => "stale get",
            Op::Write(write) if write.stored.is_some() => "put",
            Op::Write(_) => "delete",
            Op::Locate => "locate",
            Op::List(_) => "list",
            Op::Watch(..) => "watch",
            Op::Call(_) => "call",
            Op::Touch(..) => "touch",
            Op::Unwatch(_) => "unwatch",
            Op::Group(op) => match **op {
                GroupOp::Commit(_) => "commit",
                GroupOp::List(_) => "list of a group",
                GroupOp::Since(_) => "changes of a group",
            },
        }
    }

    /// Whether any copy may answer it.
    pub(crate) fn is_stale(&self) -> bool {
        match self {
            Op::List(list) => matches!(list.wanted, Listed::StaleEntries | Listed::StaleMembers),
            op => matches!(op, Op::GetStale),
        }
    }

    /// Whether making it twice could differ from making it once.
    pub fn has_effect(&self) -> bool {
        match self {
            Op::Write(_) | Op::Call(_) | Op::Touch(..) => true,
            Op::Group(op) => matches!(**op, GroupOp::Commit(_)),
            _ => false,
        }
    }

    /// Roughly the bytes of user data in it.
    pub fn size(&self) -> usize {
        match self {
            Op::Write(Write { stored: Some(stored), .. }) => stored.record.as_ref().len(),
            Op::Call(call) => call.1.len(),
            Op::Group(op) if let GroupOp::Commit(transaction) = &**op => transaction.size(),
            _ => 0,
        }
    }
}

/// When a request gives up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timeout {
    /// After this long.
    Fixed(Duration),
    /// After this long and some round trips, in which no link has been seen to get it any further.
    Elastic(Duration),
}

impl Timeout {
    /// The least that it allows.
    pub fn duration(self) -> Duration {
        let (Timeout::Fixed(duration) | Timeout::Elastic(duration)) = self;
        duration
    }
}

impl From<Duration> for Timeout {
    fn from(duration: Duration) -> Timeout {
        Timeout::Fixed(duration)
    }
}

/// A put or a delete.
#[derive(Clone, Debug)]
pub struct Write {
    /// What to store. `None` deletes.
    pub stored: Option<Stored>,
    /// What must be true of the key.
    pub condition: Condition,
    /// If the key has a value, it expires when that would have.
    pub keeps_ttl: bool,
}

impl Write {
    /// A put, or with `None` a delete.
    pub fn new(stored: Option<Stored>, condition: Condition) -> Write {
        Write { stored, condition, keeps_ttl: false }
    }
}

/// What must be true of a key for a write to go ahead.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Condition {
    /// Nothing.
    #[default]
    Always,
    /// It has no value.
    Absent,
    /// It has a value.
    Present,
    /// Its value has this version.
    Version(Version),
}

impl Condition {
    pub(crate) fn holds(self, current: impl FnOnce() -> Option<Version>) -> bool {
        match self {
            Condition::Always => true,
            Condition::Absent => current().is_none(),
            Condition::Present => current().is_some(),
            Condition::Version(version) => current() == Some(version),
        }
    }
}

/// Which records a page may hold.
#[derive(Clone, Debug)]
pub struct List {
    /// The highest id.
    pub last: Id,
    /// What their keys start with.
    pub prefix: Bytes,
    /// What is wanted of them.
    pub wanted: Listed,
}

/// What a listing of the ring gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listed {
    /// The keys that are in no group.
    Keys,
    /// The same with their values.
    Entries,
    /// One key of each group, where the prefix is that of the group's name.
    Groups,
    /// As [`Listed::Entries`], from whichever copy can be reached.
    StaleEntries,
    /// The entries of groups, from whichever copy can be reached. The prefix is that of the group's name.
    StaleMembers,
}

/// The result of an [`Op`].
#[derive(Clone, Debug)]
pub enum Outcome {
    /// The key's record, if it has one.
    Value(Option<Stored>),
    /// The write is on every replica.
    Written {
        /// Its version.
        version: Version,
        /// How many replicas there are.
        copies: usize,
    },
    /// The write's condition did not hold.
    Unmet {
        /// The version that the key has.
        current: Option<Version>,
    },
    /// The current view.
    Located {
        /// The view.
        view: View,
        /// Each time that the request itself was sent.
        route: Vec<Leg>,
    },
    /// Some records in the order of their ids.
    Page {
        /// The records.
        records: Vec<Stored>,
        /// Where the next page starts.
        next: Option<Id>,
    },
    /// The state from which a watch goes on.
    Watching(Box<Change>),
    /// What the application on the owner said.
    Answer(Bytes),
    /// A condition of a transaction did not hold.
    UnmetAt {
        /// The id of its key.
        id: Id,
        /// The version that the key has.
        current: Option<Version>,
    },
    /// For [`GroupOp::List`].
    GroupPage(GroupPage),
    /// For [`GroupOp::Since`].
    Deltas(Deltas),
    /// The owner will not do it.
    Declined(Declined),
}

impl Outcome {
    /// Roughly the bytes of user data in it.
    pub(crate) fn size(&self) -> usize {
        match self {
            Outcome::Value(stored) => Stored::size_of_all(stored.as_slice()),
            Outcome::Deltas(first) => first.deltas.iter().map(|delta| delta.size()).sum(),
            Outcome::Page { records, .. } | Outcome::GroupPage(GroupPage { records, .. }) => {
                Stored::size_of_all(records)
            }
            Outcome::Watching(change) => change.size(),
            Outcome::Answer(answer) => answer.len(),
            _ => 0,
        }
    }
}

/// One sending of a request.
#[derive(Clone, Debug)]
pub struct Leg {
    /// Where it went.
    pub to: Peer,
    /// Why there.
    pub by: SentBy,
    /// How long its reply took.
    pub time: Duration,
}

/// What named the peer that a request was sent to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SentBy {
    /// A lookup.
    Lookup,
    /// A cached view.
    Cache,
    /// The last peer, in place of an answer.
    Redirect,
}

/// Why an [`Op`] has no outcome. Unless it is [`Failure::Unknown`], the op was not applied.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    /// No member of the ring answered.
    NoRing,
    /// The range cannot be served without some of these peers.
    Blocked(Vec<Peer>),
    /// No peer that answers knows who holds the range.
    NoView,
    /// A replica has no room.
    Full,
    /// The owner's application takes no routed requests.
    NoHandler,
    /// The range did not serve in time.
    TimedOut,
    /// The op may have been applied, or may yet be.
    Unknown,
    /// Every peer that we know of has said that it has no place in a ring.
    NotFounded,
    /// The ticket does not allow it.
    Denied(Denial),
}
