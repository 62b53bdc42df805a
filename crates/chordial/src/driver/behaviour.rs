//! Chordial's place in a swarm: it dials, and learns where the swarm listens.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::Arc,
    task::{Context, Poll},
};

use libp2p::{
    Multiaddr, PeerId,
    core::{Endpoint, transport::PortUse},
    identity::Keypair,
    multiaddr::Protocol,
    noise,
    swarm::{
        ConnectionDenied, ConnectionId, DialError, FromSwarm, NetworkBehaviour, ToSwarm,
        dial_opts::DialOpts,
    },
};
use parking_lot::Mutex;

use super::{
    connection::Handler,
    lock::{Driver, EndOnDrop},
};
use crate::{
    Error, Member,
    member::is_loopback,
    nat::reachability::Own,
    transport::{dial::Dial, ports::is_closed_loopback_port},
    wire::Frame,
};

/// A dial, until one of the connections that are tried for it has taken it.
type Race = Arc<Mutex<Option<Dial>>>;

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
    dials: HashMap<ConnectionId, Race>,
    /// Those of them that the swarm has yet to be given.
    unasked: Vec<DialOpts>,
    own: Own,
    /// For circuits.
    noise: noise::Config,
}

impl Behaviour {
    pub(crate) fn new(
        driver: Arc<Driver>,
        keypair: &Keypair,
        announced: Vec<Multiaddr>,
    ) -> crate::Result<Behaviour> {
        let behaviour = Behaviour {
            _ends_the_node: EndOnDrop(driver.clone()),
            driver,
            dials: HashMap::new(),
            unasked: Vec::new(),
            own: Own { announced, ..Own::default() },
            noise: noise::Config::new(keypair)
                .map_err(|error| Error::Transport(error.to_string()))?,
        };
        behaviour.publish_addresses();
        Ok(behaviour)
    }

    fn publish_addresses(&self) {
        self.driver.with(|state, now| state.set_addresses(now, self.own.clone()));
    }

    fn start(&mut self, dial: Dial) {
        let (driver, noise) = (self.driver.clone(), self.noise.clone());
        match (dial.options(), dial) {
            (_, Dial::Hidden(member)) => {
                _ = tokio::spawn(driver.call_through_relays(noise, member));
            }
            (_, Dial::Answer(circuit)) => _ = tokio::spawn(driver.answer_circuit(noise, circuit)),
            (options, dial) if options.is_empty() => {
                driver.with(|state, now| state.on_dial_failed(now, dial, None));
            }
            (options, dial) => {
                let race = Arc::new(Mutex::new(Some(dial)));
                self.dials
                    .extend(options.iter().map(|option| (option.connection_id(), race.clone())));
                self.unasked = options;
            }
        }
    }

    fn on_dial_failed(&self, dial: Dial, error: &DialError) {
        tracing::debug!(?dial, %error, "dial failed");
        let ended = match &dial {
            Dial::Member(member) if has_ended(member, error) => Some(member.peer),
            _ => None,
        };
        self.driver.with(|state, now| {
            state.log_failed_dial(now, &dial, error);
            match (error, &dial) {
                // A swarm takes its own listen addresses out of a dial.
                (DialError::LocalPeerId { .. } | DialError::NoAddresses, Dial::Seed(address)) => {
                    state.on_dialled_self(address);
                }
                _ => state.on_dial_failed(now, dial, None),
            }
            if let Some(peer) = ended {
                state.on_ended(now, peer);
            }
        });
    }
}

/// Whether a failed dial proves that the process of `member` is over. Only one on this host can: a
/// refusal from across a network may be a firewall's.
fn has_ended(member: &Member, error: &DialError) -> bool {
    match error {
        _ if member.is_hidden() => false,
        DialError::WrongPeerId { .. } => member.addresses.iter().all(is_loopback),
        _ => member.addresses.iter().all(is_closed_loopback_port),
    }
}

fn without_id(address: &Multiaddr) -> Multiaddr {
    address.iter().filter(|part| !matches!(part, Protocol::P2p(_))).collect()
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
        Ok(Handler::new(self.driver.clone(), remote, without_id(address), None))
    }

    fn handle_established_outbound_connection(
        &mut self,
        connection: ConnectionId,
        remote: PeerId,
        address: &Multiaddr,
        _: Endpoint,
        _: PortUse,
    ) -> Result<Handler, ConnectionDenied> {
        let address = without_id(address);
        let dial = match self.dials.remove(&connection).map(|race| race.lock().take()) {
            Some(None) => return Err(ConnectionDenied::new("another transport was quicker")),
            Some(Some(Dial::Back(member, _))) => {
                let frame = Frame::Dialled(address.clone());
                self.driver.with(|state, _| state.links.send_direct(member.peer, &frame));
                None
            }
            Some(Some(Dial::Punch { leads: false, .. })) | None => None,
            Some(dial) => dial,
        };
        Ok(Handler::new(self.driver.clone(), remote, address, dial))
    }

    fn on_swarm_event(&mut self, event: FromSwarm) {
        match event {
            FromSwarm::DialFailure(failure) => {
                let last = self.dials.remove(&failure.connection_id).and_then(Arc::into_inner);
                if let Some(dial) = last.and_then(Mutex::into_inner) {
                    self.on_dial_failed(dial, failure.error);
                }
                return;
            }
            FromSwarm::NewListenAddr(new) if !is_link_local(new.addr) => {
                self.own.listening.push(new.addr.clone());
            }
            FromSwarm::ExpiredListenAddr(old) => {
                self.own.listening.retain(|address| address != old.addr);
            }
            FromSwarm::ExternalAddrConfirmed(new) if !self.own.confirmed.contains(new.addr) => {
                self.own.confirmed.push(new.addr.clone());
            }
            FromSwarm::ExternalAddrExpired(old) => {
                self.own.confirmed.retain(|address| address != old.addr);
            }
            _ => return,
        }
        self.publish_addresses();
    }

    fn on_connection_handler_event(&mut self, _: PeerId, _: ConnectionId, event: Infallible) {
        match event {}
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<ToSwarm<Infallible, Infallible>> {
        loop {
            if let Some(opts) = self.unasked.pop() {
                return Poll::Ready(ToSwarm::Dial { opts });
            }
            let Some(dial) = self.driver.with(|state, _| state.links.poll_dial(cx.waker())) else {
                return Poll::Pending;
            };
            self.start(dial);
        }
    }
}
