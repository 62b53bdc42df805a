//! The swarm of a node that has no other use for one.

#![expect(unreachable_code, reason = "the derived behaviour passes on events that cannot exist")]

use std::{io, net::SocketAddr, sync::Arc};

use futures::StreamExt;
use libp2p::{
    Multiaddr, Swarm,
    connection_limits::{self, ConnectionLimits},
    core::upgrade::Version,
    identity::Keypair,
    swarm::{self, NetworkBehaviour, SwarmEvent},
};

use super::{behaviour::Behaviour, bootstrap::Status, lock::Driver};
use crate::{
    Error, Result, timings,
    transport::{
        ports::{claim_tcp_port, ip, is_udp_port_free, udp_socket},
        stack::transport,
        strangers::Strangers,
    },
};

const MAX_HANDSHAKES: u32 = 512;
const MAX_INBOUND: u32 = 4096;

#[derive(NetworkBehaviour)]
struct Behaviours {
    limits: connection_limits::Behaviour,
    chordial: Behaviour,
}

pub(crate) struct OwnSwarm(Swarm<Behaviours>);

impl OwnSwarm {
    pub fn new(keypair: Keypair, chordial: Behaviour) -> Result<OwnSwarm> {
        let limits = ConnectionLimits::default()
            .with_max_pending_incoming(Some(MAX_HANDSHAKES))
            .with_max_established_incoming(Some(MAX_INBOUND));
        Ok(OwnSwarm(Swarm::new(
            transport(&keypair, chordial.driver.line.clone())?,
            Behaviours { limits: connection_limits::Behaviour::new(limits), chordial },
            keypair.public().to_peer_id(),
            swarm::Config::with_tokio_executor()
                // A stream is used at once, which saves a round trip.
                .with_substream_upgrade_protocol_override(Version::V1Lazy)
                .with_idle_connection_timeout(timings::UNUSED_CONNECTION),
        )))
    }

    /// Listens on `address`, and returns it with the port that it got.
    pub async fn listen(&mut self, address: &Multiaddr) -> Result<Multiaddr> {
        let failed = |source| Error::Listen { address: address.clone(), source };
        if !is_supported(address) {
            return Err(Error::Usage(
                "a node listens on /ip4/IP/tcp/PORT or /ip4/IP/udp/PORT/quic-v1, or the same with /ip6",
            ));
        }
        let (claimed, claim) = claim_tcp_port(address).map_err(failed)?;
        let listener = self.0.listen_on(claimed.clone()).map_err(|error| {
            failed(match error {
                libp2p::TransportError::Other(error) => error,
                unsupported => io::Error::other(unsupported),
            })
        })?;
        drop(claim);
        let first_address = async {
            loop {
                match self.0.select_next_some().await {
                    SwarmEvent::NewListenAddr { listener_id, address }
                        if listener_id == listener =>
                    {
                        break Ok(address);
                    }
                    SwarmEvent::ListenerError { listener_id, error } if listener_id == listener => {
                        break Err(failed(error));
                    }
                    _ => {}
                }
            }
        };
        // A wildcard reports nothing while no interface has an address of its family.
        let Ok(bound) = tokio::time::timeout(timings::CONNECT, first_address).await else {
            tracing::warn!("no interface has an address for {address} yet");
            return Ok(claimed);
        };
        let bound = bound?;
        if ip(address).is_some_and(|ip| ip.is_unspecified()) {
            let _ = tokio::time::timeout(timings::INTERFACES, self.0.by_ref().count()).await;
        }
        Ok(claimed.iter().take(1).chain(bound.iter().skip(1)).collect())
    }

    /// Runs until the node has ended, and closes the listeners and connections.
    pub async fn run(mut self, driver: Arc<Driver>) {
        tokio::select! {
            () = self.serve(&driver) => {}
            _ = driver.reached(Status::Ended) => {}
        }
        let udp: Vec<SocketAddr> = self.0.listeners().filter_map(udp_socket).collect();
        drop(self);
        // QUIC keeps its socket until its connections have said goodbye, and gives no sign of that.
        let released = async {
            while !udp.iter().copied().all(is_udp_port_free) {
                tokio::time::sleep(timings::PORT_POLL).await;
            }
        };
        let _ = tokio::time::timeout(timings::CONNECT, released).await;
    }

    async fn serve(&mut self, driver: &Driver) {
        let mut strangers = Strangers::default();
        loop {
            tokio::select! {
                biased;
                (remote, connection) = strangers.next_due() => {
                    let admitted = driver.read(|state| state.links.has_identity(remote));
                    if !admitted {
                        self.0.close_connection(connection);
                    }
                }
                event = self.0.select_next_some() => {
                    if let SwarmEvent::ConnectionEstablished {
                        peer_id, connection_id, endpoint, ..
                    } = event && endpoint.is_listener() {
                        strangers.add(peer_id, connection_id);
                    }
                }
            }
        }
    }
}

fn is_supported(address: &Multiaddr) -> bool {
    ip(address).is_some() && crate::member::port(address).is_some()
}
