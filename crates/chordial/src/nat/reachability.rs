//! Whether other peers can dial us, and where.
//!
//! That depends on who looks: a neighbour on the LAN can, and a peer beyond the NAT cannot. The IP address under
//! which a peer sees us tells these *viewpoints* apart. For each, one such peer is asked to dial us back. We are
//! hidden if that fails for any.

use std::{collections::BTreeMap, net::IpAddr, time::Duration};

use chordial_core::Time;
use itertools::Itertools;
use libp2p::Multiaddr;

use crate::{
    member::is_loopback,
    timings,
    transport::ports::{ip, is_quic},
};

/// The most addresses that one peer has another dial.
pub(crate) const MAX_CANDIDATES: usize = 16;
/// The wait between two questions doubles this often.
const DOUBLINGS: u32 = 9;

/// The addresses that a swarm knows of by itself.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Own {
    pub listening: Vec<Multiaddr>,
    /// If there are any, they stand in for those.
    pub announced: Vec<Multiaddr>,
    /// Those at which its other protocols have seen it reached.
    pub confirmed: Vec<Multiaddr>,
}

impl Own {
    fn published(&self) -> impl Iterator<Item = &Multiaddr> {
        let own = if self.announced.is_empty() { &self.listening } else { &self.announced };
        own.iter().chain(&self.confirmed)
    }

    /// Our listening ports at `outside`, where a forwarded port or a NAT that keeps ports would put them.
    fn ports_at(&self, outside: IpAddr) -> impl Iterator<Item = Multiaddr> {
        let fits = move |address: &&Multiaddr| {
            ip(address).is_some_and(|own| own.is_ipv4() == outside.is_ipv4() && !own.is_loopback())
        };
        self.listening
            .iter()
            .filter(fits)
            .filter_map(move |address| address.replace(0, |_| Some(outside.into())))
    }
}

#[derive(PartialEq, Eq)]
enum Verdict {
    Open,
    /// With the address, if it is none of our own.
    Reached(Option<Multiaddr>),
    Hidden,
}

struct Viewpoint {
    verdict: Verdict,
    /// An address at which a peer there has dialled us.
    dialled_at: Option<Multiaddr>,
    questions: u32,
    next_question: Time,
}

#[derive(Default)]
pub(crate) struct Reachability {
    own: Own,
    viewpoints: BTreeMap<IpAddr, Viewpoint>,
    /// Some link has no IP address, and so nothing to find out.
    has_other_transport: bool,
}

impl Reachability {
    pub fn own(&self) -> &Own {
        &self.own
    }

    pub fn set_own(&mut self, own: Own) {
        self.own = own;
        for viewpoint in self.viewpoints.values_mut().filter(|at| at.verdict == Verdict::Hidden) {
            (viewpoint.questions, viewpoint.next_question) = (0, Time::ZERO);
        }
    }

    /// A peer has a new connection to us, at the address `seen`. It was `ours` if we dialled.
    pub fn on_connection(&mut self, seen: &Multiaddr, ours: bool) {
        let Some(outside) = ip(seen) else { return self.has_other_transport = true };
        let is_unannounced = self.own.announced.is_empty();
        let is_on_this_host =
            is_unannounced && outside.is_loopback() && self.own.listening.iter().any(is_loopback);
        let verdict = if is_on_this_host || !ours && self.own.published().contains(seen) {
            Verdict::Reached(None)
        } else if is_unannounced && self.own.published().all(|own| ip(own) != Some(outside)) {
            // There is a NAT on the way, and few of those let anyone in.
            Verdict::Hidden
        } else {
            Verdict::Open
        };
        let new = Viewpoint { verdict, dialled_at: None, questions: 0, next_question: Time::ZERO };
        let viewpoint = self.viewpoints.entry(outside).or_insert(new);
        if !ours {
            viewpoint.dialled_at = Some(seen.clone());
        }
    }

    /// The viewpoints from which we are due to be dialled back.
    pub fn due(&self, now: Time) -> Vec<IpAddr> {
        self.unreached()
            .filter(|(_, at)| at.next_question <= now)
            .map(|(&outside, _)| outside)
            .collect()
    }

    fn unreached(&self) -> impl Iterator<Item = (&IpAddr, &Viewpoint)> {
        self.viewpoints.iter().filter(|(_, at)| !matches!(at.verdict, Verdict::Reached(_)))
    }

