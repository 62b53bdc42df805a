//! The task of a link that runs through a relay.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use futures::{AsyncRead, AsyncWrite, StreamExt, future::poll_fn, stream::FuturesUnordered};
use libp2p::{
    PeerId,
    core::upgrade::{InboundConnectionUpgrade, OutboundConnectionUpgrade},
    noise,
};
use tokio::time::timeout;

use super::{linked::Linked, lock::Driver};
use crate::{
    Member,
    access::admission::NoLink,
    nat::{addresses::Relay, circuits::CircuitId},
    timings,
    transport::{dial::Dial, links::Way},
    wire::Content,
};

/// The name under which Noise is run. Both ends know that it will be, so nothing is negotiated.
const NOISE: &str = "/noise";

/// One end of a circuit, as a byte stream.
struct Circuit {
    driver: Arc<Driver>,
    id: CircuitId,
    segments_sent: u64,
}

/// A circuit whose other end has shown who it is.
struct Secured {
    id: CircuitId,
    remote: PeerId,
    stream: noise::Output<Circuit>,
}

impl Circuit {
    fn send(&mut self, bytes: Bytes) -> io::Result<()> {
        let content = Content::Bytes(self.segments_sent, bytes);
        self.segments_sent += 1;
        let is_sent = self.driver.with(|state, _| state.send_segment(self.id, content));
        is_sent.then_some(()).ok_or_else(|| io::Error::other("there is no link to the relay"))
    }

    async fn secure(self, noise: noise::Config, dialled: bool) -> io::Result<Secured> {
        let id = self.id;
        let handshake = if dialled {
            noise.upgrade_outbound(self, NOISE)
        } else {
            noise.upgrade_inbound(self, NOISE)
        };
        let (remote, stream) =
            timeout(timings::ADMISSION, handshake).await?.map_err(io::Error::other)?;
        Ok(Secured { id, remote, stream })
    }
}

impl AsyncRead for Circuit {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let bytes = ready!(self.driver.with(|state, _| state.circuits.poll_take(
            self.id,
            cx,
            buffer.len()
        )))?;
        buffer[..bytes.len()].copy_from_slice(&bytes);
        Poll::Ready(Ok(bytes.len()))
    }
}

/// It never waits, since the link on top of it has a window.
impl AsyncWrite for Circuit {
    fn poll_write(
        mut self: Pin<&mut Self>,
        _: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if !bytes.is_empty() {
            self.send(Bytes::copy_from_slice(bytes))?;
        }
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_close(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

impl Drop for Circuit {
    fn drop(&mut self) {
        let _the_other_end_times_out_otherwise = self.send(Bytes::new());
        self.driver.with(|state, _| state.circuits.close(self.id));
    }
}

impl Driver {
    /// Links to a hidden `member` through one of its relays, and runs that link.
    pub(super) async fn call_through_relays(
        self: Arc<Driver>,
        noise: noise::Config,
        member: Member,
    ) {
        let mut relays = self.read(|state| state.relays_of(&member)).into_iter();
        let mut tries = FuturesUnordered::new();
        let secured = loop {
            // A relay that has died says nothing, so the next is not kept waiting for it.
            tries.extend(
                relays.next().map(|relay| self.open_circuit(noise.clone(), relay, &member)),
            );
            match timeout(timings::NEXT_RELAY, tries.next()).await {
                Ok(Some(Ok(secured))) => break Some(secured),
                Ok(Some(Err(error))) => tracing::debug!(%member, %error, "no circuit"),
                Ok(None) => break None,
                Err(_) => {}
            }
        };
        drop(tries);
        let has_run = match secured {
            Some(secured) => {
                self.run_circuit(secured, Some(Dial::Member(member.clone()))).await.is_ok()
            }
            None => false,
        };
        if !has_run {
            // It may be on our own LAN.
            self.with(|state, _| state.links.dial(Dial::Member(member)));
        }
    }

    async fn open_circuit(
        self: &Arc<Driver>,
        noise: noise::Config,
        relay: Relay,
        member: &Member,
    ) -> io::Result<Secured> {
        if let Some(dialled) = self.with(|state, _| state.links.dial_relay(&relay)) {
            let _ends_either_way = dialled.await;
        }
        let id = self.with(|state, now| state.open_circuit(now, relay.id, member.peer));
        let id = id.ok_or_else(|| io::Error::other("the relay is out of reach"))?;
        let secured =
            Circuit { driver: self.clone(), id, segments_sent: 0 }.secure(noise, true).await?;
        (secured.remote == member.id)
            .then_some(secured)
            .ok_or_else(|| io::Error::other("another peer has answered"))
    }

    /// Takes a circuit that another node has opened, and runs its link.
    pub(super) async fn answer_circuit(self: Arc<Driver>, noise: noise::Config, id: CircuitId) {
        let circuit = Circuit { driver: self.clone(), id, segments_sent: 0 };
        let run = async { self.run_circuit(circuit.secure(noise, false).await?, None).await };
        if let Err(cause) = run.await {
            tracing::debug!(%cause, "no link through a relay");
        }
    }

    /// Fails if there never was a link.
    async fn run_circuit(
        self: &Arc<Driver>,
        Secured { id, remote, stream }: Secured,
        dial: Option<Dial>,
    ) -> Result<(), NoLink> {
        let loopback = self.read(|state| state.circuits.is_local(id));
        let way = Way { dialled: dial.is_some(), loopback, relay: Some(id.relay) };
        let mut linked = Linked::admit(self.clone(), stream, remote, None, way).await?;
        self.with(|state, now| state.on_link_up(now, linked.link.clone(), dial));
        let cause = poll_fn(|cx| linked.poll(cx, self)).await;
        tracing::debug!(%remote, %cause, "a link through a relay has ended");
        self.with(|state, now| state.on_link_down(now, &linked.link));
        Ok(())
    }
}
