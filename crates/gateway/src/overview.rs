//! A ring as the dashboard draws it. Peers go by their place in a list and ids by their first 32
//! bits, which keeps a ring of thousands to a megabyte or two.

use std::collections::HashMap;

use chordial::{
    Bytes, Error, Id, Member, Settings, json,
    libp2p::PeerId,
    ring::{Arc, HotKey, Ring, State},
};
use futures::{Stream, StreamExt, TryStreamExt};
use serde::Serialize;
use serde_json::{Value, json};

const HOTTEST: usize = 10;
const MOST_KEYS: usize = 200;

/// What whoever runs a ring's peers knows of them, and the ring may not.
pub struct Fleet {
    /// `testnet` or `lab`.
    pub kind: &'static str,
    /// The ring's settings.
    pub settings: Settings,
    /// Every peer that it has started.
    pub peers: Vec<Launched>,
    /// The names of those that it has cut off from the rest.
    pub cut_off: Vec<String>,
}

/// One peer of a [`Fleet`].
pub struct Launched {
    /// Its name.
    pub name: String,
    /// What has become of it, unless it should be answering.
    pub fate: Option<&'static str>,
}

/// The answer to `GET /v1/overview`.
#[derive(Serialize)]
pub struct Overview {
    kind: &'static str,
    bits: Option<u32>,
    textbook: bool,
    replicas: usize,
    settled: bool,
    problems: Vec<String>,
    sides: usize,
    peers: Vec<Peer>,
    /// Both ends, the replicas, and the side that can serve it.
    ranges: Vec<(u32, u32, Vec<usize>, Option<usize>)>,
    hot: Vec<HotKey>,
}

#[derive(Default, Serialize)]
struct Peer {
    id: String,
    name: String,
    zone: Option<String>,
    state: String,
    side: Option<usize>,
    owned: f64,
    share: f64,
    keys: u64,
    bytes: u64,
    request_rate: f64,
    sending: bool,
    hidden: bool,
    positions: Vec<u32>,
}

/// The first 32 bits of `id`.
pub fn point(id: Id) -> u32 {
    (u128::from(id) >> 96) as u32
}

impl Overview {
    fn empty(settings: Settings) -> Overview {
        Overview {
            kind: "node",
            bits: settings.bits,
            textbook: settings.routing == chordial::Routing::Textbook,
            replicas: settings.replicas,
            settled: false,
            problems: Vec::new(),
            sides: 1,
            peers: Vec::new(),
            ranges: Vec::new(),
            hot: Vec::new(),
        }
    }

    /// Going by the ring alone.
    pub fn of(ring: &Ring) -> Overview {
        Overview::with_sides(ring, &ring.sides())
    }

    /// Of a `fleet`, whose `ring` may not answer.
    pub fn of_fleet(fleet: &Fleet, ring: Result<&Ring, String>) -> Overview {
        let mut overview = match ring {
            Err(problem) => Overview { problems: vec![problem], ..Overview::empty(fleet.settings) },
            Ok(ring) if fleet.cut_off.is_empty() => Overview::of(ring),
            // Its peers take seconds to notice.
            Ok(ring) => {
                let members = ring.sides().into_iter().flatten();
                let (cut_off, rest): (Vec<_>, _) =
                    members.partition(|member| fleet.cut_off.contains(&member.name));
                let mut overview = Overview::with_sides(ring, &[rest, cut_off]);
                overview.settled = false;
                overview
            }
        };
        overview.kind = fleet.kind;
        for Launched { name, fate } in &fleet.peers {
            let is_it = |peer: &&mut Peer| peer.name == *name && peer.state != "replaced";
            match (overview.peers.iter_mut().find(is_it), fate) {
                (Some(peer), Some(fate)) => peer.state = (*fate).into(),
                (Some(_), None) => {}
                (None, _) => {
                    let (id, name, state) = (name.clone(), name.clone(), fate.unwrap_or("joining"));
                    overview.peers.push(Peer { id, name, state: state.into(), ..Peer::default() });
                }
            }
        }
        overview
    }

