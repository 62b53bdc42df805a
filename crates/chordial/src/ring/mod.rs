//! Looking at a whole ring, and looking after it.
//!
//! No peer knows all the others. [`Node::ring`] finds them by asking each for its neighbours, so it
//! costs a message to every peer, and is for operators' tools rather than for each request.

mod inspect;
mod manage;
mod status;

use std::collections::{BTreeMap, BTreeSet};

use chordial_core::{
    Answer, Peer, Positions, Query,
    report::{Detail, Report},
    survey::{Fault, Survey},
};
use futures::{StreamExt, stream::FuturesUnordered};
use itertools::Itertools;

pub use self::{
    inspect::{Entry, FingerEntry, HotKey, Inspection, PositionTables, RangeRole},
    manage::ForgetPlan,
    status::{Arc, Metrics, PeerStatus, State, Transfer},
};
use crate::{Error, Member, Node, Result, Settings};

/// How many peers are asked at one time.
const AT_ONCE: usize = 32;

/// A ring as its peers described it just now.
#[derive(Clone, Debug)]
pub struct Ring {
    survey: Survey,
    members: BTreeMap<Peer, Member>,
}

impl Node {
    /// Asks every peer that can be reached how it stands.
    pub async fn ring(&self) -> Result<Ring> {
        self.survey(Detail::Ranges).await
    }

    /// The peer with this name, or with this text in its id.
    pub async fn find(&self, name: &str) -> Result<Member> {
        self.ring().await?.find(name)
    }

    async fn survey(&self, detail: Detail) -> Result<Ring> {
        let mut unasked: Vec<Member> = self.shared().with(|engine, _| {
            let linked = engine.links.members().chain([&engine.me]);
            linked.filter(|member| member.is_dialable()).cloned().collect()
        });
        let mut members: BTreeMap<Peer, Member> =
            unasked.iter().map(|member| (member.peer, member.clone())).collect();
        let (mut asking, mut reports) = (FuturesUnordered::new(), Vec::new());
        loop {
            while asking.len() < AT_ONCE
                && let Some(member) = unasked.pop()
            {
                asking.push(async move { self.report(&member, detail).await });
            }
            let Some(report) = asking.next().await else { break };
            let Ok(report) = report else { continue };
            let new: BTreeSet<Peer> =
                report.peers().filter(|peer| !members.contains_key(peer)).collect();
            for member in self.members(new) {
                members.insert(member.peer, member.clone());
                unasked.push(member);
            }
            reports.push(report);
        }
        if reports.is_empty() {
            return Err(self.shared().with(|engine, _| engine.no_ring()));
        }
        Ok(Ring { survey: Survey::new(self.shared().ticket.settings(), reports), members })
    }

    async fn report(&self, member: &Member, detail: Detail) -> Result<Report> {
        match self.ask(member, Query::Report(detail)).await? {
            Answer::Report(report) if report.peer == member.peer => Ok(*report),
            _ => Err(Error::Unreachable(member.clone())),
        }
    }
}

impl Ring {
    /// The ring's settings.
    pub fn settings(&self) -> Settings {
        self.survey.settings
    }

    /// Whether the live peers form one correct ring, every range has its full number of copies
    /// and of live voters, and no transfer runs.
    pub fn is_settled(&self) -> bool {
        self.survey.faults().next().is_none()
    }

