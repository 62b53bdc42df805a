//! A ring at one moment, and what is wrong with it.

use std::collections::{BTreeMap, BTreeSet};

use chordial_core::{
    Peer, Positions,
    survey::{Fault, Survey},
};
use itertools::Itertools;

use crate::{Error, Member, Result, Setting, Settings};

/// A problem names this many of the peers that have it.
const MOST_NAMED: usize = 16;

/// A ring as its peers described it just now.
#[derive(Clone, Debug)]
pub struct Ring {
    pub(super) survey: Survey,
    pub(super) members: BTreeMap<Peer, Member>,
}

impl Ring {
    pub(crate) fn new(survey: Survey, members: BTreeMap<Peer, Member>) -> Ring {
        Ring { survey, members }
    }

    /// The ring's settings.
    pub fn settings(&self) -> Settings {
        self.survey.settings
    }

    /// The settings that can be [changed](crate::Node::set), as they are now.
    pub fn changeable_settings(&self) -> Vec<Setting> {
        let Settings { replicas, repair_delay, forget_after, .. } = self.settings();
        vec![
            Setting::Replicas(replicas),
            Setting::RepairDelay(repair_delay),
            Setting::ForgetAfter(forget_after),
            Setting::Throttle(self.survey.amendments.throttle()),
        ]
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
                "no peer has a place yet; if the ring is new, it is yet to be founded".into(),
            ];
        }
        let (mut ranges, mut peers) =
            (BTreeMap::<String, usize>::new(), BTreeMap::<&str, BTreeSet<Peer>>::new());
        let mut of_a_range = |problem: &str| *ranges.entry(problem.into()).or_default() += 1;
        let mut of_a_peer = |problem, peer| _ = peers.entry(problem).or_default().insert(peer);
        let mut sick = BTreeSet::new();
        for fault in self.survey.faults() {
            match fault {
                Fault::NoView(_) => {
                    of_a_range("every holder is missing; wait for them, or forget them");
                }
                Fault::Blocked(_, missing) => {
                    of_a_range("blocked");
                    for peer in missing {
                        of_a_peer(
                            "block ranges by being missing; bring them back, or forget them",
                            peer,
                        );
                    }
                }
                Fault::TooFewCopies(_, copies) => {
                    of_a_range(&format!("only {copies} of the copies can be reached"));
                }
                Fault::Moving(_) => of_a_range("moving to other peers, or short of a voter"),
                Fault::Leftover(_, peer) => {
                    of_a_peer("old copies or views are yet to be dropped", peer);
                }
                Fault::SickDisk(peer) => _ = sick.insert(peer),
                Fault::InMotion(peer) => of_a_peer("joining, moving, stopping or leaving", peer),
                Fault::Fingers(at) => of_a_peer("fingers are not right yet", at.peer),
                Fault::Lists(at) => of_a_peer("successor lists are not right yet", at.peer),
            }
        }
        if let [_, cut_off @ ..] = &self.survey.sides()[..]
            && !cut_off.is_empty()
        {
            let cut_off = cut_off.iter().flatten().copied().collect();
            peers.insert("cut off from the other peers, since the network is split", cut_off);
        } else if !self.is_settled() && !self.survey.cut_off().is_empty() {
            peers.insert(
                "not reachable from all other peers; the network may be split",
                self.survey.cut_off(),
            );
        }
        // All else that is amiss with such a peer follows from its having stepped down.
        peers.retain(|_, peers| {
            peers.retain(|peer| !sick.contains(peer));
            !peers.is_empty()
        });
        if !sick.is_empty() {
            peers.insert(
                "stepped down, since its disk hangs or is far slower than the others",
                sick,
            );
        }
        let ranges = ranges
            .into_iter()
            .map(|(problem, count)| format!("{count} of {} ranges: {problem}", self.range_count()));
        let names = |peers: BTreeSet<Peer>| {
            let names = peers.iter().map(|peer| self.members[peer].to_string()).sorted();
            match peers.len().saturating_sub(MOST_NAMED) {
                0 => { names }.join(", "),
                more => format!("{} and {more} more", names.take(MOST_NAMED).join(", ")),
            }
        };
        ranges
            .chain(peers.into_iter().map(|(problem, peers)| format!("{}: {problem}", names(peers))))
            .collect()
    }

    /// Whether some range serves nothing until missing peers return or are forgotten.
    pub fn is_blocked(&self) -> bool {
        self.is_founded()
            && self
                .survey
                .faults()
                .any(|fault| matches!(fault, Fault::Blocked(..) | Fault::NoView(_)))
    }

    /// Whether a peer is joining or leaving, or a range that could be is yet to be handed over.
    pub fn is_moving(&self) -> bool {
        self.survey.faults().any(|fault| matches!(fault, Fault::InMotion(_) | Fault::Moving(_)))
            || self.missing().is_empty()
                && self.survey.faults().any(|fault| matches!(fault, Fault::TooFewCopies(..)))
    }

    /// The groups of peers that have lost each other, largest first. A ring that is whole has one.
    pub fn sides(&self) -> Vec<Vec<Member>> {
        let members =
            |side: Vec<Peer>| side.iter().map(|peer| self.members[peer].clone()).collect();
        self.survey.sides().into_iter().map(members).collect()
    }

    /// The ranges whose replicas differ, if it was looked at in full.
    pub(crate) fn diverging(&self) -> Vec<crate::Range> {
        self.survey.diverging().map(|view| view.range).collect()
    }

    /// What is in order for now, but leaves the ring open to a single failure.
    pub fn warnings(&self) -> Vec<String> {
        self.reach_warning().into_iter().chain(self.size_warning()).collect()
    }

    /// A ring that has shrunk around its missing peers passes for settled, with fewer copies.
    fn size_warning(&self) -> Option<String> {
        let members = self.survey.ring.iter().map(|position| position.peer).unique().count();
        let (replicas, missing) = (self.settings().replicas, self.missing());
        (members < replicas && !missing.is_empty()).then(|| {
            let missing = missing.iter().join(", ");
            format!("keys have at most {members} of their {replicas} copies; bring back {missing}, or add peers")
        })
    }

    /// Whether any peer has a place in it.
    pub fn is_founded(&self) -> bool {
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

    /// The peer with this name, or with this text of four characters or more in its id.
    pub fn find(&self, name: &str) -> Result<Member> {
        let missing = self.survey.missing();
        let mut found = self.members.values().filter(|member| member.name == name).collect_vec();
        // A short name of a peer that is gone could well be in the id of another.
        if found.is_empty() && name.len() >= 4 {
            found.extend(
                self.members.values().filter(|member| member.id.to_string().contains(name)),
            );
        }
        // Names get reused, so a peer that is in the ring goes before one that is only remembered.
        let standing = |member: &&Member| {
            (self.survey.reports.contains_key(&member.peer), missing.contains(&member.peer))
        };
        match found.into_iter().max_set_by_key(standing).as_slice() {
            [] => Err(Error::NoSuchPeer(name.to_owned())),
            &[member] => Ok(member.clone()),
            several => Err(Error::AmbiguousPeer {
                name: name.to_owned(),
                candidates: several.iter().copied().cloned().collect(),
            }),
        }
    }

    /// The peers that `forget` means by `name`: the missing ones of that name, even if one that
    /// answers has it too. If there is none, the peer that [`Ring::find`] gives.
    pub fn find_missing(&self, name: &str) -> Result<Vec<Member>> {
        let mut missing = self.missing();
        missing.retain(|member| member.name == name);
        if missing.is_empty() { Ok(vec![self.find(name)?]) } else { Ok(missing) }
    }

    /// How many ranges would be blocked, or left with one copy, if `peer` stopped now.
    pub fn ranges_needing(&self, peer: &Member) -> usize {
        self.survey.needing(peer.peer).count()
    }

    pub(super) fn waits_for(&self, peer: &Member) -> bool {
        self.survey.waits_for(peer.peer)
    }

    /// The positions and the weight of the peer that `heir` is to replace.
    pub(crate) fn inheritance(mut self, heir: &Member, name: &str) -> Result<(Positions, f64)> {
        // It may well have the same name.
        self.members.remove(&heir.peer);
        let peer = self.find(name)?.peer;
        let own = self.survey.reports.get(&peer).and_then(|report| report.routing.profile.as_ref());
        let mut lost = self.survey.reports.values().flat_map(|report| &report.routing.lost);
        let remembered =
            || lost.find_map(|lost| lost.profile.as_ref().filter(|_| lost.peer == peer));
        let profile = own.or_else(remembered).ok_or(Error::Usage(
            "no peer remembers that peer's positions; join without replacing it",
        ))?;
        Ok((Positions::Replacing(peer, profile.positions.clone()), profile.weight))
    }
}
