//! One connection's part in Chordial: it opens or takes the stream of a link.

use std::{
    convert::Infallible,
    io,
    sync::Arc,
    task::{Context, Poll, ready},
};

use futures::{FutureExt, future::BoxFuture};
use libp2p::{
    Multiaddr, PeerId, Stream, StreamProtocol,
    core::upgrade::ReadyUpgrade,
    swarm::{
        ConnectionHandler, ConnectionHandlerEvent, StreamUpgradeError, SubstreamProtocol,
        handler::{
            ConnectionEvent, DialUpgradeError, FullyNegotiatedInbound, FullyNegotiatedOutbound,
        },
    },
};

use super::{linked::Linked, lock::Driver};
use crate::{
    Refusal,
    access::admission::NoLink,
    member::is_loopback,
    timings,
    transport::{dial::Dial, links::Way},
    wire::PROTOCOL,
};

type Upgrade = ReadyUpgrade<StreamProtocol>;

enum Phase {
    /// We dialled for a link, and are yet to ask for its stream.
    Dialled,
    Opening,
    /// The other side may open a link. If it never does, the connection is not our business.
    Idle,
    Admitting(BoxFuture<'static, Result<Linked<Stream>, NoLink>>),
    Linked(Box<Linked<Stream>>),
    Ended,
}

/// The [`ConnectionHandler`] of [`Behaviour`](crate::Behaviour).
pub struct Handler {
    driver: Arc<Driver>,
    remote: PeerId,
    address: Multiaddr,
    /// What we dialled for, until it is known how that went.
    dial: Option<Dial>,
    phase: Phase,
}

impl Handler {
    pub(super) fn new(
        driver: Arc<Driver>,
        remote: PeerId,
        address: Multiaddr,
        dial: Option<Dial>,
    ) -> Handler {
        let phase = if dial.is_some() { Phase::Dialled } else { Phase::Idle };
        Handler { driver, remote, address, dial, phase }
    }

    fn admit(&mut self, stream: Stream) {
        let way =
            Way { dialled: self.dial.is_some(), loopback: is_loopback(&self.address), relay: None };
        let admitting = Linked::admit(
            self.driver.clone(),
            stream,
            self.remote,
            Some(self.address.clone()),
            way,
        );
        self.phase = Phase::Admitting(admitting.boxed());
    }

    fn on_admitted(&mut self, linked: Linked<Stream>) {
        self.driver.with(|state, now| state.on_link_up(now, linked.link.clone(), self.dial.take()));
        self.phase = Phase::Linked(Box::new(linked));
    }

    /// Leaves the connection to whatever other protocols use it.
    fn end(&mut self, cause: NoLink) {
        tracing::debug!(remote = %self.remote, %cause, "no link");

        if let Phase::Linked(linked) = std::mem::replace(&mut self.phase, Phase::Ended) {
            self.driver.with(|state, now| state.on_link_down(now, &linked.link));
        } else if self.dial.is_some() || matches!(cause, NoLink::Unwelcome(_)) {
            self.driver
                .with(|state, now| state.on_no_link(now, self.dial.take(), &self.address, cause));
        }
    }
}

impl ConnectionHandler for Handler {
    type FromBehaviour = Infallible;
    type ToBehaviour = Infallible;
    type InboundProtocol = Upgrade;
    type OutboundProtocol = Upgrade;
    type InboundOpenInfo = ();
    type OutboundOpenInfo = ();

    fn listen_protocol(&self) -> SubstreamProtocol<Upgrade> {
        SubstreamProtocol::new(ReadyUpgrade::new(PROTOCOL), ()).with_timeout(timings::ADMISSION)
    }

    fn connection_keep_alive(&self) -> bool {
        !matches!(self.phase, Phase::Idle | Phase::Ended)
    }

    fn poll(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<ConnectionHandlerEvent<Upgrade, (), Infallible>> {
        loop {
            match &mut self.phase {
                Phase::Dialled => self.phase = Phase::Opening,
                Phase::Admitting(handshake) => {
                    match ready!(handshake.poll_unpin(cx)) {
                        Ok(admitted) => self.on_admitted(admitted),
                        Err(cause) => self.end(cause),
                    }
                    continue;
                }
                Phase::Linked(linked) => {
                    let error = ready!(linked.poll(cx, &self.driver));
                    self.end(error.into());
                    continue;
                }
                Phase::Opening | Phase::Idle | Phase::Ended => return Poll::Pending,
            }
            return Poll::Ready(ConnectionHandlerEvent::OutboundSubstreamRequest {
                protocol: self.listen_protocol(),
            });
        }
    }

    fn on_behaviour_event(&mut self, event: Infallible) {
        match event {}
    }

    fn on_connection_event(&mut self, event: ConnectionEvent<Upgrade, Upgrade>) {
        match event {
            ConnectionEvent::FullyNegotiatedInbound(FullyNegotiatedInbound {
                protocol: stream,
                ..
            }) if matches!(self.phase, Phase::Idle) => self.admit(stream),
            ConnectionEvent::FullyNegotiatedOutbound(FullyNegotiatedOutbound {
                protocol: stream,
                ..
            }) if matches!(self.phase, Phase::Opening) => self.admit(stream),
            ConnectionEvent::DialUpgradeError(DialUpgradeError { error, .. }) => {
                self.end(match error {
                    StreamUpgradeError::NegotiationFailed => Refusal::OtherProtocol.into(),
                    other => io::Error::other(other).into(),
                });
            }
            _ => {}
        }
    }
}

impl Drop for Handler {
    fn drop(&mut self) {
        self.end(io::Error::from(io::ErrorKind::ConnectionAborted).into());
    }
}
