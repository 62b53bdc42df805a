//! Everything that can go wrong. A message says what can be done in words that fit any interface.

use std::{io, path::PathBuf};

use chordial_core::{Declined, Denial, DiskError, Failure, wire::Versions};
use itertools::Itertools;
use libp2p::Multiaddr;

use crate::{BadSetting, Bytes, Member, Text, Version, member::Names};

/// The result of most of this crate's calls.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. A write that fails with anything but [`Error::OutcomeUnknown`] was not
/// applied and never will be. [`Error::kind`] sorts the variants by what a caller can do.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message says it all")]
pub enum Error {
    #[error("the key has {size} bytes; the limit is {limit}")]
    KeyTooLarge { size: usize, limit: usize },
    #[error("the value is over the limit of {limit} bytes; split it over several keys")]
    ValueTooLarge { size: usize, limit: usize },
    #[error("the condition was not met: {}", current.map_or("the key has no value".into(), |v| format!("the key is at version {v}")))]
    ConditionNotMet { current: Option<Version> },
    #[error("the condition on the key \"{}\" was not met: {}", Text(key), current.map_or("it has no value".into(), |v| format!("it is at version {v}")))]
    CheckFailed { key: Bytes, current: Option<Version> },
    #[error("a transaction may have at most 1,024 steps and 8 MiB; split it")]
    TransactionTooLarge,
    #[error(
        "not applied: a group holds at most 200,000 keys and 512 MiB; delete some, or spread them over several groups"
    )]
    GroupFull,
    #[error(
        "the group has changed too much, or has moved, since the listing's first page; list it again from the start"
    )]
    SnapshotGone,
    #[error(
        "not applied: the name's hash is that of another group or key, by a very rare chance; choose another name"
    )]
    NameTaken,
    #[error(
        "outcome unknown: the key's owner stopped answering, so the request may have taken effect, or may do so later, even after a newer write. A read cannot rule that out. To make a write safe to try again, make it conditional on the key's version: only one try can then succeed"
    )]
    OutcomeUnknown,
    #[error(
        "not applied: the key's range is blocked while {} missing. It resumes when they return or are forgotten",
        names_with_verb(missing)
    )]
    Blocked { missing: Vec<Member> },
    #[error(
        "not applied: every peer that held the key's range is missing. It resumes when they return or are forgotten"
    )]
    RangeLost,
    #[error(
        "not applied: a replica of the key is full; delete keys, add a peer or raise its capacity"
    )]
    Full,
    #[error("not applied: the application on the key's owner takes no routed requests")]
    NoHandler,
    #[error("not applied: the ring did not answer in time; try again")]
    TimedOut,
    #[error("the lock was not free in time")]
    LockTaken,
    #[error("not applied: too many requests are queued on this node; make fewer at a time")]
    Busy,
    #[error("no peer of the ring answers at {}; check that one is running, or use a newer ticket", addresses.iter().join(", "))]
    NoRing { addresses: Vec<Multiaddr> },
    #[error("not applied: peers answer, but none has a place in a ring")]
    NotFounded,
    #[error("the peer at {address} {reason}")]
    Refused { address: Multiaddr, reason: Refusal },
    #[error("not applied: {0}")]
    Denied(Denial),
    #[error("this peer has been evicted from its ring, and stays out")]
    Evicted,
    #[error("no ticket or token is called {0:?}")]
    NoSuchTicket(String),
    #[error("a ticket or a token is called {0:?} already; revoke it, or choose another name")]
    TicketExists(String),
    #[error("cannot listen on {address}: {source}")]
    Listen { address: Multiaddr, source: io::Error },
    #[error("cannot set up the network: {0}")]
    Transport(String),
    #[error(transparent)]
    Ticket(#[from] BadTicket),
    #[error(transparent)]
    Setting(#[from] BadSetting),
    #[error("{0}")]
    Usage(&'static str),
    #[error("the data folder {} is in use by another node; stop that one or choose another folder", .0.display())]
    FolderInUse(PathBuf),
    #[error("the data folder {} {problem}", folder.display())]
    WrongFolder { folder: PathBuf, problem: String },
    #[error(
        "this copy of the data folder is out of date, and has been shut out: the ring has seen {0} get further. It was put back from a backup, or another copy of it runs. If the current folder exists, use that. If not, have this one replace {0}: it joins as a new peer and is refilled. To restore a whole ring, stop all its peers, put back all their folders, and remove those of peers that have joined since"
    )]
    Outdated(Member),
    #[error(
        "this peer has left its ring, and stays out; to join again as a new peer, remove its data folder"
    )]
    Left,
    #[error(
        "this node belongs to no ring, and may not found one by accident. To join one, or to get back into one after losing the data folder, it needs the ticket"
    )]
    NoMembership,
    #[error("replacing a peer needs the ticket of its ring")]
    ReplacingWithoutTicket,
    #[error("cannot use the data folder {}: {source}", folder.display())]
    Folder { folder: PathBuf, source: io::Error },
    #[error("cannot read the data folder: {0}")]
    Unreadable(String),
    #[error(
        "the stored data cannot be read ({0}). If that lasts after a restart, it is damaged: move the data folder away and join again in this peer's place; it refills from the other replicas"
    )]
    Damaged(String),
    #[error(
        "the ring's last peer cannot leave, since it has the data; keep one, add another first, or stop it"
    )]
    LastPeer,
    #[error(
        "{0} cannot finish leaving while its disk hangs. It has stepped down, and leaves if the disk answers again; otherwise stop it, and the ring goes on as after a crash"
    )]
    HungDisk(Member),
    #[error("no peer is called {0:?} or has it in its id")]
    NoSuchPeer(String),
    #[error("{name:?} could be any of {}; give more of the id", candidates.iter().map(|member| member.id).join(", "))]
    AmbiguousPeer { name: String, candidates: Vec<Member> },
    #[error("{0} does not answer; bring it back, or forget it if it is gone for good")]
    Unreachable(Member),
    #[error("{0} still answers, so it cannot be forgotten; have it leave")]
    StillAlive(Member),
    #[error("{0} is busy joining, moving or leaving; try again once the ring has settled")]
    InMotion(Member),
    #[error("{0} was not started for tests, so it takes no orders to fail")]
    NotUnderTest(Member),
    #[error(
        "nodes answer, but none is ready to found a ring: none has met another peer, or found itself in the ticket. Check that the ticket has the addresses that they listen on or announce"
    )]
    NoneWaiting,
    #[error("the ring has been founded already")]
    AlreadyFounded,
    #[error("the ring has not settled: {0}")]
    Unsettled(String),
    #[error("the value is not the expected JSON: {0}")]
    Json(#[from] serde_json::Error),
    #[error("not applied: this node has stopped")]
    Stopped,
}

