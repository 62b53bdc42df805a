//! Figures for each peer.

use std::fmt;

use chordial_core::{Presence, report::Report};
use serde::Serialize;

use super::{relays::Relayed, snapshot::Ring};
use crate::{Id, Member, Range, serialize};

/// How a peer stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum State {
    /// It serves.
    Up,
    /// It is taking its place, or waiting for its ring.
    Joining,
    /// It is handing its ranges over for good.
    Leaving,
    /// It is stepping out, to be back soon.
    Stopping,
    /// It does not answer, and has neither left nor been forgotten.
    Missing,
    /// It has stepped down, because its disk hangs or is far slower than the others'.
    Sick,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// One peer's figures.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PeerStatus {
    /// The peer.
    #[serde(rename = "id")]
    pub member: Member,
    /// Its name.
    pub name: String,
    /// Its zone.
    pub zone: Option<String>,
    /// How it stands.
    pub state: State,
    /// Whether it has joined and caught up.
    pub ready: bool,
    /// Its weight.
    pub weight: f64,
    /// The share of the ring of which it is a replica.
    pub share: f64,
    /// The copies that it stores.
    pub keys: u64,
    /// The bytes of their keys and values.
    pub bytes: u64,
    /// The bytes that its data folder takes.
    pub disk: u64,
    /// The requests that it has served since it started.
    pub requests: u64,
    /// How many a second, lately.
    pub request_rate: f64,
    /// The bytes that it has copied to other peers since it started.
    pub transferred: u64,
    /// Its limit on that, in bytes a second.
    pub transfer_rate: Option<u64>,
    /// The copies that it is sending now.
    pub transfers: Vec<Transfer>,
    /// Its positions.
    #[serde(serialize_with = "serialize::each")]
    pub positions: Vec<Id>,
    /// Whether some peers cannot dial it.
    pub hidden: bool,
    /// Its links to other peers that are not direct.
    pub relayed: Vec<Relayed>,
}

/// A range that is being copied.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Transfer {
    /// The receiver.
    pub to: Member,
    /// The bytes sent so far.
    pub sent: u64,
    /// The bytes that the receiver lacked.
    pub total: u64,
}

/// A range and its replicas.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Arc {
    /// The ids.
    #[serde(serialize_with = "serialize::range")]
    pub range: Range,
    /// The owner first.
    pub replicas: Vec<Member>,
    /// The replicas first.
    pub voters: Vec<Member>,
    /// Whether too many of its voters are missing for it to serve.
    pub blocked: bool,
}

impl Ring {
    /// Every peer, missing ones too, in the order of their names.
    pub fn peers(&self) -> Vec<PeerStatus> {
        let shares = self.survey.stored_shares();
        let peers = self.survey.reports.keys().copied().chain(self.survey.missing());
        let mut peers: Vec<_> = peers
            .map(|peer| {
                self.status(
                    &self.members[&peer],
                    self.survey.reports.get(&peer),
                    shares.get(&peer).copied(),
                )
            })
            .collect();
        // Shorter names first, so that p2 comes before p10.
        peers.sort_by_cached_key(|peer| (peer.name.len(), peer.name.clone()));
        peers
    }

    fn status(&self, member: &Member, report: Option<&Report>, share: Option<f64>) -> PeerStatus {
        let profile = report.and_then(|report| report.routing.profile.as_ref());
        let transfers =
            report.iter().flat_map(|report| &report.data.ranges).flat_map(|range| &range.transfers);
        let transfer = |transfer: &chordial_core::report::Transfer| {
            let to = self.members.get(&transfer.to)?.clone();
            Some(Transfer { to, sent: transfer.sent, total: transfer.total.max(transfer.sent) })
        };
        PeerStatus {
            member: member.clone(),
            name: member.name.clone(),
            zone: member.zone.clone(),
            state: match report.map(|report| report.presence) {
                None => State::Missing,
                Some(Presence::Present) if profile.is_some() => State::Up,
                Some(Presence::Present) => State::Joining,
                Some(Presence::Leaving | Presence::Left) => State::Leaving,
                Some(Presence::Stopping | Presence::Stopped) => State::Stopping,
                Some(Presence::Sick) => State::Sick,
            },
            ready: report.is_some_and(|report| report.ready),
            weight: profile.map_or(0.0, |profile| profile.weight),
            share: share.unwrap_or(0.0),
            keys: report.map_or(0, |report| report.stored.keys),
            bytes: report.map_or(0, |report| report.stored.bytes),
            disk: report.map_or(0, |report| report.disk_use),
            requests: report.map_or(0, |report| report.data.requests),
            request_rate: report.map_or(0.0, |report| report.data.request_rate),
            transferred: report.map_or(0, |report| report.data.transferred),
            transfer_rate: report.and_then(|report| report.data.transfer_rate),
            transfers: transfers.filter_map(transfer).collect(),
            positions: profile.map(|profile| profile.positions.clone()).unwrap_or_default(),
            hidden: member.is_hidden(),
            relayed: report
                .map(|report| Relayed::all_in(report, |peer| self.members.get(&peer).cloned()))
                .unwrap_or_default(),
        }
    }

    /// The ranges, in order.
    pub fn arcs(&self) -> Vec<Arc> {
        let arc = |view: &chordial_core::View| Arc {
            range: view.range,
            replicas: view.replicas.iter().map(|peer| self.members[peer].clone()).collect(),
            voters: view.voters.iter().map(|peer| self.members[peer].clone()).collect(),
            blocked: view.is_blocked(|peer| !self.survey.reports.contains_key(&peer)),
        };
        self.survey.views.iter().map(arc).collect()
    }

    /// The ranges of which no peer that answers knows anything.
    pub fn unknown_ranges(&self) -> &[Range] {
        &self.survey.viewless
    }

    /// Where a peer sat that does not answer, if its neighbours remember.
    pub fn last_positions(&self, peer: &Member) -> Vec<Id> {
        let mut lost = self.survey.reports.values().flat_map(|report| &report.routing.lost);
        let profile =
            lost.find_map(|lost| lost.profile.as_ref().filter(|_| lost.peer == peer.peer));
        profile.map(|profile| profile.positions.clone()).unwrap_or_default()
    }

    /// What the fullest peer is to store, as a multiple of its share by weight.
    pub fn peak_to_mean(&self) -> f64 {
        self.survey.loads().into_values().fold(1.0, f64::max)
    }
}
