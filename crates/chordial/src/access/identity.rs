//! What makes a node the same node after a restart.

use chordial_core::{Peer, Zone};
use libp2p::{Multiaddr, PeerId, identity::Keypair};
use serde::{Deserialize, Serialize};

use crate::{
    Error, Result, Ticket,
    member::{Contact, default_name},
};

/// The transport's row that holds the identity. The others are numbered by incarnation.
pub(crate) const IDENTITY_ROW: u64 = 0;

/// It is stored with the data, in the same batches, so neither can outlive the other.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Identity {
    seed: [u8; 32],
    pub incarnation: u64,
    pub name: Option<String>,
    pub zone: Option<String>,
    pub ticket: Ticket,
    /// Where it listened, with the ports that it was given.
    pub listen: Vec<Multiaddr>,
    /// None yet in a folder that was made ready to found a ring.
    pub starts: u32,
}

impl Identity {
    pub fn new(ticket: Ticket, zone: Option<String>) -> Identity {
        let incarnation = rand::random_range(IDENTITY_ROW + 1..=u64::MAX);
        Identity {
            seed: rand::random(),
            incarnation,
            name: None,
            zone,
            ticket,
            listen: Vec::new(),
            starts: 0,
        }
    }

    pub fn keypair(&self) -> Result<Keypair> {
        Keypair::ed25519_from_bytes(self.seed).map_err(Error::damaged)
    }

    /// How others are to know us under `id`, before we have any address.
    pub fn contact(&self, id: PeerId) -> Contact {
        Contact {
            id,
            name: self.name.clone().unwrap_or_else(|| default_name(id)),
            zone: self.zone.clone(),
            addresses: Vec::new(),
            peer: Peer::new(self.incarnation, self.zone.as_deref().map_or(Zone::NONE, Zone::named)),
            serial: (self.starts, 0),
        }
    }
}
