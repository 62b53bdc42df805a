//! Everything that can go wrong, each with what to do about it.

use std::{io, path::PathBuf};

use chordial_core::DiskError;
use itertools::Itertools;
use libp2p::Multiaddr;

use crate::{BadSetting, BadTicket, Member, Version};

/// The result of most of this crate's calls.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. A write that fails with anything but [`Error::OutcomeUnknown`] was not
/// applied and never will be.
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
    #[error(
        "outcome unknown: the key's owner stopped answering, so the request may have taken effect, or may do so later, even after a newer write. A read cannot rule that out. To make a write safe to try again, make it conditional on the key's version: only one try can then succeed"
    )]
    OutcomeUnknown,
    #[error(
        "not applied: the key's range is blocked while {} missing. It resumes when they return. If they are gone for good, run `chordial forget {}`; to read what is left, `chordial get --stale`",
        names_with_verb(missing), missing.iter().join(" ")
    )]
    Blocked { missing: Vec<Member> },
    #[error(
        "not applied: every peer that held the key's range is missing. It resumes when they return. If they are gone for good, run `chordial forget --missing`"
    )]
    RangeLost,
    #[error(
        "not applied: a replica of the key is full; delete keys, add a peer or raise its capacity"
    )]
    Full,
    #[error(
        "not applied: the key's owner takes no routed requests; call `Node::calls` on every peer"
    )]
    NoHandler,
    #[error("not applied: the ring did not answer in time; try again, or see `chordial check`")]
    TimedOut,
    #[error("not applied: too many requests are queued on this node; make fewer at a time")]
    Busy,
    #[error("no peer of the ring answers at {}; check that one is running, or use a newer ticket", addresses.iter().join(", "))]
    NoRing { addresses: Vec<Multiaddr> },
    #[error(
        "not applied: peers answer, but none has a place in a ring; if the ring is new, found it with `chordial init`"
    )]
    NotFounded,
    #[error("the peer at {address} {reason}")]
    Refused { address: Multiaddr, reason: Refusal },
    #[error(
        "the ring's peers cannot dial this node at {}. Listen on an address that they can reach, name one with `--announce`, or join as a client",
        addresses.iter().join(", ")
    )]
    Undialable { addresses: Vec<Multiaddr> },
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
        "this copy of the data folder is out of date, and has been shut out: the ring has seen {0} get further. It was put back from a backup, or another copy of it runs. If the current folder exists, use that. If not, start this one with `--replace {0}`: it joins as a new peer and is refilled. To restore a whole ring, stop all its peers, put back all their folders, and remove those of peers that have joined since"
    )]
    Outdated(Member),
    #[error(
        "this peer has left its ring, and stays out; to join again as a new peer, remove its data folder"
    )]
    Left,
    #[error(
        "this node belongs to no ring. To join one, or to get back into one after losing the data folder, give `--join TICKET`. To found a new one, run `chordial init --data DIR` first; with no folder, see `chordial ticket new`"
    )]
    NoMembership,
    #[error("cannot use the data folder {}: {source}", folder.display())]
    Folder { folder: PathBuf, source: io::Error },
    #[error("cannot read the data folder: {0}")]
    Unreadable(String),
    #[error(
        "the stored data cannot be read ({0}). If that lasts after a restart, it is damaged: move the data folder away and join again with `--replace` and this peer's name; it refills from the other replicas"
    )]
    Damaged(String),
    #[error(
        "the ring's last peer cannot leave, since it has the data; keep one, add another first, or stop it"
    )]
    LastPeer,
    #[error("no peer is called {0:?} or has it in its id; `chordial ring` lists them")]
    NoSuchPeer(String),
    #[error("{name:?} could be any of {}; give more of the id", candidates.iter().map(|member| member.id).join(", "))]
    AmbiguousPeer { name: String, candidates: Vec<Member> },
    #[error(
        "{0} does not answer; bring it back, or if it is gone for good run `chordial forget {0}`"
    )]
    Unreachable(Member),
    #[error("{0} still answers, so it cannot be forgotten; use `chordial leave {0}`")]
    StillAlive(Member),
    #[error("{0} is busy joining, moving or leaving; try again once the ring has settled")]
    InMotion(Member),
    #[error(
        "nodes answer, but none is ready to found a ring: none has been dialled at its own address. Check that the ticket has the addresses that they listen on or announce"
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

impl Error {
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
    #[error("belongs to another ring; get a ticket from it with `chordial ticket`")]
    OtherRing,
    /// The ring is the same, but not the secret or the settings.
    #[error("rejects this ticket's secret; get a new ticket with `chordial ticket`")]
    WrongSecret,
    /// It speaks libp2p, but not this version of Chordial.
    #[error(
        "does not speak {}: it runs another version of Chordial, or another program",
        crate::net::PROTOCOL
    )]
    OtherProtocol,
}
