//! The formats that are the node's and not the core's: tickets, greetings, frames, and its own rows.
//!
//! They follow the rules of [`chordial_core::wire`]. No field here ever changes or moves, an enum
//! gains variants only at its end, and a new field is an extension.

use std::time::Duration;

use bytes::Bytes;
use chordial_core::{Denial, Lives, Message, Peer, Stamp, wire::Versions};
use libp2p::{Multiaddr, PeerId, StreamProtocol};
use serde::{Deserialize, Serialize};

/// It changes only if admission itself does. Versions are agreed on within that.
pub(crate) const PROTOCOL: StreamProtocol = StreamProtocol::new("/chordial/2");

#[derive(Serialize, Deserialize)]
pub(crate) struct Ticket {
    pub ring: [u8; 8],
    pub secret: [u8; 32],
    pub settings: Settings,
    pub addresses: Vec<Multiaddr>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Settings {
    pub replicas: usize,
    pub positions: usize,
    pub successors: usize,
    pub is_textbook: bool,
    pub repair_delay: Duration,
    pub forget_after: Option<Duration>,
}

/// How to reach a peer. It is also the row that is numbered by that peer's incarnation.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Contact {
    pub id: PeerId,
    pub name: String,
    pub zone: Option<String>,
    pub addresses: Vec<Multiaddr>,
    pub peer: Peer,
    pub starts: u32,
    pub changes: u32,
}

/// The number of the row that holds the [`Identity`].
pub(crate) const IDENTITY_ROW: u64 = 0;
/// The extension of that row which holds the extensions of its ticket.
pub(crate) const TICKET_EXTENSIONS: u32 = 1;

#[derive(Serialize, Deserialize)]
pub(crate) struct Identity {
    pub seed: [u8; 32],
    pub incarnation: u64,
    pub name: Option<String>,
    pub zone: Option<String>,
    pub ticket: Ticket,
    pub listen: Vec<Multiaddr>,
    pub starts: u32,
}

/// Who is at one end of a link.
#[derive(Serialize, Deserialize)]
pub(crate) struct Greeting {
    pub versions: Versions,
    pub contact: Contact,
    /// `None` without a data folder.
    pub lives: Option<Lives>,
    /// The receiver's address as the sender sees it. `None` through a relay.
    pub seen: Option<Multiaddr>,
    /// The digest of its copy of the charter.
    pub charter: u64,
    /// Whether it is yet to join for the first time.
    pub is_newcomer: bool,
}

impl Greeting {
    /// A client's number follows from its id, so that it cannot speak in a member's name.
    pub fn is_a_clients(&self) -> bool {
        let Contact { id, addresses, peer, .. } = &self.contact;
        addresses.is_empty()
            && self.lives.is_none()
            && peer.incarnation() == crate::member::client_number(*id)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Frame {
    Message(Message),
    /// How to reach a peer that the next message mentions, or the sender itself.
    Contact(Box<Contact>),
    /// "Try to dial me at these addresses."
    DialMe(Vec<Multiaddr>),
    /// "This one has worked."
    Dialled(Multiaddr),
    /// The sender will put no further message on this link. The receiver is to say the same.
    Retire,
    /// The sender has seen the receiver's data folder at this stamp, which the folder lacks.
    TurnedAway(Stamp),
    /// The next bytes of the frames in this [lane](chordial_core::Lane).
    Piece(u8, Bytes),
    /// To be answered with [`Frame::Reached`] once all before it has been taken in.
    Mark,
    Reached,
    /// For the receiver to pass on.
    Relay(Box<Segment>),
    /// What the sender was given to pass on.
    Relayed(Box<Segment>),
    /// On a circuit: "I am about to dial you from these addresses. Do the same."
    Punch(Vec<Multiaddr>),
    /// The sender is about to exit, so the circuits through it are to be retired.
    Closing,
    /// The sender no longer admits the receiver.
    Denied(Denial),
}

/// A part of a [circuit](crate::nat::circuits).
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Segment {
    /// On its way to the relay its receiver, and from there its sender.
    pub other: Peer,
    pub circuit: u64,
    /// From the relay: whether both of its links are on loopback.
    pub is_local: bool,
    pub content: Content,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Content {
    /// The stream's bytes, with a number that counts from 0. None mean its end.
    Bytes(u64, Bytes),
    /// There is no way onward, or no such circuit.
    Broken,
}

#[cfg(test)]
mod tests {
    use chordial_core::{
        Zone,
        wire::{decode, encode},
    };
    use data_encoding::HEXLOWER;

    use super::*;

    #[test]
    fn greetings_and_frames_keep_their_bytes() {
        let contact = || Contact {
            id: PeerId::from_bytes(&[0, 1, 9]).unwrap(),
            name: "a".into(),
            zone: Some("z".into()),
            addresses: vec!["/ip4/1.2.3.4/tcp/5".parse().unwrap()],
            peer: Peer::new(6, Zone::NONE),
            starts: 7,
            changes: 8,
        };
        let contact_bytes = "03000109016101017a0108040102030406000506000708";
        let versions = Versions { oldest: 2, latest: 3 };
        let greeting = Greeting {
            versions,
            contact: contact(),
            lives: Some(Lives::default()),
            seen: None,
            charter: 4,
            is_newcomer: true,
        };
        assert_eq!(
            HEXLOWER.encode(&encode(&greeting)),
            format!("0203{contact_bytes}01000000000401")
        );

        let ping = [0, 0, 1, 2, 0, 0, 3, 0, 0, 0];
        let address = || contact().addresses.remove(0);
        let segment = |content| {
            Box::new(Segment {
                other: Peer::new(6, Zone::NONE),
                circuit: 1,
                is_local: true,
                content,
            })
        };
        let frames = [
            (Frame::Message(decode(&ping).unwrap()), "0000000102000003000000"),
            (Frame::Contact(Box::new(contact())), &format!("01{contact_bytes}")),
            (Frame::DialMe(vec![address()]), "0201080401020304060005"),
            (Frame::Dialled(address()), "03080401020304060005"),
            (Frame::Retire, "04"),
            (Frame::TurnedAway(decode(&[1, 2, 3]).unwrap()), "05010203"),
            (Frame::Piece(2, "a".into()), "06020161"),
            (Frame::Mark, "07"),
            (Frame::Reached, "08"),
            (Frame::Relay(segment(Content::Bytes(2, "a".into()))), "090600010100020161"),
            (Frame::Relayed(segment(Content::Broken)), "0a0600010101"),
            (Frame::Punch(Vec::new()), "0b00"),
            (Frame::Closing, "0c"),
            (Frame::Denied(Denial::Revoked), "0d02"),
        ];
        for (frame, bytes) in frames {
            assert_eq!(HEXLOWER.encode(&encode(&frame)), bytes);
        }
    }
}
