//! The swarm of a node that has no other use for one.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use futures::StreamExt;
use libp2p::{
    Multiaddr, Swarm, Transport,
    connection_limits::{self, ConnectionLimits},
    core::{muxing::StreamMuxerBox, transport::timeout::TransportTimeout, upgrade::Version},
    identity::Keypair,
    noise,
    swarm::{self, NetworkBehaviour, SwarmEvent},
    tcp, yamux,
};

use super::{
    Behaviour,
    names::{Connections, Resolving},
    ports::{claim_tcp_port, ip, is_udp_port_free, udp_socket},
    strangers::Strangers,
};
use crate::{Error, Result, engine::Shared};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a connection lasts with no link on it.
const UNUSED_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_HANDSHAKES: u32 = 512;
const MAX_INBOUND: u32 = 4096;
/// A link needs three, and a stranger is allowed no more than a few.
const MAX_STREAMS: usize = 8;
/// The unread bytes that one QUIC stream may make us keep. The default is ten times as much.
#[cfg(feature = "quic")]
const QUIC_WINDOW: u32 = 1 << 20;
/// A wildcard listener reports its interfaces one by one, with nothing to mark the last.
const INTERFACES_TAKE: Duration = Duration::from_millis(30);

#[derive(NetworkBehaviour)]
struct Behaviours {
    limits: connection_limits::Behaviour,
    chordial: Behaviour,
}

pub(crate) struct OwnSwarm(Swarm<Behaviours>);

impl OwnSwarm {
    pub fn new(keypair: Keypair, chordial: Behaviour) -> Result<OwnSwarm> {
        let transport = Resolving::new(transport(&keypair)?);
        let limits = ConnectionLimits::default()
            .with_max_pending_incoming(Some(MAX_HANDSHAKES))
            .with_max_established_incoming(Some(MAX_INBOUND));
        Ok(OwnSwarm(Swarm::new(
            TransportTimeout::new(transport, CONNECT_TIMEOUT).boxed(),
            Behaviours { limits: connection_limits::Behaviour::new(limits), chordial },
            keypair.public().to_peer_id(),
            swarm::Config::with_tokio_executor().with_idle_connection_timeout(UNUSED_TIMEOUT),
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
        let claimed = claim_tcp_port(address).map_err(failed)?;
        let listener = self.0.listen_on(claimed.clone()).map_err(|error| {
            failed(match error {
                libp2p::TransportError::Other(error) => error,
                unsupported => io::Error::other(unsupported),
            })
        })?;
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
        let Ok(bound) = tokio::time::timeout(CONNECT_TIMEOUT, first_address).await else {
            tracing::warn!("no interface has an address for {address} yet");
            return Ok(claimed);
        };
        let bound = bound?;
        if ip(address).is_some_and(|ip| ip.is_unspecified()) {
            let _ = tokio::time::timeout(INTERFACES_TAKE, self.0.by_ref().count()).await;
        }
        Ok(claimed.iter().take(1).chain(bound.iter().skip(1)).collect())
    }

    /// Runs until the node has ended, and closes the listeners and connections.
    pub async fn run(mut self, shared: Arc<Shared>) {
        tokio::select! {
            () = self.serve(&shared) => {}
            () = shared.ended() => {}
        }
        let udp: Vec<SocketAddr> = self.0.listeners().filter_map(udp_socket).collect();
        drop(self);
        // QUIC keeps its socket until its connections have said goodbye, and gives no sign of that.
        let released = async {
            while !udp.iter().copied().all(is_udp_port_free) {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        let _ = tokio::time::timeout(CONNECT_TIMEOUT, released).await;
    }

    async fn serve(&mut self, shared: &Shared) {
        let mut strangers = Strangers::default();
        loop {
            tokio::select! {
                biased;
                (remote, connection) = strangers.next_due() => {
                    let admitted = shared.with(|engine, _| engine.links.has_identity(remote));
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

fn transport(keypair: &Keypair) -> Result<Connections> {
    let noise = noise::Config::new(keypair).map_err(|error| Error::Transport(error.to_string()))?;
    let mut yamux = yamux::Config::default();
    yamux.set_max_num_streams(MAX_STREAMS);
    let transport = tcp::tokio::Transport::new(tcp::Config::new().nodelay(true))
        .upgrade(Version::V1Lazy)
        .authenticate(noise)
        .multiplex(yamux)
        .map(|(peer, muxer), _| (peer, StreamMuxerBox::new(muxer)));
    #[cfg(feature = "quic")]
    let transport = {
        let mut config = libp2p::quic::Config::new(keypair);
        config.max_concurrent_stream_limit = MAX_STREAMS as u32;
        config.max_stream_data = QUIC_WINDOW;
        config.max_connection_data = 3 * QUIC_WINDOW;
        let quic = libp2p::quic::tokio::Transport::new(config)
            .map(|(peer, muxer), _| (peer, StreamMuxerBox::new(muxer)));
        transport.or_transport(quic).map(|either, _| either.into_inner())
    };
    Ok(transport.boxed())
}

fn is_supported(address: &Multiaddr) -> bool {
    ip(address).is_some() && crate::member::port(address).is_some()
}