    /// Why the ring is not settled, one line for each kind of cause.
    pub fn problems(&self) -> Vec<String> {
        if !self.is_founded() {
            return vec![
                "no peer has a place yet; if the ring is new, found it with `chordial init`".into(),
            ];
        }
        let (mut ranges, mut peers) =
            (BTreeMap::<String, usize>::new(), BTreeMap::<&str, BTreeSet<Peer>>::new());
        for fault in self.survey.faults() {
            let of_a_range = match fault {
                Fault::NoView(_) => {
                    "every holder is missing; wait for them, or run `chordial forget --missing`"
                        .into()
                }
                Fault::Blocked(_, missing) => {
                    peers.entry("block ranges by being missing; bring them back, or run `chordial forget` on them").or_default().extend(missing);
                    "blocked".into()
                }
                Fault::TooFewCopies(_, copies) => {
                    format!("only {copies} of the copies can be reached")
                }
                Fault::Moving(_) => "moving to other peers, or short of a voter".into(),
                Fault::Leftover(_, peer) => {
                    peers
                        .entry("old copies or views are yet to be dropped")
                        .or_default()
                        .insert(peer);
                    continue;
                }
                Fault::InMotion(peer) => {
                    peers.entry("joining, moving, stopping or leaving").or_default().insert(peer);
                    continue;
                }
                Fault::Lists(position) => {
                    peers
                        .entry("successor lists are not right yet")
                        .or_default()
                        .insert(position.peer);
                    continue;
                }
            };
            *ranges.entry(of_a_range).or_default() += 1;
        }
        if !self.is_settled() && !self.survey.cut_off().is_empty() {
            peers.insert(
                "not reachable from all other peers; the network may be split",
                self.survey.cut_off(),
            );
        }
        let ranges = ranges
            .into_iter()
            .map(|(problem, count)| format!("{count} of {} ranges: {problem}", self.range_count()));
        let names = |peers: BTreeSet<Peer>| {
            peers.iter().map(|peer| self.members[peer].to_string()).sorted().join(", ")
        };
        ranges
            .chain(peers.into_iter().map(|(problem, peers)| format!("{}: {problem}", names(peers))))
            .collect()
    }

    fn is_founded(&self) -> bool {
        !self.survey.ring.is_empty() || !self.survey.views.is_empty()
    }

    /// How many ranges the ring is cut into.
    pub fn range_count(&self) -> usize {
        self.survey.views.len() + self.survey.viewless.len()
    }

    /// The peers that do not answer, and have neither left nor been forgotten.
    pub fn missing(&self) -> Vec<Member> {
        self.survey.missing().iter().map(|peer| self.members[peer].clone()).collect()
    }

    /// The peer with this name, or with this text in its id.
    pub fn find(&self, name: &str) -> Result<Member> {
        let missing = &self.survey.missing();
        let answers = |member: &&Member| self.survey.reports.contains_key(&member.peer);
        // Names get reused, so a peer that is in the ring goes before one that is only remembered.
        let tiers = [0, 1, 2].map(|tier| {
            move |member: &&Member| {
                tier == if answers(member) {
                    0
                } else {
                    1 + usize::from(!missing.contains(&member.peer))
                }
            }
        });
        let by_name = tiers.iter().map(|tier| {
            self.members.values().filter(tier).filter(|m| m.name == name).collect_vec()
        });
        let by_id = tiers.iter().map(|tier| {
            self.members
                .values()
                .filter(tier)
                .filter(|m| m.id.to_string().contains(name))
                .collect_vec()
        });
        match by_name.chain(by_id).find(|found| !found.is_empty()).as_deref() {
            None => Err(Error::NoSuchPeer(name.to_owned())),
            Some(&[member]) => Ok(member.clone()),
            Some(several) => Err(Error::AmbiguousPeer {
                name: name.to_owned(),
                candidates: several.iter().copied().cloned().collect(),
            }),
        }
    }

    /// How many ranges would be blocked, or left with one copy, if `peer` stopped now.
    pub fn ranges_needing(&self, peer: &Member) -> usize {
        self.survey.needing(peer.peer).count()
    }

    /// The positions and the weight of the peer that a joiner is to replace.
    pub(crate) fn inheritance(&self, name: &str) -> Result<(Positions, f64)> {
        let peer = self.find(name)?.peer;
        let own = self.survey.reports.get(&peer).and_then(|report| report.routing.profile.as_ref());
        let mut lost = self.survey.reports.values().flat_map(|report| &report.routing.lost);
        let remembered =
            || lost.find_map(|(lost, profile)| profile.as_ref().filter(|_| *lost == peer));
        let profile = own.or_else(remembered).ok_or(Error::Usage(
            "no peer remembers that peer's positions; join without replacing it",
        ))?;
        Ok((Positions::Replacing(peer, profile.positions.clone()), profile.weight))
    }
}
