//! Peers as people and transports know them.

use std::{fmt, sync::Arc};

use chordial_core::charter::NodeId;
use libp2p::{Multiaddr, PeerId, multiaddr::Protocol};
use serde::{Serialize, Serializer};

use crate::{
    Text,
    nat::addresses::{is_circuit, is_no_relay, no_relay},
    wire,
};

/// A peer of a ring. It displays as its name, and serializes as its id.
#[derive(Clone, PartialEq, Eq)]
pub struct Member(pub(crate) Arc<Contact>);

/// What there is to know about a [`Member`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Contact {
    /// Its libp2p identity.
    pub id: PeerId,
    /// The name that it was given, or else the end of its id.
    pub name: String,
    /// Its zone, if it has one.
    pub zone: Option<String>,
    /// Where it can be dialled. Those that end in `/p2p-circuit` lead through a relay. A client has none.
    pub addresses: Vec<Multiaddr>,
    pub(crate) peer: chordial_core::Peer,
    pub(crate) serial: Serial,
}

/// Gives the member that a peer of the core is.
pub(crate) type Names<'a> = &'a dyn Fn(chordial_core::Peer) -> Member;

/// Orders the contacts of one peer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Serial {
    /// How often it has started.
    pub starts: u32,
    /// How often its addresses have changed since.
    pub changes: u32,
}

impl From<wire::Contact> for Contact {
    fn from(contact: wire::Contact) -> Contact {
        let wire::Contact { id, name, zone, addresses, peer, starts, changes } = contact;
        Contact { id, name, zone, addresses, peer, serial: Serial { starts, changes } }
    }
}

pub(crate) const MAX_NAME: usize = 64;
const MAX_ADDRESS_BYTES: usize = 4096;

impl Contact {
    /// For a peer that nobody has introduced, named after its incarnation.
    pub(crate) fn stand_in(peer: chordial_core::Peer) -> Contact {
        let digest = [&[0, 8][..], &peer.incarnation().to_be_bytes()].concat();
        Contact {
            id: PeerId::from_bytes(&digest).expect("an identity multihash"),
            name: format!("{:016x}", peer.incarnation()),
            zone: None,
            addresses: Vec::new(),
            peer,
            serial: Serial::default(),
        }
    }

    /// Whether nobody has introduced it.
    pub(crate) fn is_stand_in(&self) -> bool {
        self.id == Contact::stand_in(self.peer).id
    }

    pub(crate) fn to_wire(&self) -> wire::Contact {
        let Contact { id, name, zone, addresses, peer, serial } = self.clone();
        wire::Contact {
            id,
            name,
            zone,
            addresses,
            peer,
            starts: serial.starts,
            changes: serial.changes,
        }
    }

    /// The frame that tells another peer of it.
    pub(crate) fn introduction(&self) -> wire::Frame {
        wire::Frame::Contact(Box::new(self.to_wire()))
    }

    /// Whether it is a member, and not a client.
    pub(crate) fn is_peer(&self) -> bool {
        !self.addresses.is_empty()
    }

    /// Whether some peers cannot dial it, because of a NAT or a firewall.
    pub fn is_hidden(&self) -> bool {
        self.addresses.iter().any(is_circuit)
    }

    /// The addresses that lead through no relay.
    pub fn direct_addresses(&self) -> impl Iterator<Item = &Multiaddr> {
        self.addresses.iter().filter(|address| !is_circuit(address))
    }

    pub(crate) fn usable_addresses(&self) -> usize {
        self.addresses.iter().filter(|address| !is_no_relay(address)).count()
    }

    /// Whether it is fit to keep.
    pub(crate) fn is_plausible(&self) -> bool {
        self.peer.incarnation() != wire::IDENTITY_ROW
            && self.zone.iter().chain([&self.name]).all(|text| text.len() <= MAX_NAME)
            && self.addresses.iter().map(|address| 8 + address.len()).sum::<usize>()
                <= MAX_ADDRESS_BYTES
    }

