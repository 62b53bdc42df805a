//! What makes a node the same node after a restart.

use chordial_core::{
    Peer, Zone,
    wire::{Extension, decode, decode_extended, encode, encode_into},
};
use libp2p::{Multiaddr, PeerId, identity::Keypair};

use super::ticket::Ticket;
use crate::{
    Error, Result,
    member::{Contact, Serial, default_name},
    wire::{self, IDENTITY_ROW, TICKET_EXTENSIONS},
};

/// It is stored with the data, in the same batches, so neither can outlive the other.
#[derive(Clone)]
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

    pub fn to_row(&self) -> Vec<u8> {
        let Identity { seed, incarnation, name, zone, ticket, listen, starts } = self.clone();
        let (ticket, extensions) = ticket.to_wire();
        let mut row =
            encode(&wire::Identity { seed, incarnation, name, zone, ticket, listen, starts });
        if !extensions.is_empty() {
            encode_into(
                &Extension { tag: TICKET_EXTENSIONS, bytes: encode(&extensions) },
                &mut row,
            );
        }
        row
    }

    pub fn from_row(row: &[u8]) -> Result<Identity> {
        let (identity, extensions) = decode_extended(row).map_err(Error::damaged)?;
        let wire::Identity { seed, incarnation, name, zone, ticket, listen, starts } = identity;
        let of_ticket = extensions.iter().find(|extension| extension.tag == TICKET_EXTENSIONS);
        let of_ticket = of_ticket.map_or(Ok(Vec::new()), |found| decode(&found.bytes));
        let ticket = Ticket::from_wire(ticket, of_ticket.map_err(Error::damaged)?);
        Ok(Identity { seed, incarnation, name, zone, ticket, listen, starts })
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
            serial: Serial { starts: self.starts, changes: 0 },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_keeps_what_a_later_release_put_in_its_ticket() {
        let plain = Ticket::new(Default::default(), Vec::new()).unwrap();
        let ticket =
            Ticket::from_wire(plain.to_wire().0, vec![Extension { tag: 9, bytes: vec![1] }]);
        let row = Identity::new(ticket.clone(), None).to_row();
        assert_eq!(Identity::from_row(&row).unwrap().ticket, ticket);
    }
}
