//! The options of a node.

mod launch;
mod open;

use std::{path::PathBuf, sync::Arc, time::Duration};

use chordial_core::{DEFAULT_MAX_LINKS, Slowness};
use itertools::Itertools;
use libp2p::Multiaddr;

use crate::{Id, Node, Settings, Ticket, spans::Tracing, timings};

/// Sets up a [`Node`]. With no ticket and no stored ring, it founds a new one.
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    ticket: Option<Ticket>,
    settings: Settings,
    client: bool,
    may_found: bool,
    founds_if_new: bool,
    awaits_founders: bool,
    forget_after: Option<Duration>,
    obeys_faults: bool,
    folder: Option<PathBuf>,
    listen: Vec<Multiaddr>,
    announce: Vec<Multiaddr>,
    name: Option<String>,
    zone: Option<String>,
    weight: Option<f64>,
    replace: Option<String>,
    positions: Vec<Id>,
    tracing: Option<Arc<dyn Tracing>>,
    capacity: u64,
    #[cfg_attr(not(feature = "disk"), expect(dead_code))]
    cache: u64,
    max_links: usize,
    slowness: Slowness,
    join_timeout: Duration,
}

impl Default for Builder {
    fn default() -> Builder {
        Builder {
            ticket: None,
            settings: Settings::default(),
            client: false,
            may_found: true,
            founds_if_new: false,
            awaits_founders: false,
            forget_after: None,
            obeys_faults: false,
            folder: None,
            listen: Vec::new(),
            announce: Vec::new(),
            name: None,
            zone: None,
            weight: None,
            replace: None,
            positions: Vec::new(),
            tracing: None,
            capacity: u64::MAX,
            cache: 32 << 20,
            max_links: DEFAULT_MAX_LINKS,
            slowness: Slowness::default(),
            join_timeout: timings::JOIN,
        }
    }
}

impl Node {
    /// Sets up a node.
    pub fn builder() -> Builder {
        Builder::default()
    }
}

impl Builder {
    /// Joins the ring of `ticket`.
    pub fn join(self, ticket: Ticket) -> Builder {
        Builder { ticket: Some(ticket), ..self }
    }

    /// Uses the ring of `ticket` as a client, which stores nothing and takes no connections.
    pub fn client(self, ticket: Ticket) -> Builder {
        Builder { client: true, ..self.join(ticket) }
    }

    /// Fails with [`NoMembership`](crate::Error::NoMembership) where the node would otherwise found a
    /// ring just because it has neither a ticket nor a stored one. A server that has lost its data
    /// folder then cannot pass for its old ring, empty.
    #[cfg_attr(feature = "disk", doc = "[`Builder::init`] still makes a founder.")]
    pub fn never_found(self) -> Builder {
        Builder { may_found: false, ..self }
    }

    /// For instances that are all started alike, with a ticket that was [made ahead](Ticket::new): one of them
    /// founds its ring, once the nodes at more than half of the ticket's addresses agree that there is none.
    ///
    /// With no [address](Builder::listen) given, the node listens on the first of the ticket's that is free.
    pub fn found_if_new(self) -> Builder {
        Builder { founds_if_new: true, ..self }
    }

    /// Stays available: this peer restarts a range that has been blocked for so long, from the best copy left.
    /// That can lose acknowledged writes, and in a split both sides can hold one lock. It stands in for
    /// [`Settings::forget_after`], so give it to all peers alike.
    pub fn forget_after(self, delay: Duration) -> Builder {
        Builder { forget_after: Some(delay), ..self }
    }

    /// The settings of the ring, if this node founds one.
    pub fn settings(self, settings: Settings) -> Builder {
        Builder { settings, ..self }
    }

    /// Keeps the node's identity and data in `folder`. Without one, all is in memory.
    #[cfg(feature = "disk")]
    pub fn data(self, folder: impl Into<PathBuf>) -> Builder {
        Builder { folder: Some(folder.into()), ..self }
    }

    /// The bytes of memory that cache the data folder. The default is 32 MiB.
    #[cfg(feature = "disk")]
    pub fn cache(self, bytes: u64) -> Builder {
        Builder { cache: bytes, ..self }
    }

    /// Adds an address to listen on, such as `/ip4/0.0.0.0/tcp/4000` or
    /// `/ip4/0.0.0.0/udp/4000/quic-v1`.
    ///
    /// With none, a node listens where it did last time, or else on a free TCP port: on loopback,
    /// unless its ticket points to other hosts.
    pub fn listen(mut self, address: Multiaddr) -> Builder {
        self.listen.push(address);
        self
    }

    /// Adds an address for others to dial, in place of those that the node listens on.
    pub fn announce(mut self, address: Multiaddr) -> Builder {
        self.announce.push(address);
        self
    }

    /// The name that output shows for this peer.
    pub fn name(self, name: impl Into<String>) -> Builder {
        Builder { name: Some(name.into()), ..self }
    }

    /// The peer's failure domain. A range's replicas are put in distinct zones.
    pub fn zone(self, zone: impl Into<String>) -> Builder {
        Builder { zone: Some(zone.into()), ..self }
    }

    /// The peer's share of the data, relative to others. The default is 1.
    pub fn weight(self, weight: f64) -> Builder {
        Builder { weight: Some(weight), ..self }
    }

    /// Takes over the positions of the peer with this name or id, which then leaves if it is alive.
    ///
    /// On a folder that is [out of date](crate::Error::Outdated), name its own peer: the node starts as a
    /// new one, and keeps the records as old copies.
    pub fn replace(self, peer: impl Into<String>) -> Builder {
        Builder { replace: Some(peer.into()), ..self }
    }

    /// For tests and lessons: a new peer sits at these ids, where it would otherwise choose its own. No
    /// other peer may sit at any of them.
    pub fn positions(self, positions: impl IntoIterator<Item = Id>) -> Builder {
        Builder { positions: positions.into_iter().sorted().dedup().collect(), ..self }
    }

    /// For testnets: a new peer waits for [`Node::found_together`], where it would otherwise join.
    pub fn await_founders(self) -> Builder {
        Builder { awaits_founders: true, ..self }
    }

    /// Has `tracing` decide which of this node's requests are traced, and take its [spans](crate::spans).
    pub fn tracing(self, tracing: Arc<dyn Tracing>) -> Builder {
        Builder { tracing: Some(tracing), ..self }
    }

    /// Refuses puts with [`Full`](crate::Error::Full) once this peer stores `bytes` of keys and values.
    pub fn capacity(self, bytes: u64) -> Builder {
        Builder { capacity: bytes, ..self }
    }

    /// The most links that this node keeps to other peers: 512 by default, and at least 8. It reaches
    /// the rest through those, which takes more hops. Links from clients do not count.
    pub fn max_links(self, links: usize) -> Builder {
        Builder { max_links: links, ..self }
    }

    /// For tests: has the node's own TCP connections and its disk be this slow from the start.
    pub fn slow(self, slowness: Slowness) -> Builder {
        Builder { slowness, ..self }
    }

    /// For tests: lets anyone with the ticket [cut this peer off](Node::cut_off) from others,
    /// or [slow it down](Node::slow_down).
    pub fn obey_faults(self) -> Builder {
        Builder { obeys_faults: true, ..self }
    }

    /// How long to wait for the ring before giving up. The default is two minutes.
    pub fn join_timeout(self, timeout: Duration) -> Builder {
        Builder { join_timeout: timeout, ..self }
    }
}