    fn with_sides(ring: &Ring, sides: &[Vec<Member>]) -> Overview {
        let numbered = sides.iter().enumerate();
        let side_of: HashMap<PeerId, usize> = numbered
            .flat_map(|(side, peers)| peers.iter().map(move |peer| (peer.id, side)))
            .collect();
        let statuses = ring.peers();
        let place: HashMap<PeerId, usize> =
            statuses.iter().enumerate().map(|(place, status)| (status.member.id, place)).collect();
        // Of the lives of one name, the one that answers, or else the one that has most to hand over.
        let mut current = HashMap::new();
        for status in &statuses {
            let rank = (status.state != State::Missing, status.share);
            let best = current.entry(&status.name).or_insert((rank, status.member.id));
            if rank > best.0 {
                *best = (rank, status.member.id);
            }
        }
        let peers = statuses.iter().map(|status| {
            let is_missing = status.state == State::Missing;
            let is_replaced = is_missing && current[&status.name].1 != status.member.id;
            let last_known = is_missing.then(|| ring.last_positions(&status.member));
            Peer {
                id: status.member.id.to_string(),
                name: status.name.clone(),
                zone: status.zone.clone(),
                state: if is_replaced { "replaced".into() } else { status.state.to_string() },
                side: side_of.get(&status.member.id).copied(),
                owned: 0.0,
                share: status.share,
                keys: status.keys,
                bytes: status.bytes,
                request_rate: status.request_rate,
                sending: !status.transfers.is_empty(),
                hidden: status.hidden,
                positions: last_known
                    .as_ref()
                    .unwrap_or(&status.positions)
                    .iter()
                    .copied()
                    .map(point)
                    .collect(),
            }
        });
        let mut peers: Vec<Peer> = peers.collect();

        let serving_side = |arc: &Arc| {
            let on = |side, peers: &[Member]| {
                peers.iter().filter(|peer| side_of.get(&peer.id) == Some(&side)).count()
            };
            let can_serve = |&side: &usize| {
                2 * on(side, &arc.voters) > arc.voters.len() && on(side, &arc.replicas) > 0
            };
            if sides.len() > 1 {
                (0..sides.len()).find(can_serve)
            } else {
                (!arc.blocked).then_some(0)
            }
        };
        let mut ranges = Vec::new();
        for arc in ring.arcs() {
            let replicas: Vec<usize> = arc.replicas.iter().map(|peer| place[&peer.id]).collect();
            peers[replicas[0]].owned += arc.range.turns();
            ranges.push((
                point(arc.range.first()),
                point(arc.range.last()),
                replicas,
                serving_side(&arc),
            ));
        }
        let unknown = ring.unknown_ranges().iter();
        ranges.extend(
            unknown.map(|range| (point(range.first()), point(range.last()), Vec::new(), None)),
        );
        ranges.sort();

        let problems = ring.problems();
        Overview {
            settled: problems.is_empty(),
            problems,
            sides: sides.len(),
            peers,
            ranges,
            hot: ring.hottest().into_iter().take(HOTTEST).collect(),
            ..Overview::empty(ring.settings())
        }
    }
}

/// The answer to `GET /v1/overview/keys`: the first of `keys`, each with its id.
pub async fn first_keys(keys: impl Stream<Item = Result<Bytes, Error>>) -> Result<Value, Error> {
    let mut keys: Vec<Bytes> = keys.take(MOST_KEYS + 1).try_collect().await?;
    let more = keys.len() > MOST_KEYS;
    keys.truncate(MOST_KEYS);
    keys.sort_by_cached_key(|key| Id::of(key));
    let with_id = |key: &Bytes| {
        let mut object = json::key(key);
        object["id"] = Id::of(key).to_string().into();
        object
    };
    Ok(json!({ "keys": keys.iter().map(with_id).collect::<Value>(), "more": more }))
}
