//! The connections of a node's own swarm: TCP with Noise and Yamux, and QUIC.

use std::sync::Arc;

use libp2p::{
    Transport,
    core::{muxing::StreamMuxerBox, transport::timeout::TransportTimeout, upgrade::Version},
    identity::Keypair,
    noise, tcp, yamux,
};

use super::{
    names::{Connections, Resolving},
    shaping::Line,
};
use crate::{Error, Result, timings};

/// A link needs one, and a stranger is allowed no more than a few.
const MAX_STREAMS: usize = 8;
/// The unread bytes that one QUIC stream may make us keep. The default is ten times as much.
#[cfg(feature = "quic")]
const QUIC_WINDOW: u32 = 1 << 20;

pub(crate) fn transport(keypair: &Keypair, line: Arc<Line>) -> Result<Connections> {
    let noise = noise::Config::new(keypair).map_err(|error| Error::Transport(error.to_string()))?;
    let mut yamux = yamux::Config::default();
    yamux.set_max_num_streams(MAX_STREAMS);
    let tcp = tcp::tokio::Transport::new(tcp::Config::new().nodelay(true));
    let transport = TransportTimeout::new(tcp, timings::CONNECT)
        .map(move |stream, _| line.carry(stream))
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
        config.handshake_timeout = timings::ADMISSION;
        let quic = libp2p::quic::tokio::Transport::new(config)
            .map(|(peer, muxer), _| (peer, StreamMuxerBox::new(muxer)));
        transport.or_transport(quic).map(|either, _| either.into_inner())
    };
    Ok(TransportTimeout::new(Resolving::new(transport.boxed()), timings::SECURE).boxed())
}
