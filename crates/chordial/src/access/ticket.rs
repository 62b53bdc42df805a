//! The one string that lets a peer or a client into a ring.

use std::{fmt, str::FromStr};

use chordial_core::{
    charter::Secret,
    wire::{Extension, decode, decode_extended, encode, encode_into},
};
use data_encoding::BASE32_NOPAD_NOCASE;
use libp2p::{Multiaddr, PeerId, identity::ed25519};

use crate::{BadTicket, Routing, Settings, wire};

/// The digit is 2 for a named ticket, which earlier releases must not use.
const PREFIXES: [&str; 2] = ["chordial1", "chordial2"];
const CHECKSUM_BYTES: usize = 4;
const MAX_TEXT: usize = 16 << 10;
/// The extension that holds [`Settings::bits`].
const BITS: u32 = 1;
/// The extension that says that the secret is the private half of a key pair.
const NAMED: u32 = 2;

/// A ring's id, secret and settings, and the addresses of some of its peers.
///
/// A ring's first ticket has all rights, and a [named](crate::Node::issue_ticket) one those that it was given. Keep
/// either as you would a password.
/// `Display` and `FromStr` give and take its text form; `Debug` leaves the secret out.
#[derive(Clone, PartialEq, Eq)]
pub struct Ticket {
    ring: [u8; 8],
    secret: [u8; 32],
    settings: Settings,
    addresses: Vec<Multiaddr>,
    /// The settings that came after the first release. Those of later ones are handed on as they are.
    extensions: Vec<Extension>,
}

impl Ticket {
    /// A ticket for a new ring, whose peers will listen at `addresses`.
    pub fn new(settings: Settings, addresses: Vec<Multiaddr>) -> crate::Result<Ticket> {
        settings.validate()?;
        if addresses.iter().any(|address| crate::member::port(address).is_none_or(|port| port == 0))
        {
            return Err(crate::Error::Usage(
                "each address needs a host and a port, as in /dns/HOST/tcp/4000 or /ip4/IP/udp/4000/quic-v1",
            ));
        }
        Ok(Ticket {
            ring: rand::random(),
            secret: rand::random(),
            settings,
            addresses,
            extensions: Vec::from_iter(
                settings.bits.map(|bits| Extension { tag: BITS, bytes: encode(&bits) }),
            ),
        })
    }

    /// The settings that the ring was founded with.
    pub fn settings(&self) -> Settings {
        self.settings
    }

    /// Where to look for the ring.
    pub fn addresses(&self) -> &[Multiaddr] {
        &self.addresses
    }

    /// The ticket of the same ring with other addresses.
    pub fn with_addresses(&self, addresses: impl IntoIterator<Item = Multiaddr>) -> Ticket {
        Ticket { addresses: addresses.into_iter().collect(), ..self.clone() }
    }

    /// Whether both tickets are for one ring.
    pub fn is_same_ring(&self, other: &Ticket) -> bool {
        (self.ring, self.settings) == (other.ring, other.settings)
    }

    /// Names the ring to `to` without naming it to anyone else.
    pub(crate) fn ring_tag(&self, from: PeerId, to: PeerId) -> blake3::Hash {
        keyed("chordial 1 ring tag", &self.ring, from, to)
    }

    /// Shows `to` that `from` knows `secret`. It is of no use between any other two peers, and the
    /// transport has authenticated both.
    pub(crate) fn proof(&self, secret: Secret, from: PeerId, to: PeerId) -> blake3::Hash {
        // Extensions are left out, so that a ticket which has gained one still opens its ring.
        let wire::Ticket { ring, settings, .. } = self.to_wire().0;
        keyed("chordial 1 admission", &encode(&(ring, secret, settings)), from, to)
    }

    pub(crate) fn is_named(&self) -> bool {
        self.extensions.iter().any(|extension| extension.tag == NAMED)
    }

    pub(crate) fn keypair(&self) -> Option<ed25519::Keypair> {
        self.is_named().then(|| {
            ed25519::SecretKey::try_from_bytes(self.secret).expect("any 32 bytes are one").into()
        })
    }

