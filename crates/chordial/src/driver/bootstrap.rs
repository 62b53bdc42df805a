//! How a node gets into its ring. It dials the addresses in its ticket for as long as it has no
//! other way in, and a newcomer finds out how others reach it before it takes positions.

use std::time::Duration;

use chordial_core::{Peer, Time};
use itertools::Itertools;
use libp2p::Multiaddr;
use tokio::sync::watch;

use crate::{
    Error, Member, Refusal, Result,
    member::is_loopback,
    timings,
    transport::{dial::Dial, links::Links},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Status {
    Starting,
    /// Some peer of the ring has admitted us.
    Connected,
    /// And we know how it can reach us.
    Reachable,
    Joined,
    Ended,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Client,
    /// A peer that must find out whether it is hidden before it joins.
    Newcomer,
    Peer,
}

pub(super) struct Bootstrap {
    pub role: Role,
    status: Status,
    /// The same, for those who wait on it.
    published: watch::Sender<Status>,
    /// The ticket's addresses, those of them that we are dialling, and those that gave a link.
    seeds: Vec<Multiaddr>,
    dialling: Vec<Multiaddr>,
    reached: Vec<(Multiaddr, Peer)>,
    /// How many more of them have led to this node itself.
    own: usize,
    refusal: Option<(Multiaddr, Refusal)>,
    next_dial: Time,
    period: Duration,

    told_of_wait: bool,
}

impl Bootstrap {
    pub fn new(role: Role, seeds: Vec<Multiaddr>) -> Bootstrap {
        Bootstrap {
            role,
            status: Status::Starting,
            published: watch::Sender::new(Status::Starting),
            seeds,
            dialling: Vec::new(),
            reached: Vec::new(),
            own: 0,
            refusal: None,
            next_dial: Time::ZERO,
            period: timings::REDIAL_FIRST,

            told_of_wait: false,
        }
    }

    pub fn status(&self) -> Status {
        self.status
    }

    pub fn subscribe(&self) -> watch::Receiver<Status> {
        self.published.subscribe()
    }

    pub fn deadline(&self) -> Time {
        self.next_dial
    }

    pub fn reach(&mut self, status: Status) {
        if self.status < status {
            self.status = status;
            self.published.send_replace(status);
        }
    }

    pub fn on_timeout(&mut self, links: &mut Links, me: &Member, now: Time) {
        if now < self.next_dial {
            return;
        }
        let isolated = links.peers().next().is_none();
        self.reached.retain(|&(_, peer)| links.current(peer).is_some());
        if isolated || self.status < Status::Joined {
            self.dial_seeds(links, me, now);
        } else {
            self.next_dial = now + timings::ISOLATION_CHECK;
        }
    }

    fn dial_seeds(&mut self, links: &mut Links, me: &Member, now: Time) {
        self.next_dial = now + self.period;
        self.period = (self.period * 2).min(timings::REDIAL_SLOWEST);
        for seed in &self.seeds {
            let leads_to_us = self.is_another_hosts_loopback(seed) && me.addresses.contains(seed);
            if !leads_to_us
                && !self.dialling.contains(seed)
                && self.reached.iter().all(|(reached, _)| reached != seed)
            {
                self.dialling.push(seed.clone());
                links.dial(Dial::Seed(seed.clone()));
            }
        }
    }

    /// A peer that listens on all its interfaces puts its loopback address in its tickets too.
    fn is_another_hosts_loopback(&self, seed: &Multiaddr) -> bool {
        is_loopback(seed) && !self.seeds.iter().all(is_loopback)
    }

    pub fn on_reached(&mut self, seed: Multiaddr, peer: Peer) {
        self.dialling.retain(|dialled| *dialled != seed);
        self.reached.push((seed, peer));
        self.reach(if self.role == Role::Client { Status::Joined } else { Status::Connected });
    }

    pub fn on_reachable(&mut self) {
        if self.role == Role::Newcomer {
            self.role = Role::Peer;
            self.reach(Status::Reachable);
        }
    }

    /// If the ticket was meant to lead to us, we are one of a fleet, and others can dial us there.
    pub fn on_dialled_self(&mut self, seed: &Multiaddr) {
        if !self.is_another_hosts_loopback(seed) {
            self.own += usize::from(self.seeds.contains(seed));
            self.on_reachable();
        }
        self.seeds.retain(|address| address != seed);
        self.dialling.retain(|address| address != seed);
    }

    /// Fails if that was the last hope of a node that has no reason to wait.
    pub fn on_failed(&mut self, seed: Multiaddr, refusal: Option<Refusal>) -> Result<()> {
        self.dialling.retain(|dialled| *dialled != seed);
        if let Some(refusal) = refusal {
            self.refusal = Some((seed, refusal));
        }
        if !self.dialling.is_empty() || self.status > Status::Starting {
            return Ok(());
        }
        match (self.role, self.refusal.take()) {
            (Role::Peer, _) => Ok(()),
            (_, Some((address, reason))) => Err(Error::Refused { address, reason }),
            (Role::Client, None) => Err(self.no_ring()),
            // A peer may be started before its ring.
            (Role::Newcomer, None) => {
                if !std::mem::replace(&mut self.told_of_wait, true) {
                    tracing::warn!(
                        "waiting for a peer of the ring at {}",
                        self.seeds.iter().join(", ")
                    );
                }
                Ok(())
            }
        }
    }

    /// Whether each address of the ticket has given a link or failed.
    pub fn has_tried_all(&self) -> bool {
        self.next_dial > Time::ZERO && self.dialling.is_empty()
    }

    /// For each address of the ticket that leads to a node, that node.
    pub fn nodes_found(&self, me: Peer) -> impl Iterator<Item = Peer> {
        self.reached.iter().map(|&(_, peer)| peer).chain(std::iter::repeat_n(me, self.own))
    }

    pub fn no_ring(&self) -> Error {
        Error::NoRing { addresses: self.seeds.clone() }
    }
}
