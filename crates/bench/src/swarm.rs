//! Swarms for the rivals, on the same transport and encryption as a Chordial node's.

use std::time::Duration;

use anyhow::Result;
use futures::StreamExt;
use libp2p::{
    Multiaddr, PeerId, Swarm, SwarmBuilder, noise,
    swarm::{NetworkBehaviour, SwarmEvent},
    tcp, yamux,
};

pub async fn listening<B: NetworkBehaviour>(
    behaviour: impl FnOnce(PeerId) -> B,
) -> Result<(Swarm<B>, Multiaddr)> {
    let builder = SwarmBuilder::with_new_identity().with_tokio();
    let builder = builder.with_tcp(
        tcp::Config::new().nodelay(true),
        noise::Config::new,
        yamux::Config::default,
    )?;
    let builder = builder.with_behaviour(|key| behaviour(key.public().to_peer_id()))?;
    let mut swarm = builder
        .with_swarm_config(|config| config.with_idle_connection_timeout(Duration::from_secs(3600)))
        .build();
    swarm.listen_on("/ip4/127.0.0.1/tcp/0".parse()?)?;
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
