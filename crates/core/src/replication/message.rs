//! What the holders of a range say to each other.
//!
//! A message that carries a [`View`] teaches it to the receiver. The others answer one of those,
//! and name their range by one id in it, `at`, and their conversation by a nonce or a ballot.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;

use super::{
    paxos::{Ballot, Proposal},
    view::{Provenance, Roster, View},
};
use crate::{Epoch, Id, Peer, Range, RequestId, Stored, Summary, Time, Version, ops::Cursor};

#[derive(Clone, Debug)]
pub(crate) enum Message {
    /// "This view exists. Tell me if you know a later one."
    Tell(View),
    /// The same to the view's owner, adding "I have it on disk. Do you still need my copy?"
    Check(View, u64),
    Prepare(View, Ballot),
    /// For several views when they are to become one.
    Accept(Vec<View>, Ballot, Arc<Roster>),
    /// The owner starts a feed.
    Open(View, u64),
    Merge(View, Box<Merge>),
    About(Id, Note),
}

#[derive(Clone, Debug)]
pub(crate) enum Note {
    Checked {
        nonce: u64,
        release: bool,
    },
    Promise(Ballot, Option<Proposal>),
    Accepted(Ballot),
    Outvoted(Ballot),
    /// Only entries with this fresh token may change the follower's records.
    Opened {
        nonce: u64,
        token: u64,
        copy: Box<CopyState>,
    },
    Entry {
        token: u64,
        entry: Entry,
    },
    /// The follower has all entries up to `index` on disk.
    Stored {
        token: u64,
        index: u64,
        seq: u64,
        full: bool,
    },
    /// Answers [`Item::Compare`] with the parts that differ, and what it has in each.
    Differs {
        token: u64,
        parts: Vec<(Range, Summary)>,
    },
    /// Answers [`Item::Ttls`] with those that end sooner at the follower, if the owner's are late.
    Ttls {
        token: u64,
        sooner: Vec<(Id, Duration)>,
    },
    /// The follower does not know this token.
    Closed {
        token: u64,
    },
    /// From an owner to itself, once its own disk has this write.
    Synced {
        nonce: u64,
        seq: u64,
    },
    AskLease {
        range: Range,
        epoch: Epoch,
        nonce: u64,
        term: Duration,
    },
    /// For the term that was asked, or a shorter one.
    Lease {
        nonce: u64,
        term: Duration,
    },
    Merged {
        nonce: u64,
    },
    /// "I sent this entry a while ago, and have heard nothing." The follower answers [`Note::Closed`] if
    /// it is lost, and else says again what it has stored.
    Nudge {
        token: u64,
        index: u64,
    },
}

/// What a follower has when a feed opens.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CopyState {
    pub summary: Summary,
    /// The last write that it applied.
    pub applied: Version,
    pub full: bool,
    /// Its records may expire late, since it has been down.
    pub late: bool,
}

/// One step of a feed.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    /// Counts the feed's entries from 1.
    pub index: u64,
    pub progress: Progress,
    /// With this entry, the follower has all that the owner has.
    pub completes: bool,
    pub item: Item,
}

/// Where the owner stood when it sent an entry.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Progress {
    /// Its last write.
    pub seq: u64,
    /// Its last write that is on every replica, once the view has started to serve.
    pub committed: Option<u64>,
}

#[derive(Clone, Debug)]
pub(crate) enum Item {
    Write(Overwrite),
    Compare(Vec<(Range, Summary)>),
    /// These are all the records in this range.
    Replace(Range, Vec<Stored>),
    /// The time left to all records in this range that expire, and whether that may be too long.
    Ttls {
        range: Range,
        ttls: Vec<(Id, Duration)>,
        late: bool,
    },
    /// The follower has caught up, and this was the owner's last write.
    CaughtUp(Version),
    /// These are all the watchers of this id.
    Watchers(Id, Vec<Watcher>),
    /// The owner's part of a follower's read lease.
    Lease {
        nonce: u64,
        term: Duration,
    },
    /// The view is ending: stop reading.
    Seal,
    /// Only asks for an answer.
    Poll,
    Group(Arc<GroupWrite>),
}

#[derive(Clone, Debug)]
pub(crate) struct Overwrite {
    pub id: Id,
    pub stored: Option<Stored>,
    /// Sums up the record that the owner had at `id`, which saves the follower a read.
    pub replaced: Summary,
}

impl Overwrite {
    pub fn may_take_room(&self) -> bool {
        self.stored.as_ref().is_some_and(|stored| !stored.record.is_head())
    }
}

/// One change of a group, which is applied whole.
#[derive(Clone, Debug)]
pub(crate) struct GroupWrite {
    /// The revision before it.
    pub from: Version,
    /// The keys that it removes.
    pub deleted: Vec<Bytes>,
    /// The head's is among them.
    pub writes: Vec<Overwrite>,
}

#[derive(Clone, Debug)]
pub(crate) struct Watcher {
    pub peer: Peer,
    pub watch: RequestId,
    pub cursor: Cursor,
    /// On this peer's clock. `None` if it was last renewed elsewhere.
    pub expires: Option<Time>,
}

/// Records from a lineage that lost to the view's own. An empty `records` ends the merge.
#[derive(Clone, Debug)]
pub(crate) struct Merge {
    pub nonce: u64,
    pub source: Provenance,
    /// With this, all up to here has been sent.
    pub upto: Id,
    pub records: Vec<Stored>,
}

impl Item {
    /// The new writes that it carries.
    pub fn writes(&self) -> &[Overwrite] {
        match self {
            Item::Write(write) => std::slice::from_ref(write),
            Item::Group(group) => &group.writes,
            _ => &[],
        }
    }

    /// Roughly the bytes of user data in it.
    pub fn size(&self) -> usize {
        match self {
            Item::Write(_) | Item::Group(_) => {
                self.writes().iter().map(|write| Stored::size_of_all(write.stored.as_slice())).sum()
            }
            Item::Replace(_, records) => Stored::size_of_all(records),
            Item::Ttls { ttls, .. } => size_of_val(&ttls[..]),
            _ => 0,
        }
    }
}