/// What a caller can make of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The write's condition did not hold.
    ConditionNotMet,
    /// The request may have taken effect, or may yet. After every other kind, it has not.
    OutcomeUnknown,
    /// The ring cannot do this now. The same call may work later.
    Unavailable,
    /// The ring did not settle in the time allowed.
    Unsettled,
    /// A key, a value, a transaction or a group is over its limit.
    TooLarge,
    /// A name fits no peer, or several.
    NoSuchPeer,
    /// An argument, an option, a ticket or a data folder is not the right one.
    InvalidInput,
    /// It failed for a reason that waiting does not mend, such as this node's disk or ports.
    Failed,
    /// The ticket or the token does not allow it, or has been revoked.
    Denied,
}

impl ErrorKind {
    /// Its name in JSON and in other languages, such as `outcome_unknown`.
    pub fn code(self) -> &'static str {
        match self {
            ErrorKind::ConditionNotMet => "condition_not_met",
            ErrorKind::OutcomeUnknown => "outcome_unknown",
            ErrorKind::Unavailable => "unavailable",
            ErrorKind::Unsettled => "unsettled",
            ErrorKind::TooLarge => "too_large",
            ErrorKind::NoSuchPeer => "no_such_peer",
            ErrorKind::InvalidInput => "invalid_input",
            ErrorKind::Failed => "failed",
            ErrorKind::Denied => "denied",
        }
    }
}

impl From<Denial> for Error {
    fn from(denial: Denial) -> Error {
        if denial == Denial::Evicted { Error::Evicted } else { Error::Denied(denial) }
    }
}

