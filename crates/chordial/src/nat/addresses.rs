//! How a contact says that its peer is hidden, and where its relays are.
//!
//! Each relay appears as `ADDRESS/p2p/ID/p2p-circuit`. A hidden peer with none has a bare `/p2p-circuit`.

use itertools::Itertools;
use libp2p::{Multiaddr, PeerId, multiaddr::Protocol};

/// A relay with many interfaces must not crowd out the other.
const ADDRESSES_OF_A_RELAY: usize = 4;

/// Where to find a relay.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Relay {
    pub id: PeerId,
    pub addresses: Vec<Multiaddr>,
}

pub(crate) fn no_relay() -> Multiaddr {
    Protocol::P2pCircuit.into()
}

pub(crate) fn is_no_relay(address: &Multiaddr) -> bool {
    address.iter().next() == Some(Protocol::P2pCircuit)
}

pub(crate) fn is_circuit(address: &Multiaddr) -> bool {
    address.iter().any(|part| part == Protocol::P2pCircuit)
}

/// The addresses that lead through the relay with this `id`, which is `at` those.
pub(crate) fn through(id: PeerId, at: &[Multiaddr]) -> impl Iterator<Item = Multiaddr> {
    let circuit = move |address: &Multiaddr| {
        Some(address.clone().with_p2p(id).ok()?.with(Protocol::P2pCircuit))
    };
    at.iter().filter_map(circuit).take(ADDRESSES_OF_A_RELAY)
}

/// The relays that `addresses` name, in order.
pub(crate) fn relays(addresses: &[Multiaddr]) -> Vec<Relay> {
    let parts = addresses.iter().cloned().filter_map(|mut address| {
        match (address.pop()?, address.pop()?) {
            (Protocol::P2pCircuit, Protocol::P2p(id)) => Some((id, address)),
            _ => None,
        }
    });
    let by_relay = parts.chunk_by(|&(id, _)| id);
    by_relay
        .into_iter()
        .map(|(id, parts)| Relay { id, addresses: parts.map(|(_, address)| address).collect() })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn relays_come_out_as_they_went_in() {
        let relay = |hosts: &[&str]| Relay {
            id: PeerId::random(),
            addresses: hosts.iter().map(|host| format!("{host}/tcp/1").parse().unwrap()).collect(),
        };
        let given = [relay(&["/ip4/192.0.2.1", "/dns/a.example"]), relay(&["/ip4/192.0.2.2"])];
        let circuits = given.iter().flat_map(|relay| through(relay.id, &relay.addresses));
        let own = ["/ip4/10.0.0.2/tcp/1".parse().unwrap(), no_relay()];
        assert_eq!(relays(&own.into_iter().chain(circuits).collect_vec()), given);
    }
}
