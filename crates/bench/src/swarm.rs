//! Swarms for the rivals, on the same transport and encryption as a Chordial node's.

use std::{net::Ipv4Addr, sync::Arc, time::Duration};

use anyhow::Result;
use chordial::testing::{Line, Slowness};
use futures::StreamExt;
use libp2p::{
    Multiaddr, Swarm, Transport,
    core::{ConnectedPoint, upgrade::Version},
    identity::Keypair,
    multiaddr::Protocol,
    noise,
    swarm::{self, NetworkBehaviour, SwarmEvent},
    tcp, yamux,
};

/// The round trips between three regions, in milliseconds: about those of America, Europe and Asia.
const ROUND_TRIPS: [[u64; 3]; 3] = [[2, 80, 150], [80, 2, 220], [150, 220, 2]];

/// Where a node is. Its address says so: region 0 is at 127.0.0.10, and so on.
#[derive(Clone, Copy)]
pub enum Place {
    Loopback,
    Region(usize),
}

impl Place {
    fn address(self) -> Multiaddr {
        let last = if let Place::Region(region) = self { 10 + region as u8 } else { 1 };
        Multiaddr::from(Ipv4Addr::new(127, 0, 0, last)).with(Protocol::Tcp(0))
    }

    /// The dialling side delays both directions.
    fn line(self, connection: &ConnectedPoint) -> Arc<Line> {
        let line = Arc::<Line>::default();
        if let (Place::Region(here), ConnectedPoint::Dialer { address, .. }) = (self, connection)
            && let Some(Protocol::Ip4(there)) = address.iter().next()
        {
            let millis = ROUND_TRIPS[here][usize::from(there.octets()[3] - 10)];
            line.set(Slowness { delay: Duration::from_millis(millis), ..Slowness::default() });
        }
        line
    }
}

pub async fn listening<B: NetworkBehaviour>(
    place: Place,
    behaviour: impl FnOnce(&Keypair) -> Result<B>,
) -> Result<(Swarm<B>, Multiaddr)> {
    let key = Keypair::generate_ed25519();
    let transport = tcp::tokio::Transport::new(tcp::Config::new().nodelay(true))
        .map(move |stream, connection| place.line(&connection).carry(stream))
        .upgrade(Version::V1Lazy)
        .authenticate(noise::Config::new(&key)?)
        .multiplex(yamux::Config::default());
    let mut config = swarm::Config::with_tokio_executor()
        .with_idle_connection_timeout(Duration::from_secs(3600));
    if matches!(place, Place::Region(_)) {
        // Or kad would pay a round trip for each stream that it opens.
        config = config.with_substream_upgrade_protocol_override(Version::V1Lazy);
    }
    let mut swarm =
        Swarm::new(transport.boxed(), behaviour(&key)?, key.public().to_peer_id(), config);
    swarm.listen_on(place.address())?;
    loop {
        if let SwarmEvent::NewListenAddr { address, .. } = swarm.select_next_some().await {
            return Ok((swarm, address));
        }
    }
}

/// Connects every pair of `swarms`, one connection at a time.
pub async fn connect_all<B: NetworkBehaviour>(swarms: &mut [(Swarm<B>, Multiaddr)]) -> Result<()> {
    async fn established<B: NetworkBehaviour>(swarm: &mut Swarm<B>) -> Result<()> {
        loop {
            match swarm.select_next_some().await {
                SwarmEvent::ConnectionEstablished { .. } => return Ok(()),
                SwarmEvent::OutgoingConnectionError { error, .. } => return Err(error.into()),
                _ => {}
            }
        }
    }
    for later in 1..swarms.len() {
        let (earlier, rest) = swarms.split_at_mut(later);
        for (listener, address) in earlier {
            rest[0].0.dial(address.clone())?;
            futures::try_join!(established(&mut rest[0].0), established(listener))?;
        }
    }
    Ok(())
}