    /// Whether `newer` is what runs in its place: it has the same addresses, and the same name or
    /// also none. One address in common says nothing: many hosts have that of a container bridge.
    pub(crate) fn is_succeeded_by(&self, newer: &Contact) -> bool {
        let is_unnamed = |contact: &Contact| contact.name == default_name(contact.id);
        self.peer != newer.peer
            && self.is_peer()
            // Behind two NATs, two hosts may well have one address.
            && !self.is_hidden()
            && self.addresses.len() == newer.addresses.len()
            && self.addresses.iter().all(|address| newer.addresses.contains(address))
            && (self.name == newer.name || is_unnamed(self) && is_unnamed(newer))
    }

    /// Whether this contact would send others to the wrong place, and win over the `actual` one.
    /// It is then from another copy of the peer's data folder.
    pub(crate) fn eclipses(&self, actual: &Contact) -> bool {
        self.serial >= actual.serial
            && self
                .addresses
                .iter()
                .any(|address| !is_no_relay(address) && !actual.addresses.contains(address))
    }

    /// A loopback address means something else on any other host.
    pub(crate) fn heard_over(mut self, loopback: bool) -> Contact {
        let is_peer = self.is_peer();
        let was_hidden = self.is_hidden();
        self.addresses.retain(|address| loopback || !is_loopback(address));
        if is_peer && !self.is_peer() || was_hidden && !self.is_hidden() {
            self.addresses.push(no_relay());
        }
        self
    }
}

pub(crate) fn node_id(id: PeerId) -> NodeId {
    NodeId(blake3::hash(&id.to_bytes()).into())
}

/// The incarnation of a client.
pub(crate) fn client_number(id: PeerId) -> u64 {
    u64::from_le_bytes(*node_id(id).0.first_chunk().expect("a hash is longer"))
}

pub(crate) fn default_name(id: PeerId) -> String {
    let text = id.to_string();
    text[text.len() - 6..].to_owned()
}

/// The port of an address on TCP or QUIC.
pub(crate) fn port(address: &Multiaddr) -> Option<u16> {
    match address.iter().skip(1).collect::<Vec<_>>()[..] {
        [Protocol::Tcp(port), ..] | [Protocol::Udp(port), Protocol::QuicV1, ..] => Some(port),
        _ => None,
    }
}

pub(crate) fn is_loopback(address: &Multiaddr) -> bool {
    match address.iter().next() {
        Some(Protocol::Ip4(ip)) => ip.is_loopback(),
        Some(Protocol::Ip6(ip)) => ip.is_loopback(),
        Some(Protocol::Dns(name) | Protocol::Dns4(name) | Protocol::Dns6(name)) => {
            name == "localhost"
        }
        _ => false,
    }
}

impl std::ops::Deref for Member {
    type Target = Contact;

    fn deref(&self) -> &Contact {
        &self.0
    }
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&Text(self.name.as_bytes()).to_string())
    }
}

impl fmt::Debug for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Member {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.id)
    }
}

#[cfg(test)]
mod tests {
    use chordial_core::{Peer, Zone};

    use super::*;

    fn contact(incarnation: u64, name: Option<&str>, hosts: &[&str]) -> Contact {
        let id = PeerId::random();
        let address = |host| format!("/ip4/{host}/tcp/4000").parse().unwrap();
        Contact {
            id,
            name: name.map_or_else(|| default_name(id), Into::into),
            zone: None,
            addresses: hosts.iter().map(address).collect(),
            peer: Peer::new(incarnation, Zone::NONE),
            serial: Serial::default(),
        }
    }

    #[test]
    fn a_successor_has_the_name_and_every_address() {
        let (here, there, bridge) = ("192.0.2.1", "192.0.2.2", "172.17.0.1");
        for name in [Some("b"), None] {
            let old = contact(1, name, &[here, bridge]);
            assert!(old.is_succeeded_by(&contact(2, name, &[bridge, here])));
            assert!(!old.is_succeeded_by(&contact(2, name, &[there, bridge])));
            assert!(!old.is_succeeded_by(&contact(2, Some("c"), &[here, bridge])));
        }
    }
}
