//! The connections that a node wants, and how a swarm is asked for each.

use libp2p::{
    Multiaddr, PeerId,
    swarm::dial_opts::{DialOpts, PeerCondition},
};

use super::ports::is_quic;
use crate::{
    Member,
    nat::{
        addresses::{Relay, is_no_relay},
        circuits::CircuitId,
    },
};

#[derive(Clone, Debug)]
pub(crate) enum Dial {
    /// For the core.
    Member(Member),
    /// The same through the member's relays.
    Hidden(Member),
    /// A circuit that another node has opened, and that is yet to be taken.
    Answer(CircuitId),
    /// For a circuit.
    Relay(Relay),
    /// To replace a circuit, where one end can dial the other after all.
    Upgrade(Member),
    /// The same where neither can, so both do. The one that `leads` counts as the dialler.
    Punch { member: Member, holes: Vec<Multiaddr>, leads: bool },
    /// To find out whether the member can be dialled at one of these addresses. It gives no link.
    Back(Member, Vec<Multiaddr>),
    /// An address from the ticket.
    Seed(Multiaddr),
}

impl Dial {
    /// What to ask of the swarm. The first of them to succeed counts.
    pub fn options(&self) -> Vec<DialOpts> {
        let to = |id: PeerId, addresses| {
            DialOpts::peer_id(id).condition(PeerCondition::Always).addresses(addresses)
        };
        // From TCP's listening port, two peers that dial each other at once would collide. QUIC keeps its own.
        let by_transport = |id, addresses: Vec<&Multiaddr>| {
            let (quic, tcp): (Vec<_>, Vec<_>) = addresses.into_iter().cloned().partition(is_quic);
            let quic = (!quic.is_empty()).then(|| to(id, quic).build());
            let tcp = (!tcp.is_empty()).then(|| to(id, tcp).allocate_new_port().build());
            quic.into_iter().chain(tcp).collect()
        };
        match self {
            // An application's swarm may have relays of its own.
            Dial::Member(member) => by_transport(
                member.id,
                member.addresses.iter().filter(|at| !is_no_relay(at)).collect(),
            ),
            Dial::Upgrade(member) => by_transport(member.id, member.direct_addresses().collect()),
            Dial::Relay(relay) => by_transport(relay.id, relay.addresses.iter().collect()),
            Dial::Punch { member, holes, leads: true } => {
                vec![to(member.id, holes.clone()).build()]
            }
            Dial::Punch { member, holes, leads: false } => {
                vec![to(member.id, holes.clone()).override_role().build()]
            }
            // From a port that the member has sent to, it would pass any NAT.
            Dial::Back(member, addresses) => {
                vec![to(member.id, addresses.clone()).allocate_new_port().build()]
            }
            Dial::Seed(address) => {
                let options = DialOpts::unknown_peer_id().address(address.clone());
                vec![if is_quic(address) { options } else { options.allocate_new_port() }.build()]
            }
            Dial::Hidden(_) | Dial::Answer(_) => Vec::new(),
        }
    }
}
