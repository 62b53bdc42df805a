//! Looking into peers: their routing tables, their ranges and their hottest keys.

use std::collections::BTreeMap;

use chordial_core::{Finger, Peer, Position, report::Report};
use itertools::Itertools;
use serde::Serialize;

use super::{relays::Relayed, snapshot::Ring};
use crate::{Epoch, Id, Member, Range, Text, member::Names, serialize};

/// One peer's tables.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Inspection {
    /// The peer.
    pub peer: Member,
    /// Its name.
    pub name: String,
    /// How many other peers it knows, each with all of its positions.
    pub known_peers: usize,
    /// The tables of each of its positions.
    pub positions: Vec<PositionTables>,
    /// The ranges that it has to do with.
    pub ranges: Vec<RangeRole>,
    /// Whether some peers cannot dial it.
    pub hidden: bool,
    /// Its links that are not direct, those of clients too.
    pub relayed: Vec<Relayed>,
}

/// The tables of one position.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PositionTables {
    /// The position.
    #[serde(serialize_with = "serialize::display")]
    pub position: Id,
    /// Nearest first.
    pub predecessors: Vec<Entry>,
    /// Nearest first.
    pub successors: Vec<Entry>,
    /// From the furthest counterclockwise to the furthest clockwise.
    pub fingers: Vec<FingerEntry>,
}

/// Another peer's position in a table.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Entry {
    /// The peer.
    pub peer: Member,
    /// Its name.
    pub name: String,
    /// The position.
    #[serde(serialize_with = "serialize::display")]
    pub position: Id,
    /// Whether the table should not have it here, going by the peers that answer.
    pub stale: bool,
}

/// A finger.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct FingerEntry {
    /// How far it aims, as a fraction of the ring; negative is counterclockwise.
    pub reach: f64,
    /// The point that it aims at.
    #[serde(serialize_with = "serialize::display")]
    pub target: Id,
    /// That point's successor.
    #[serde(flatten)]
    pub entry: Entry,
    /// The true successor, if the entry is stale.
    pub should_be: Option<Entry>,
}

/// A peer's part in a range.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RangeRole {
    /// The ids.
    #[serde(serialize_with = "serialize::range")]
    pub range: Range,
    /// The latest epoch that it knows.
    #[serde(serialize_with = "serialize::display")]
    pub epoch: Epoch,
    /// `owner`, `replica`, `voter`, or `bystander` while it is receiving or dropping the range.
    pub role: &'static str,
    /// The owner first.
    pub replicas: Vec<Member>,
    /// The replicas first.
    pub voters: Vec<Member>,
    /// The keys that it stores in the range.
    pub keys: u64,
}

/// A much requested key.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct HotKey {
    /// The key as [`Text`], unless it has no value.
    pub key: Option<String>,
    /// Its place on the ring.
    #[serde(serialize_with = "serialize::display")]
    pub key_id: Id,
    /// Requests a second over the last half minute or so, at least.
    pub rate: f64,
    /// The peers that serve them.
    pub peers: Vec<Member>,
}

impl Inspection {
    pub(crate) fn new(report: &Report, ring: &Ring, names: Names) -> Inspection {
        let (peer, survey) = (names(report.peer), &ring.survey);
        let members = |peers: &[Peer]| peers.iter().copied().map(names).collect();
        let entry = |position: Position, stale| {
            let peer = names(position.peer);
            Entry { name: peer.name.clone(), peer, position: position.id, stale }
        };
        let finger = |finger: &Finger| {
            let position = finger.position?;
            let truth = survey.clockwise(finger.target).next().filter(|&truth| truth != position);
            Some(FingerEntry {
                reach: finger.turns,
                target: finger.target,
                entry: entry(position, truth.is_some()),
                should_be: truth.map(|truth| entry(truth, false)),
            })
        };
        let tables = report.routing.neighbourhoods.iter().map(|lists| {
            let [ahead, behind] = survey.right_lists(Position { id: lists.id, peer: report.peer });
            let judged = |list: &[Position], right: &[Position]| {
                list.iter().map(|at| entry(*at, !right.contains(at))).collect_vec()
            };
            let is_gone = |at: &Position| survey.ring.binary_search(at).is_err();
            let mut successors = judged(&lists.successors, &ahead);
            successors.extend(lists.beyond.iter().map(|at| entry(*at, is_gone(at))));
            let fingers = report.routing.fingers.iter().filter(|finger| finger.from == lists.id);
            let fingers = fingers.sorted_by(|a, b| a.turns.total_cmp(&b.turns));
            PositionTables {
                position: lists.id,
                predecessors: judged(&lists.predecessors, &behind),
                successors,
                fingers: fingers.filter_map(finger).collect(),
            }
        });
        let roles = report.data.ranges.iter().map(|held| RangeRole {
            range: held.view.range,
            epoch: held.view.epoch,
            role: match held.view.replicas.iter().position(|&replica| replica == peer.peer) {
                Some(0) => "owner",
                Some(_) => "replica",
                None if held.view.voters.contains(&peer.peer) => "voter",
                None => "bystander",
            },
            replicas: members(&held.view.replicas),
            voters: members(&held.view.voters),
            keys: held.summary.map_or(0, |summary| summary.keys),
        });
        let name = peer.name.clone();
        let known_peers = report.routing.known_peers;
        Inspection {
            peer: peer.clone(),
            name,
            known_peers,
            positions: tables.collect(),
            ranges: roles.collect(),
            hidden: peer.is_hidden(),
            relayed: Relayed::all_in(report, |peer| Some(names(peer))),
        }
    }
}

impl Ring {
    /// The ring's most requested keys, hottest first.
    pub fn hottest(&self) -> Vec<HotKey> {
        let mut keys: BTreeMap<Id, HotKey> = BTreeMap::new();
        for report in self.survey.reports.values() {
            for hot in &report.data.hottest {
                let key = hot.key.as_deref().map(|key| Text(key).to_string());
                let total = keys.entry(hot.id).or_insert(HotKey {
                    key,
                    key_id: hot.id,
                    rate: 0.0,
                    peers: Vec::new(),
                });
                total.rate += hot.rate;
                total.peers.push(self.members[&report.peer].clone());
            }
        }
        keys.into_values().sorted_by(|a, b| b.rate.total_cmp(&a.rate)).collect()
    }
}
