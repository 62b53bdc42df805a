//! Dials the addresses in the ticket for as long as this node has no other way into the ring.

use std::time::Duration;

use chordial_core::Time;
use libp2p::Multiaddr;

use super::{Dial, Links};
use crate::{Error, Refusal};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const SLOWEST_RETRY: Duration = Duration::from_secs(2);

pub(crate) struct Seeds {
    addresses: Vec<Multiaddr>,
    dialling: Vec<Multiaddr>,
    reached: Vec<Multiaddr>,
    refusal: Option<(Multiaddr, Refusal)>,
    due: Time,
    period: Duration,
}

impl Seeds {
    pub fn new(addresses: Vec<Multiaddr>) -> Seeds {
        Seeds {
            addresses,
            dialling: Vec::new(),
            reached: Vec::new(),
            refusal: None,
            due: Time::ZERO,
            period: FIRST_RETRY,
        }
    }

    /// Dials the addresses that have given no link, or all if we have none left.
    pub fn redial(&mut self, links: &mut Links, now: Time) {
        if now < self.due {
            return;
        }
        if links.members().all(|member| member.addresses.is_empty()) {
            self.reached.clear();
        }
        (self.due, self.period) = (now + self.period, (self.period * 2).min(SLOWEST_RETRY));
        for address in &self.addresses {
            if !self.dialling.contains(address) && !self.reached.contains(address) {
                self.dialling.push(address.clone());
                links.dial(Dial::Seed(address.clone()));
            }
        }
    }

    pub fn on_reached(&mut self, address: Multiaddr) {
        self.dialling.retain(|dialled| *dialled != address);
        self.reached.push(address);
    }

    pub fn on_self(&mut self, own: &Multiaddr) {
        self.addresses.retain(|address| address != own);
        self.dialling.retain(|address| address != own);
    }

    /// Once every address has failed, what to tell the user.
    pub fn on_failed(&mut self, address: Multiaddr, refusal: Option<Refusal>) -> Option<Error> {
        self.dialling.retain(|dialled| *dialled != address);
        self.refusal = refusal.map(|refusal| (address, refusal)).or(self.refusal.take());
        (self.dialling.is_empty() && self.reached.is_empty()).then(|| match self.refusal.take() {
            Some((address, reason)) => Error::Refused { address, reason },
            None => self.no_ring(),
        })
    }

    pub fn no_ring(&self) -> Error {
        Error::NoRing { addresses: self.addresses.clone() }
    }
}