impl Error {
    /// What a caller can make of it.
    pub fn kind(&self) -> ErrorKind {
        use Error::*;
        match self {
            ConditionNotMet { .. } | CheckFailed { .. } => ErrorKind::ConditionNotMet,
            OutcomeUnknown => ErrorKind::OutcomeUnknown,
            Blocked { .. }
            | RangeLost
            | Full
            | NoHandler
            | TimedOut
            | LockTaken
            | Busy
            | NoRing { .. }
            | NotFounded
            | Unreachable(_)
            | InMotion(_)
            | SnapshotGone
            | NoneWaiting => ErrorKind::Unavailable,
            Unsettled(_) => ErrorKind::Unsettled,
            Denied(_) => ErrorKind::Denied,
            KeyTooLarge { .. } | ValueTooLarge { .. } | TransactionTooLarge | GroupFull => {
                ErrorKind::TooLarge
            }
            NoSuchPeer(_) | AmbiguousPeer { .. } => ErrorKind::NoSuchPeer,
            Refused { .. }
            | Ticket(_)
            | Setting(_)
            | Usage(_)
            | NameTaken
            | WrongFolder { .. }
            | Outdated(_)
            | Left
            | Evicted
            | NoSuchTicket(_)
            | TicketExists(_)
            | NoMembership
            | ReplacingWithoutTicket
            | StillAlive(_)
            | NotUnderTest(_) => ErrorKind::InvalidInput,
            Listen { .. }
            | Transport(_)
            | FolderInUse(_)
            | Folder { .. }
            | Unreadable(_)
            | Damaged(_)
            | LastPeer
            | HungDisk(_)
            | AlreadyFounded
            | Json(_)
            | Stopped => ErrorKind::Failed,
        }
    }

    pub(crate) fn damaged(cause: impl std::fmt::Display) -> Error {
        Error::Damaged(cause.to_string())
    }

    pub(crate) fn of_disk(error: DiskError) -> Error {
        match error {
            DiskError::Damaged(cause) => Error::Damaged(cause),
            DiskError::Io(cause) => Error::Unreadable(cause),
        }
    }
}

fn names_with_verb(members: &[Member]) -> String {
    format!("{} {}", members.iter().join(", "), if members.len() == 1 { "is" } else { "are" })
}

/// Why a peer that was reached gave no link.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// Its ring has another id.
    #[error("belongs to another ring than the ticket")]
    OtherRing,
    /// The ring is the same, but not the secret or the settings.
    #[error("rejects this ticket's secret; get a new ticket")]
    WrongSecret,
    /// It speaks libp2p, but not this version of Chordial.
    #[error(
        "does not speak {}: it runs another version of Chordial, or another program",
        crate::wire::PROTOCOL
    )]
    OtherProtocol,
    /// Its release and ours are too far apart.
    #[error(
        "speaks {} of the protocol, and this release {}; upgrade the older of the two",
        Versions { oldest: *oldest, latest: *latest }, Versions::OURS
    )]
    #[non_exhaustive]
    OtherVersions {
        /// The oldest version of the protocol that it speaks.
        oldest: u32,
        /// The latest.
        latest: u32,
    },
}

/// Text that is not a ticket.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BadTicket {
    /// It does not start as one.
    #[error("not a ticket: one starts with \"chordial1\" or \"chordial2\"")]
    NotATicket,
    /// Its checksum is wrong.
    #[error("the ticket is cut short or mistyped; copy all of it again")]
    Damaged,
    /// It is of a kind that this release does not know.
    #[error("the ticket was made by a later release of Chordial; upgrade this one")]
    Later,
}

impl Error {
    pub(crate) fn of_declined(declined: Declined) -> Error {
        match declined {
            Declined::GroupFull => Error::GroupFull,
            Declined::RevisionGone => Error::SnapshotGone,
            Declined::NameTaken => Error::NameTaken,
            Declined::Malformed => {
                Error::Usage("the key's owner takes the request to be malformed")
            }
        }
    }

    pub(crate) fn of_failure(failure: Failure, names: Names) -> Error {
        match failure {
            Failure::NotFounded => Error::NotFounded,
            Failure::Blocked(missing) => {
                Error::Blocked { missing: missing.into_iter().map(names).collect() }
            }
            Failure::NoView => Error::RangeLost,
            Failure::Full => Error::Full,
            Failure::Denied(denial) => denial.into(),
            Failure::NoHandler => Error::NoHandler,
            Failure::NoRing | Failure::TimedOut => Error::TimedOut,
            Failure::Unknown => Error::OutcomeUnknown,
        }
    }
}
