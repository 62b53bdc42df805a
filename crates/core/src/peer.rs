//! Who a peer is, and whether it means to stay.

use std::fmt;

/// One incarnation of a peer. A peer that comes back without its data is a new `Peer`, so no old
/// view names it and it has no old vote. The transport maps these to identities and addresses.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(Rust, packed(4))]
pub struct Peer {
    incarnation: u64,
    zone: Zone,
}

impl Peer {
    /// The peer with this random number, which no other incarnation may share.
    pub const fn new(incarnation: u64, zone: Zone) -> Peer {
        Peer { incarnation, zone }
    }

    /// The number that the peer was made from.
    pub fn incarnation(self) -> u64 {
        self.incarnation
    }

    /// The peer's failure domain.
    pub fn zone(self) -> Zone {
        self.zone
    }
}

impl fmt::Debug for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#{:x}", self.incarnation())
    }
}

/// A failure domain, such as a rack or a data centre.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Zone(pub(crate) u32);

impl Zone {
    /// The zone of all peers that name none.
    pub const NONE: Zone = Zone(0);

    /// The zone of this name.
    pub fn named(name: &str) -> Zone {
        Zone(xxhash_rust::xxh3::xxh3_64(name.as_bytes()) as u32 | 1)
    }
}

/// What a peer says of its own plans.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Presence {
    /// It stays.
    #[default]
    Present,
    /// It is handing its ranges over for good.
    Leaving,
    /// It has done so and is exiting.
    Left,
    /// It is stepping out of its views, and keeps its data because it will be back soon.
    Stopping,
    /// It has done so and is exiting.
    Stopped,
    /// Its disk hangs or is far slower than the others', so it counts as down until that is over.
    Sick,
}

impl Presence {
    /// Whether the peer is about to exit.
    pub(crate) fn has_said_goodbye(self) -> bool {
        matches!(self, Presence::Left | Presence::Stopped)
    }

    /// Whether the peer is going, or has gone, never to return.
    pub(crate) fn is_for_good(self) -> bool {
        matches!(self, Presence::Leaving | Presence::Left)
    }
}
