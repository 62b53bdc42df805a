//! What the holders of a range say to each other.
//!
//! A message that carries a [`View`] teaches it to the receiver. The others answer one of those,
//! and name their range by one id in it, `at`, and their conversation by a nonce or a ballot.

use std::{fmt, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    Provenance, Roster, View,
    paxos::{Ballot, Proposal},
    watchers::Watcher,
};
use crate::{Epoch, Id, Peer, Range, Stored, Summary, Version};

#[derive(Clone, Debug, Serialize, Deserialize)]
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

#[derive(Clone, Debug, Serialize, Deserialize)]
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
    },
    Lease {
        nonce: u64,
    },
    Merged {
        nonce: u64,
    },
}

/// What a follower has when a feed opens.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct CopyState {
    pub summary: Summary,
    /// The last write that it applied.
    pub applied: Version,
    pub full: bool,
    /// Its records may expire late, since it has been down.
    pub late: bool,
}

/// One step of a feed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    /// Counts the feed's entries from 1.
    pub index: u64,
    pub progress: Progress,
    /// With this entry, the follower has all that the owner has.
    pub completes: bool,
    pub item: Item,
}

/// Where the owner stood when it sent an entry.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Progress {
    /// Its last write.
    pub seq: u64,
    /// Its last write that is on every replica, once the view has started to serve.
    pub committed: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Item {
    Write(Id, Option<Stored>),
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
    },
    /// The view is ending: stop reading.
    Seal,
    /// Only asks for an answer.
    Poll,
}

/// Records from a lineage that lost to the view's own. An empty `records` ends the merge.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Merge {
    pub nonce: u64,
    pub source: Provenance,
    /// With this, all up to here has been sent.
    pub upto: Id,
    pub records: Vec<Stored>,
}

fn size(records: &[Stored]) -> usize {
    records.iter().map(|stored| stored.record.as_ref().len()).sum()
}

impl Item {
    /// Roughly the bytes of user data in it.
    pub fn size(&self) -> usize {
        match self {
            Item::Write(_, stored) => size(stored.as_slice()),
            Item::Replace(_, records) => size(records),
            Item::Ttls { ttls, .. } => size_of_val(&ttls[..]),
            _ => 0,
        }
    }
}

impl Message {
    pub fn range(&self) -> Option<Range> {
        match self {
            Message::Tell(view)
            | Message::Check(view, _)
            | Message::Prepare(view, _)
            | Message::Open(view, _)
            | Message::Merge(view, _) => Some(view.range),
            Message::Accept(views, ..) => {
                Range::new(views.first()?.range.first(), views.last()?.range.last())
            }
            Message::About(at, _) => Range::new(*at, *at),
        }
    }

    pub fn mentions(&self, visit: &mut impl FnMut(Peer)) {
        match self {
            Message::Tell(view)
            | Message::Check(view, _)
            | Message::Prepare(view, _)
            | Message::Open(view, _)
            | Message::Merge(view, _) => view.peers().for_each(visit),
            Message::Accept(views, _, next) => {
                views.iter().flat_map(|view| view.peers()).chain(next.peers()).for_each(visit);
            }
            Message::About(_, Note::Promise(_, Some((_, roster)))) => {
                roster.peers().for_each(visit);
            }
            Message::About(..) => {}
        }
    }

    /// Roughly the bytes of user data in it.
    pub fn size(&self) -> usize {
        match self {
            Message::About(_, Note::Entry { entry, .. }) => entry.item.size(),
            Message::Merge(_, merge) => size(&merge.records),
            _ => 0,
        }
    }
}

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Message::Tell(view) => write!(f, "Tell {} at {}", view.range, view.epoch),
            Message::Check(view, _) => write!(f, "Check {} at {}", view.range, view.epoch),
            Message::Prepare(view, ballot) => {
                write!(f, "Prepare round {} after {}", ballot.round, view.epoch)
            }
            Message::Accept(_, ballot, next) => {
                write!(f, "Accept round {}: {} {}", ballot.round, next.epoch, next.crew)
            }
            Message::Open(view, _) => write!(f, "Open {} at {}", view.range, view.epoch),
            Message::Merge(_, merge) => write!(
                f,
                "Merge {} records from {}",
                merge.records.len(),
                merge.source.roster.epoch
            ),
            Message::About(_, note) => note.fmt(f),
        }
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Note::Checked { release: true, .. } => f.write_str("Checked: discard your copy"),
            Note::Checked { release: false, .. } => f.write_str("Checked: keep what you have"),
            Note::Promise(ballot, None) => write!(f, "Promise round {}", ballot.round),
            Note::Promise(ballot, Some((_, voted))) => {
                write!(f, "Promise round {}, having voted {}", ballot.round, voted.crew)
            }
            Note::Accepted(ballot) => write!(f, "Accepted round {}", ballot.round),
            Note::Outvoted(ballot) => write!(f, "Outvoted by round {}", ballot.round),
            Note::Opened { copy, .. } => {
                write!(f, "Opened with {} keys, up to {}", copy.summary.keys, copy.applied)
            }
            Note::Entry { entry, .. } => write!(f, "Entry {}: {}", entry.index, entry.item),
            Note::Stored { index, .. } => write!(f, "Stored {index}"),
            Note::Differs { parts, .. } => write!(f, "Differs in {} parts", parts.len()),
            Note::Ttls { sooner, .. } => write!(f, "Ttls: {} end sooner", sooner.len()),
            Note::Closed { .. } => f.write_str("Closed"),
            Note::Synced { seq, .. } => write!(f, "Synced {seq}"),
            Note::AskLease { epoch, .. } => write!(f, "AskLease in {epoch}"),
            Note::Lease { .. } => f.write_str("Lease"),
            Note::Merged { .. } => f.write_str("Merged"),
        }
    }
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Item::Write(id, Some(stored)) if stored.record.is_tombstone() => {
                write!(f, "tombstone {id:?}")
            }
            Item::Write(id, Some(_)) => write!(f, "put {id:?}"),
            Item::Write(id, None) => write!(f, "delete {id:?}"),
            Item::Compare(parts) => write!(f, "compare {} parts", parts.len()),
            Item::Replace(range, records) => {
                write!(f, "replace {range} with {} records", records.len())
            }
            Item::Ttls { ttls, .. } => write!(f, "{} TTLs", ttls.len()),
            Item::CaughtUp(write) => write!(f, "caught up to {write}"),
            Item::Watchers(id, watchers) => write!(f, "{} watchers of {id:?}", watchers.len()),
            Item::Lease { .. } => f.write_str("lease"),
            Item::Seal => f.write_str("seal"),
            Item::Poll => f.write_str("poll"),
        }
    }
}