    /// What the ring's members know of it.
    pub(crate) fn shared_secret(&self) -> Secret {
        Secret(self.keypair().map_or(self.secret, |keypair| keypair.public().to_bytes()))
    }

    /// The ring's first ticket, once its secret is this.
    pub(crate) fn first(&self, Secret(secret): Secret) -> Ticket {
        let extensions =
            self.extensions.iter().filter(|extension| extension.tag != NAMED).cloned().collect();
        Ticket { secret, extensions, ..self.clone() }
    }

    /// A new named ticket, which the ring is yet to hear of.
    pub(crate) fn new_named(&self) -> Ticket {
        let mut ticket = self.first(Secret(rand::random()));
        ticket.extensions.push(Extension { tag: NAMED, bytes: Vec::new() });
        ticket
    }

    pub(super) fn to_wire(&self) -> (wire::Ticket, &[Extension]) {
        let Settings {
            replicas, positions, successors, routing, repair_delay, forget_after, ..
        } = self.settings;
        let is_textbook = routing == Routing::Textbook;
        let settings = wire::Settings {
            replicas,
            positions,
            successors,
            is_textbook,
            repair_delay,
            forget_after,
        };
        let addresses = self.addresses.clone();
        (
            wire::Ticket { ring: self.ring, secret: self.secret, settings, addresses },
            &self.extensions,
        )
    }

    pub(super) fn from_wire(ticket: wire::Ticket, extensions: Vec<Extension>) -> Ticket {
        let wire::Ticket { ring, secret, settings, addresses } = ticket;
        let wire::Settings {
            replicas,
            positions,
            successors,
            is_textbook,
            repair_delay,
            forget_after,
        } = settings;
        let base = if is_textbook { Settings::textbook() } else { Settings::default() };
        let bits = extensions.iter().find(|extension| extension.tag == BITS);
        let bits = bits.and_then(|extension| decode(&extension.bytes).ok());
        let settings =
            Settings { replicas, positions, successors, repair_delay, forget_after, bits, ..base };
        Ticket { ring, secret, settings, addresses, extensions }
    }
}

fn keyed(context: &str, material: &[u8], from: PeerId, to: PeerId) -> blake3::Hash {
    blake3::keyed_hash(
        &blake3::derive_key(context, material),
        &[from.to_bytes(), to.to_bytes()].concat(),
    )
}

fn checksum(body: &[u8]) -> [u8; CHECKSUM_BYTES] {
    *blake3::hash(body).as_bytes().first_chunk().expect("a hash is longer")
}

impl fmt::Display for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (ticket, extensions) = self.to_wire();
        let mut bytes = encode(&ticket);
        for extension in extensions {
            encode_into(extension, &mut bytes);
        }
        bytes.extend(checksum(&bytes));
        let prefix = PREFIXES[usize::from(self.is_named())];
        write!(f, "{prefix}{}", BASE32_NOPAD_NOCASE.encode(&bytes).to_ascii_lowercase())
    }
}

impl fmt::Debug for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ticket").field("addresses", &self.addresses).finish_non_exhaustive()
    }
}

/// Takes a ticket as it comes out of a mail or an editor: wrapped, padded, quoted, with a BOM.
impl FromStr for Ticket {
    type Err = BadTicket;

    fn from_str(text: &str) -> Result<Ticket, BadTicket> {
        let is_noise = |c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '"' | '\'');
        let text: String = text.chars().filter(|&c| !is_noise(c)).take(MAX_TEXT).collect();
        let Some(digits) = PREFIXES.iter().find_map(|prefix| text.strip_prefix(prefix)) else {
            let is_later = |rest: &str| {
                rest.starts_with(|digit| matches!(digit, '3'..='9')) && rest.len() > 64
            };
            let is_later = text.strip_prefix("chordial").is_some_and(is_later);
            return Err(if is_later { BadTicket::Later } else { BadTicket::NotATicket });
        };
        let bytes =
            BASE32_NOPAD_NOCASE.decode(digits.as_bytes()).map_err(|_| BadTicket::Damaged)?;
        let (body, _) = bytes
            .split_last_chunk()
            .filter(|(body, sum)| checksum(body) == **sum)
            .ok_or(BadTicket::Damaged)?;
        decode_extended(body)
            .ok()
            .map(|(ticket, extensions)| Ticket::from_wire(ticket, extensions))
            .filter(|ticket| ticket.settings.validate().is_ok())
            .ok_or(BadTicket::Damaged)
    }
}

