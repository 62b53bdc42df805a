//! The machines of a simulated ring.

use std::{sync::Arc, time::Duration};

use chordial_core::{DEFAULT_MAX_LINKS, Lives, Peer, Positions, Zone};

use crate::Release;

/// Names a machine of a [`World`](crate::World).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Host(pub usize);

impl From<Peer> for Host {
    fn from(peer: Peer) -> Host {
        Host(peer.incarnation() as usize)
    }
}

/// What kind of machine a host is.
#[derive(Clone, Debug)]
pub struct HostSpec {
    /// The mean time of a disk write, and four times that of a read; with none, the host has only memory.
    pub disk: Option<Duration>,
    /// The bytes of its disk's records that it keeps in memory.
    pub cache: u64,
    /// How fast its clock runs.
    pub clock_rate: f64,
    /// Its failure domain.
    pub zone: Zone,
    /// Its weight.
    pub weight: f64,
    /// How it comes by its positions.
    pub positions: Positions,
    /// The most links that it keeps.
    pub max_links: usize,
    /// Whether it takes no connections.
    pub is_client: bool,
}

impl HostSpec {
    /// A host that only makes requests, and that nobody can dial.
    pub fn client() -> HostSpec {
        HostSpec { is_client: true, ..HostSpec::default() }
    }
}

impl Default for HostSpec {
    fn default() -> HostSpec {
        let positions = Positions::Chosen;
        HostSpec {
            disk: None,
            cache: 16 << 20,
            clock_rate: 1.0,
            zone: Zone::NONE,
            weight: 1.0,
            positions,
            max_links: DEFAULT_MAX_LINKS,
            is_client: false,
        }
    }
}

/// What is wrong with a host's hardware for now. It outlasts the process.
#[derive(Clone, Copy, Debug, Default)]
pub struct Handicap {
    /// Added to each write of its disk.
    pub sync_delay: Duration,
    /// Added to each block that its disk reads.
    pub read_delay: Duration,
    /// Its disk finishes nothing before this time.
    pub hung_until: Duration,
    /// Its disk fails every read, which ends the process.
    pub fails_reads: bool,
    /// The time that its processor spends on each message, timer or answer of the disk.
    pub work: Duration,
}

/// How a host's death looks to the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Crash {
    /// The process died: connections break, and new ones are refused.
    Process,
    /// The machine died: nothing answers.
    Machine,
}

/// One run of a host's program.
#[derive(Clone)]
pub(crate) struct Process {
    pub host: Host,
    /// Counts the host's starts.
    pub start: u32,
    /// What it shows to those that it links to.
    pub lives: Option<Arc<Lives>>,
    pub release: Release,
}
