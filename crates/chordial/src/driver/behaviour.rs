//! Chordial's place in a swarm: it dials, and learns where the swarm listens.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::Arc,
    task::{Context, Poll},
};

use itertools::Itertools;
use libp2p::{
    Multiaddr, PeerId,
    core::{Endpoint, transport::PortUse},
    multiaddr::Protocol,
    swarm::{
        ConnectionDenied, ConnectionId, DialError, FromSwarm, NetworkBehaviour, ToSwarm,
        dial_opts::{DialOpts, PeerCondition},
    },
};

use super::{
    connection::Handler,
    lock::{Driver, EndOnDrop},
};
use crate::{
    Member,
    member::is_loopback,
    transport::{
        links::Dial,
        ports::{is_closed_loopback_port, is_quic},
    },
};

/// Chordial as a [`NetworkBehaviour`], for a swarm of your own. [`Builder::attach`] makes one.
///
/// It has no events: the [`Node`] does everything. It keeps only its own links alive, and a peer
/// without the ticket is refused by this protocol alone. Dropping it ends the node abruptly.
///
/// [`Builder::attach`]: crate::Builder::attach
/// [`Node`]: crate::Node
pub struct Behaviour {
    pub(super) driver: Arc<Driver>,
    _ends_the_node: EndOnDrop,
    dials: HashMap<ConnectionId, Dial>,
    listening: Vec<Multiaddr>,
    /// Those at which other protocols of the swarm have seen us reached.
    confirmed: Vec<Multiaddr>,
    /// If there are any, they stand in for those that we listen on.
    announced: Vec<Multiaddr>,
}

impl Behaviour {
    pub(crate) fn new(driver: Arc<Driver>, announced: Vec<Multiaddr>) -> Behaviour {
        Behaviour {
            _ends_the_node: EndOnDrop(driver.clone()),
            driver,
            dials: HashMap::new(),
            listening: Vec::new(),
            confirmed: Vec::new(),
            announced,
        }
    }

    fn publish_addresses(&self) {
        let own = if self.announced.is_empty() { &self.listening } else { &self.announced };
        let addresses = own.iter().chain(&self.confirmed).unique().cloned().collect();
        self.driver.with(|state, now| state.set_addresses(now, addresses));
    }
}

/// Whether a failed dial proves that the process of `member` is over. Only one on this host can: a
/// refusal from across a network may be a firewall's.
fn has_ended(member: &Member, error: &DialError) -> bool {
    match error {
        DialError::WrongPeerId { .. } => member.addresses.iter().all(is_loopback),
        _ => member.addresses.iter().all(is_closed_loopback_port),
    }
}

/// Nobody can dial one without naming an interface of their own, which a `Multiaddr` cannot.
fn is_link_local(address: &Multiaddr) -> bool {
    matches!(address.iter().next(), Some(Protocol::Ip6(ip)) if ip.is_unicast_link_local())
}

impl NetworkBehaviour for Behaviour {
    type ConnectionHandler = Handler;
    type ToSwarm = Infallible;

    fn handle_established_inbound_connection(
        &mut self,
        _: ConnectionId,
        remote: PeerId,
        _: &Multiaddr,
        address: &Multiaddr,
    ) -> Result<Handler, ConnectionDenied> {
        Ok(Handler::new(self.driver.clone(), remote, is_loopback(address), None))
    }

    fn handle_established_outbound_connection(
        &mut self,
        connection: ConnectionId,
        remote: PeerId,
        address: &Multiaddr,
        _: Endpoint,
        _: PortUse,
    ) -> Result<Handler, ConnectionDenied> {
        Ok(Handler::new(
            self.driver.clone(),
            remote,
            is_loopback(address),
            self.dials.remove(&connection),
        ))
    }

    fn on_swarm_event(&mut self, event: FromSwarm) {
        match event {
            FromSwarm::DialFailure(failure) => {
                if let Some(dial) = self.dials.remove(&failure.connection_id) {
                    tracing::debug!(?dial, error = %failure.error, "dial failed");
                    let ended = match &dial {
                        Dial::Member(member) if has_ended(member, failure.error) => {
                            Some(member.peer)
                        }
                        _ => None,
                    };
                    self.driver.with(|state, now| {
                        match (failure.error, &dial) {
                            // A swarm takes its own listen addresses out of a dial.
                            (
                                DialError::LocalPeerId { .. } | DialError::NoAddresses,
                                Dial::Seed(address),
                            ) => {
                                state.on_dialled_self(address);
                            }
                            _ => state.on_dial_failed(now, dial, None),
                        }
                        if let Some(peer) = ended {
                            state.on_ended(now, peer);
                        }
                    });
                }
                return;
            }
            FromSwarm::NewListenAddr(new) if !is_link_local(new.addr) => {
                self.listening.push(new.addr.clone());
            }
            FromSwarm::ExpiredListenAddr(old) => {
                self.listening.retain(|address| address != old.addr);
            }
            FromSwarm::ExternalAddrConfirmed(new) if !self.confirmed.contains(new.addr) => {
                self.confirmed.push(new.addr.clone());
            }
            FromSwarm::ExternalAddrExpired(old) => {
                self.confirmed.retain(|address| address != old.addr);
            }
            _ => return,
        }
        self.publish_addresses();
    }

    fn on_connection_handler_event(&mut self, _: PeerId, _: ConnectionId, event: Infallible) {
        match event {}
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<ToSwarm<Infallible, Infallible>> {
        let Some(dial) = self.driver.with(|state, _| state.links.poll_dial(cx.waker())) else {
            return Poll::Pending;
        };
        // From TCP's listening port, two peers that dial each other at once would collide.
        let opts = match &dial {
            Dial::Member(member) | Dial::Back(member) => {
                let opts = DialOpts::peer_id(member.id).condition(PeerCondition::Always);
                let opts = opts.addresses(member.addresses.clone());
                if member.addresses.iter().all(is_quic) { opts } else { opts.allocate_new_port() }
                    .build()
            }
            Dial::Seed(address) => {
                let opts = DialOpts::unknown_peer_id().address(address.clone());
                if is_quic(address) { opts } else { opts.allocate_new_port() }.build()
            }
        };
        self.dials.insert(opts.connection_id(), dial);
        Poll::Ready(ToSwarm::Dial { opts })
    }
}