#[cfg(test)]
mod tests {
    use libp2p::identity::Keypair;

    use super::*;

    fn ticket() -> Ticket {
        Ticket::new(Settings::default(), vec!["/ip4/127.0.0.1/tcp/4000".parse().unwrap()]).unwrap()
    }

    #[test]
    fn a_ticket_survives_being_pasted() {
        let (ticket, text) = (ticket(), |ticket: &Ticket| ticket.to_string());
        let head = &text(&ticket)[..40];
        let tail = &text(&ticket)[40..];
        assert_eq!(format!("\u{feff}\r\n  \"{head}\r\n{tail}\" \r\n\r\n").parse(), Ok(ticket));
    }

    #[test]
    fn a_ticket_cut_anywhere_is_refused() {
        let text = ticket().to_string();
        assert!(
            (PREFIXES[0].len()..text.len())
                .all(|end| text[..end].parse::<Ticket>() == Err(BadTicket::Damaged))
        );
        assert_eq!("hello".parse::<Ticket>(), Err(BadTicket::NotATicket));
    }

    #[test]
    fn a_ticket_with_a_later_releases_field_opens_the_same_ring_and_keeps_the_field() {
        let plain = ticket();
        let extensions = vec![Extension { tag: 9, bytes: b"a new setting".into() }];
        let text = Ticket { extensions, ..plain.clone() }.to_string();
        let later: Ticket = text.parse().unwrap();
        let (from, to) = (PeerId::random(), PeerId::random());
        assert!(
            later.is_same_ring(&plain)
                && later.proof(later.shared_secret(), from, to)
                    == plain.proof(plain.shared_secret(), from, to)
        );
        assert_eq!(later.to_string(), text);
        assert_eq!(text.replacen('1', "3", 1).parse::<Ticket>(), Err(BadTicket::Later));
    }

    /// Tickets that people hold must keep working, and so must admission between releases.
    #[test]
    fn a_golden_ticket_keeps_its_meaning_and_its_proofs() {
        let text = "chordial1ao4eok5wws5ljrsyqd4zgkpcfveyme327jkn7wo6muttgkhrjagytfy7syfna\
                    xaqamaqmaj4aaaqd7aamxgr2aioguewcltfpbqw24dmmuda7icpfuhsq";
        let ticket: Ticket = text.parse().unwrap();
        let forget_after = Some(std::time::Duration::from_millis(1500));
        assert_eq!(ticket.settings(), Settings { forget_after, ..Settings::textbook() });
        assert_eq!(ticket.addresses()[0].to_string(), "/dns/a.example/tcp/4000");
        assert_eq!(ticket.to_string(), text);

        let id = |seed| Keypair::ed25519_from_bytes([seed; 32]).unwrap().public().to_peer_id();
        assert_eq!(
            ticket.ring_tag(id(1), id(2)).to_string(),
            "ea418878ea4e24fbc27461604c09c43f5e602ad3d716a852ef855e6ebc533b4e"
        );
        assert_eq!(
            ticket.proof(ticket.shared_secret(), id(1), id(2)).to_string(),
            "b5a01586bae82ce515a9ea6401a4307048c1ba5245e499ae101b1428ae91381e"
        );
    }

    #[test]
    fn debug_output_has_no_secret() {
        let ticket = ticket();
        assert!(!format!("{ticket:?}").contains(&format!("{:?}", ticket.secret)));
    }
}