    /// The addresses for a peer to try, which sees us at `outside` and is a `round_trip` away.
    pub fn ask(&mut self, outside: IpAddr, round_trip: Duration, now: Time) -> Vec<Multiaddr> {
        let Some(viewpoint) = self.viewpoints.get_mut(&outside) else { return Vec::new() };
        let mut candidates = Vec::new();
        if viewpoint.questions > 0 {
            viewpoint.verdict = Verdict::Hidden;
            // Only now, since the outer address may be that of a load balancer with many peers behind it.
            if self.own.announced.is_empty() {
                candidates.extend(self.own.ports_at(outside).chain(viewpoint.dialled_at.clone()));
            }
        }
        candidates.extend(
            self.own.published().filter(|own| outside.is_loopback() || !is_loopback(own)).cloned(),
        );
        let patience = timings::DIAL_BACK + timings::DIAL_BACK_TRIPS * round_trip;
        viewpoint.next_question = now + patience * (1 << viewpoint.questions.min(DOUBLINGS));
        viewpoint.questions += 1;
        candidates.into_iter().unique().take(MAX_CANDIDATES).collect()
    }

    /// A peer that sees us at `outside` has got through to `address`.
    pub fn on_dialled(&mut self, outside: IpAddr, address: Multiaddr) {
        let learned = (!self.own.published().contains(&address)).then_some(address);
        self.viewpoints.entry(outside).and_modify(|at| at.verdict = Verdict::Reached(learned));
    }

    /// Drops the viewpoints that are not `in_use`. A peer with no link at all stays as it was.
    pub fn sweep(&mut self, in_use: &[IpAddr]) {
        if !in_use.is_empty() {
            self.viewpoints.retain(|outside, _| in_use.contains(outside));
        }
    }

    pub fn is_hidden(&self) -> bool {
        self.own.published().next().is_none()
            || self.viewpoints.values().any(|at| at.verdict == Verdict::Hidden)
    }

    pub fn is_hidden_at(&self, outside: IpAddr) -> bool {
        self.viewpoints.get(&outside).is_some_and(|at| at.verdict == Verdict::Hidden)
    }

    /// Whether we know how some peer is to reach us.
    pub fn is_decided(&self) -> bool {
        self.has_other_transport || self.viewpoints.values().any(|at| at.verdict != Verdict::Open)
    }

    pub fn is_asking(&self) -> bool {
        self.unreached().next().is_some()
    }

    /// Where we take connections, starting with those that other peers have found.
    pub fn addresses(&self) -> Vec<Multiaddr> {
        let learned = self.viewpoints.values().filter_map(|at| match &at.verdict {
            Verdict::Reached(learned) => learned.as_ref(),
            _ => None,
        });
        learned.chain(self.own.published()).unique().cloned().collect()
    }

    /// Where a hole would open if we dialled from our listening ports, going by how peers have `seen` us.
    pub fn holes<'a>(&self, seen: impl Iterator<Item = &'a Multiaddr>) -> Vec<Multiaddr> {
        let mut holes = Vec::new();
        for (seen, outside) in seen.filter_map(|seen| Some((seen, ip(seen)?))) {
            if self.is_hidden_at(outside) {
                // QUIC dials from that port anyway, so its mapping is known.
                holes.extend(
                    is_quic(seen)
                        .then(|| seen.clone())
                        .into_iter()
                        .chain(self.own.ports_at(outside)),
                );
            }
        }
        holes.into_iter().unique().take(MAX_CANDIDATES).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(host: &str, port: u16) -> Multiaddr {
        format!("/ip4/{host}/tcp/{port}").parse().unwrap()
    }

    fn listening_on(host: &str) -> Reachability {
        let mut reach = Reachability::default();
        reach.set_own(Own { listening: vec![at(host, 4000)], ..Own::default() });
        reach
    }

    #[test]
    fn a_neighbour_on_the_lan_does_not_make_up_for_the_nat_but_a_forwarded_port_does() {
        let (inside, outside) = ("10.0.0.2", "192.0.2.1");
        let mut reach = listening_on(inside);
        reach.on_connection(&at(inside, 4000), false);
        assert!(!reach.is_hidden() && !reach.is_asking());
        reach.on_connection(&at(outside, 50_000), true);
        assert!(reach.is_hidden());

        let mut ask = || reach.ask(outside.parse().unwrap(), Duration::ZERO, Time::ZERO);
        assert_eq!(
            (ask(), ask()),
            (vec![at(inside, 4000)], vec![at(outside, 4000), at(inside, 4000)])
        );
        reach.on_dialled(outside.parse().unwrap(), at(outside, 4000));
        assert!(!reach.is_hidden());
        assert_eq!(reach.addresses(), [at(outside, 4000), at(inside, 4000)]);
    }

    #[test]
    fn a_firewall_shows_only_once_a_question_has_gone_unanswered() {
        let (host, later) = ("192.0.2.1", Time::ZERO + timings::DIAL_BACK);
        let mut reach = listening_on(host);
        reach.on_connection(&at(host, 50_000), true);
        reach.ask(host.parse().unwrap(), Duration::ZERO, Time::ZERO);
        assert!(!reach.is_decided() && reach.due(Time::ZERO).is_empty());
        reach.ask(reach.due(later)[0], Duration::ZERO, later);
        assert!(reach.is_decided() && reach.is_hidden());
    }
}
