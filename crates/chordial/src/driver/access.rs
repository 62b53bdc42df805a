//! Holds links to the charter: at admission, and again whenever the charter changes.

use std::sync::Arc;

use chordial_core::{
    Denial, Grant, Time,
    charter::{Charter, Credential},
    wire::Versions,
};
use itertools::Itertools;
use libp2p::Multiaddr;

use super::{bootstrap::Role, state::State};
use crate::{
    Error, Ticket,
    access::admission::{self, Credentials, NoLink},
    member::{is_loopback, node_id},
    transport::{dial::Dial, links::Link},
    wire::{Frame, Greeting},
};

/// How many other peers' addresses a ticket carries.
const PEERS_IN_TICKET: usize = 3;

impl State {
    /// For the admission of a node that we see at `address`.
    pub fn credentials(&self, address: Option<Multiaddr>) -> Credentials {
        Credentials {
            ticket: self.identity.ticket.clone(),
            charter: self.core.charter().clone(),
            is_member: self.bootstrap.role != Role::Client,
            greeting: Greeting {
                versions: Versions::OURS,
                contact: self.me.to_wire(),
                lives: self.core.lives().cloned(),
                seen: address,
                charter: self.core.charter_digest(),
                is_newcomer: self.bootstrap.role == Role::Newcomer,
            },
        }
    }

    /// A ticket like the one that we came with, with our own addresses and those of a few peers.
    pub fn ticket(&self) -> Ticket {
        let linked =
            self.links.peers().map(|member| self.directory.get(member.peer).unwrap_or(member));
        let others =
            linked.k_smallest_by_key(PEERS_IN_TICKET, |member| (member.is_hidden(), member.peer));
        let members =
            [&self.me].into_iter().chain(others).sorted_by_key(|member| member.is_hidden());
        // A command inside a container often cannot reach the container's outer address.
        let own = self.nat.reach.own();
        let is_announced_outside = own.announced.iter().any(|address| !is_loopback(address));
        let inner =
            own.listening.iter().filter(|address| is_announced_outside && is_loopback(address));
        let addresses = members
            .flat_map(|member| member.direct_addresses())
            .chain(inner)
            .unique()
            .cloned()
            .collect_vec();
        let ticket = &self.identity.ticket;
        let ticket =
            self.as_first(ticket).filter(|_| !ticket.is_named()).unwrap_or_else(|| ticket.clone());
        if addresses.is_empty() { ticket } else { ticket.with_addresses(addresses) }
    }

    /// `ticket` with the ring's current secret, which a client does not know.
    pub fn as_first(&self, ticket: &Ticket) -> Option<Ticket> {
        Some(ticket.first(*self.core.charter().newest_secrets().first()?))
    }

    /// Notes what the other end of `link` may do, or else turns it away. Says whether it may stay.
    pub fn judge(&mut self, now: Time, link: &Arc<Link>) -> bool {
        match self.core.charter().judge(node_id(link.member.id), link.pass) {
            Ok(grant) => {
                *link.guest.lock() = (grant != Grant::ALL).then_some(grant);
                true
            }
            Err(denial) => {
                self.log_refusal(now, &self.describe(link), admission::describe(denial));
                if self.links.turn_away(link, &Frame::Denied(denial), now) {
                    self.on_link_lost(now, link.member.peer);
                    self.core.on_unreachable(now, link.member.peer);
                }
                false
            }
        }
    }

    pub fn judge_all(&mut self, now: Time) {
        for link in self.links.heard().cloned().collect_vec() {
            self.judge(now, &link);
        }
    }

    /// Brings a member that has just linked up to date, and notes which ticket must go if it is ever evicted.
    pub fn on_member_linked(&mut self, now: Time, link: &Link) {
        if let Some((public, credential)) =
            link.named.and_then(|public| self.core.charter().credentials.get_key_value(&public))
        {
            let used =
                Credential { members: [node_id(link.member.id)].into(), ..credential.clone() };
            self.core.amend(
                now,
                &Charter { credentials: [(*public, used)].into(), ..Charter::default() },
            );
        }
        self.core.on_charter_digest(now, link.member.peer, link.charter);
    }

    /// Admission has failed, for a `dial` of ours or for the node at `address`.
    pub fn on_no_link(
        &mut self,
        now: Time,
        dial: Option<Dial>,
        address: &Multiaddr,
        cause: NoLink,
    ) {
        if let Some(dial) = &dial {
            self.log_failed_admission(now, dial, &cause);
        }
        let refusal = match cause {
            NoLink::Denied(denial) => return self.shut_out(denial),
            NoLink::Refused(refusal) => Some(refusal),
            NoLink::Unwelcome(why) => {
                self.log_refusal(now, &address.to_string(), why);
                None
            }
            NoLink::Broken(_) => None,
        };
        if let Some(dial) = dial {
            self.on_dial_failed(now, dial, refusal);
        }
    }

    /// A member has said that the ring no longer admits us.
    pub fn shut_out(&mut self, denial: Denial) {
        self.denial = Some(denial);
        self.end(Err(denial.into()));
    }

    /// The error for a call on a node that has ended.
    pub fn why_ended(&self) -> Error {
        self.denial.map_or(Error::Stopped, Error::from)
    }
}
