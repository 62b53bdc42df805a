//! One connection's part in Chordial: admission, then frames both ways.

use std::{
    convert::Infallible,
    io,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use chordial_core::wire::Versions;
use futures::{FutureExt, future::BoxFuture};
use libp2p::{
    PeerId, Stream, StreamProtocol,
    core::upgrade::ReadyUpgrade,
    swarm::{
        ConnectionHandler, ConnectionHandlerEvent, StreamUpgradeError, SubstreamProtocol,
        handler::{
            ConnectionEvent, DialUpgradeError, FullyNegotiatedInbound, FullyNegotiatedOutbound,
        },
    },
};

use super::lock::Driver;
use crate::{
    Contact, Member, Refusal,
    access::admission::{self, NoLink},
    timings,
    transport::{
        frame::{Reader, Writer},
        links::{Dial, Link},
    },
    wire::{Frame, Greeting, PROTOCOL},
};

/// Reads of the stream before other connections get their turn.
const READS_PER_TURN: usize = 8;

type Upgrade = ReadyUpgrade<StreamProtocol>;

enum Phase {
    /// We dialled for a link, and are yet to ask for its stream.
    Dialled,
    Opening,
    /// The other side may open a link. If it never does, the connection is not our business.
    Idle,
    Admitting(BoxFuture<'static, Result<Admitted, NoLink>>),
    Linked(Box<Linked>),
    Ended,
}

/// The stream, who is at its other end, and the round trip to there.
type Admitted = (Stream, (Greeting, Duration));

struct Linked {
    link: Arc<Link>,
    stream: Stream,
    reader: Reader,

    writer: Writer,

    frames: Vec<Frame>,
}

/// The [`ConnectionHandler`] of [`Behaviour`](crate::Behaviour).
pub struct Handler {
    driver: Arc<Driver>,
    remote: PeerId,
    loopback: bool,
    /// What we dialled for, until it is known how that went.
    dial: Option<Dial>,
    phase: Phase,
}

impl Handler {
    pub(super) fn new(
        driver: Arc<Driver>,
        remote: PeerId,
        loopback: bool,
        dial: Option<Dial>,
    ) -> Handler {
        let phase = if dial.is_some() { Phase::Dialled } else { Phase::Idle };
        Handler { driver, remote, loopback, dial, phase }
    }

    fn admit(&mut self, mut stream: Stream) {
        let driver = self.driver.clone();
        let remote = self.remote;
        let dialled = self.dial.is_some();
        let handshake = async move {
            let own = driver.read(|state| Greeting {
                versions: Versions::OURS,
                contact: state.me.to_wire(),
                lives: state.core.lives().cloned(),
            });
            let greeting = if dialled {
                admission::dial(&mut stream, &driver.ticket, &own, remote).await?
            } else {
                admission::listen(&mut stream, &driver.ticket, &own, remote).await?
            };
            Ok((stream, greeting))
        };
        let timed = tokio::time::timeout(timings::ADMISSION, handshake);
        self.phase = Phase::Admitting(timed.map(|result| result.map_err(io::Error::from)?).boxed());
    }

    fn on_admitted(&mut self, (stream, (greeting, round_trip)): Admitted) {
        let Greeting { versions, contact, lives } = greeting;
        let member = Member(Arc::new(Contact::from(contact).heard_over(self.loopback)));
        let link = Link::new(member, lives, self.loopback, round_trip);
        self.driver.with(|state, now| state.on_link_up(now, link.clone(), self.dial.take()));

        self.phase = Phase::Linked(Box::new(Linked {
            link,
            stream,
            reader: Reader::new(versions),

            writer: Writer::default(),

            frames: Vec::new(),
        }));
    }

    /// Leaves the connection to whatever other protocols use it.
    fn end(&mut self, cause: NoLink) {
        tracing::debug!(remote = %self.remote, %cause, "no link");

        if let Phase::Linked(linked) = std::mem::replace(&mut self.phase, Phase::Ended) {
            self.driver.with(|state, now| state.on_link_down(now, &linked.link));
        } else if let Some(dial) = self.dial.take() {
            let refusal = if let NoLink::Refused(refusal) = cause { Some(refusal) } else { None };
            self.driver.with(|state, now| state.on_dial_failed(now, dial, refusal));
        }
    }
}

impl Linked {
    /// Moves frames both ways.
    fn poll(&mut self, cx: &mut Context, driver: &Driver) -> io::Result<()> {
        let result = read_some(&mut self.stream, &mut self.reader, cx, &mut self.frames);
        if !self.frames.is_empty() {
            // What the core answers is written just below, so it need not wake us.
            self.link.waker.take();
            driver.with(|state, now| {
                for frame in self.frames.drain(..) {
                    state.on_frame(now, &self.link, frame);
                }
            });
            self.frames.shrink_to(4);
        }
        result?;

        self.link.waker.register(cx.waker());
        let outbox = &self.link.outbox;
        let _ = self.writer.poll_write(&mut self.stream, cx, |next| {
            std::mem::swap(next, &mut outbox.lock().ready);
        })?;
        let mut outbox = outbox.lock();
        outbox.unattended_since = None;
        if outbox.closed {
            return Err(io::Error::other("closed on this side"));
        }
        Ok(())
    }
}

fn read_some(
    stream: &mut Stream,
    reader: &mut Reader,
    cx: &mut Context,
    frames: &mut Vec<Frame>,
) -> io::Result<()> {
    for _ in 0..READS_PER_TURN {
        if reader.poll_read(stream, cx, frames)?.is_pending() {
            return Ok(());
        }
    }
    cx.waker().wake_by_ref();
    Ok(())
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
                    match std::task::ready!(handshake.poll_unpin(cx)) {
                        Ok(admitted) => self.on_admitted(admitted),
                        Err(cause) => self.end(cause),
                    }
                    continue;
                }
                Phase::Linked(linked) => match linked.poll(cx, &self.driver) {
                    Ok(()) => return Poll::Pending,
                    Err(error) => {
                        self.end(error.into());
                        continue;
                    }
                },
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
