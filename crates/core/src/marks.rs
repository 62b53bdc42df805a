//! Marks on the protocol's rare branches, so that a test can tell whether it has reached them.

use std::{cell::Cell, ops::BitOr};

macro_rules! marks {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// A branch that only faults, or an unlucky order of events, lead to.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Mark {
            $($(#[$doc])* $name,)*
        }

        impl Mark {
            const ALL: &[Mark] = &[$(Mark::$name),*];
        }
    };
}

marks! {
    /// A lookup went round a peer that did not take it.
    LookupDetoured,
    /// A lookup was taken, and no answer came.
    LookupLost,
    /// A lost neighbour answered again, perhaps from a ring of its own.
    LostNeighbourFound,
    /// A leaver found that it was the last peer, and stayed.
    LastPeerStayed,
    /// A peer's folder had gone back, and it was shut out.
    FolderShutOut,
    /// A voter refused a ballot, having promised a higher one.
    Outvoted,
    /// A proposer had to carry on with another's proposal.
    ProposalTakenOver,
    /// Half of the voters decided, the others having ended.
    HalfDecided,
    /// A drain ended with the old voters, since too few of the wanted ones had answered.
    MembersNotViable,
    /// An owner found a replica ahead of it.
    ReplicaAhead,
    /// A view came late, after this peer had let go of a later one.
    ViewBelowFloor,
    /// Neighbouring views were proposed as one.
    Coalesced,
    /// A feed stalled, and its follower was asked whether something is lost.
    FeedNudged,
    /// A feed lost something, and was opened again.
    FeedTimedOut,
    /// An entry overtook an earlier one of its feed.
    EntryCameEarly,
    /// Something was held back from a learner that is full.
    LearnerFull,
    /// A replica's TTLs were aligned after downtime.
    TtlsAligned,
    /// A follower answered a read on its lease.
    FollowerRead,
    /// A write had committed on one copy, and its answer waited for a second.
    AwaitedSecondCopy,
    /// An owner was deposed with a write whose outcome it could not tell.
    WriteAbandoned,
    /// A merge met two values for one key.
    MergeConflict,
    /// A tombstone kept a key from coming back in a merge.
    TombstoneHeld,
    /// A replica held a change of a group back until its sync was complete.
    GroupStaged,
    /// A page was cut from a revision that its group had since left behind.
    PageFromThePast,
    /// A watcher of a group fetched the changes that had not reached it.
    DeltasFetched,
    /// A watcher was told that it may have missed a change.
    WatchMissed,
    /// Some work waited for a read from the disk.
    WaitedForDisk,
    /// A request found its record due to expire, and did that first.
    ExpiredOnDemand,
    /// A peer stepped down because its disk was sick.
    SteppedDown,
    /// A member has sent its charter to another whose digest differs.
    CharterSpread,
    /// A detour took the place of a link that did not work.
    RoutedRound,
    /// A message got no further on its detour, and went back.
    DetourBroke,
    /// A link was retired to make room for another.
    LinkGaveWay,
    /// A request was given more time, since a slow link was getting it across.
    JudgedByProgress,
    /// A lease was granted for longer than usual, to a replica that is far away.
    LongLease,
}

/// A set of marks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Marks(u64);

impl Marks {
    /// The marks that are not in the set.
    pub fn missing(self) -> Vec<Mark> {
        Mark::ALL.iter().copied().filter(|&mark| self.0 & 1 << mark as u32 == 0).collect()
    }
}

impl BitOr for Marks {
    type Output = Marks;

    fn bitor(self, other: Marks) -> Marks {
        Marks(self.0 | other.0)
    }
}

/// The marks that one core has reached. Noting one changes nothing, so any code may.
#[derive(Default)]
pub(crate) struct Reached(Cell<Marks>);

impl Reached {
    pub fn note(&self, mark: Mark) {
        self.0.set(self.0.get() | Marks(1 << mark as u32));
    }

    pub fn get(&self) -> Marks {
        self.0.get()
    }
}
