//! How evenly chosen positions spread keys, and how few they move, beside other schemes.

use std::{collections::BTreeSet, time::Duration};

use chordial_core::{
    Id, Peer, Position, Query, Settings, Timings, Zone, placement::replicas_along, report::Detail,
};
use itertools::Itertools;
use rand::{RngExt, SeedableRng};
use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{Host, HostSpec, Latency, Rng, routing::Overlay};

/// Joins and leaves to average over.
const CHANGES: usize = 4;
/// For spread and load: how many clients there are, and what share of the peers each is unaware of.
const CLIENT_VIEWS: usize = 8;
const UNAWARE_OF: f64 = 0.1;

/// The figures for one size of ring.
#[derive(Clone, Debug, Serialize)]
pub struct Balance {
    /// The size.
    pub peers: usize,
    /// The fullest peer's share of the ring over the mean, with chosen positions.
    pub peak_to_mean: f64,
    /// The copies that a join moves over the joiner's fair share, with chosen positions.
    pub moved_on_join: f64,
    /// Each scheme, measured on real keys.
    pub schemes: Vec<Figures>,
    /// What churn does to `peak_to_mean`, if asked for.
    #[serde(flatten)]
    pub churned: Option<Churned>,
}

/// `peak_to_mean` after each of three steps in turn.
#[derive(Clone, Debug, Serialize)]
pub struct Churned {
    /// Every peer has left, and a new one has joined in its place.
    pub after_replacing_all: f64,
    /// A quarter of the peers has left.
    pub after_a_quarter_left: f64,
    /// The ring was rebalanced.
    pub after_rebalance: f64,
    /// How many positions that moved.
    pub positions_moved: usize,
}

/// The figures of one scheme.
#[derive(Clone, Debug, Serialize)]
pub struct Figures {
    /// Its name.
    pub scheme: &'static str,
    /// The fullest peer over the mean, by copies of sequential keys.
    pub peak_keys: f64,
    /// The same by bytes, with log-normal value sizes.
    pub peak_bytes: f64,
    /// The copies that a join moves, as a multiple of the ideal.
    pub moved_on_join: f64,
    /// The same for a leave.
    pub moved_on_leave: f64,
    /// The share of a join's moves that go to a peer other than the joiner.
    pub moved_between_stayers: f64,
    /// Karger's spread: the mean number of owners that clients with different views give a key.
    pub spread: f64,
    /// Karger's load: the most keys that those clients send to one peer, over the mean of one view.
    pub load: f64,
}

enum Scheme {
    Ring(Vec<Position>),
    Rendezvous,
    Modulo,
}

fn peer(number: usize) -> Peer {
    Peer::new(number as u64, Zone::NONE)
}

impl Scheme {
    fn random_ring(rng: &mut Rng, peers: usize, positions: usize) -> Scheme {
        let all = (0..peers * positions)
            .map(|n| Position { id: rng.random::<u128>().into(), peer: peer(n % peers) });
        Scheme::Ring(all.sorted().collect())
    }

    /// The replicas of each key, when only the peers numbered in `present` are there.
    fn assign(&self, keys: &[Id], present: &BTreeSet<usize>, copies: usize) -> Vec<Vec<usize>> {
        let listed: Vec<usize> = present.iter().copied().collect();
        match self {
            Scheme::Ring(all) => {
                let ring: Vec<_> = all
                    .iter()
                    .filter(|position| present.contains(&Host::from(position.peer).0))
                    .collect();
                let replicas = |&key: &Id| {
                    let (before, after) =
                        ring.split_at(ring.partition_point(|position| position.id < key));
                    let peers = replicas_along(
                        after.iter().chain(before).map(|position| position.peer),
                        copies,
                    );
                    peers.into_iter().map(|peer| Host::from(peer).0).collect()
                };
                keys.iter().map(replicas).collect()
            }
            Scheme::Rendezvous => {
                let score = |key: Id, peer: usize| {
                    xxh3_64_with_seed(&(peer as u64).to_le_bytes(), u128::from(key) as u64)
                };
                let best = |&key: &Id| {
                    listed
                        .iter()
                        .copied()
                        .k_largest_by_key(copies, |&peer| score(key, peer))
                        .collect()
                };
                keys.iter().map(best).collect()
            }
            Scheme::Modulo => {
                let from = |&key: &Id| {
                    listed
                        .iter()
                        .copied()
                        .cycle()
                        .skip((u128::from(key) % listed.len() as u128) as usize)
                };
                keys.iter().map(|key| from(key).take(copies.min(listed.len())).collect()).collect()
            }
        }
    }

    /// The scheme knows [`CHANGES`] more peers than `peers`, which join in order.
    fn measure(
        &self,
        scheme: &'static str,
        rng: &mut Rng,
        peers: usize,
        keys: &[Id],
        sizes: &[f64],
        copies: usize,
    ) -> Figures {
        let all: BTreeSet<usize> = (0..peers).collect();
        let placed = self.assign(keys, &all, copies);
        let peak = |weight: &dyn Fn(usize) -> f64| {
            let mut loads = vec![0.0; peers];
            for (key, holders) in placed.iter().enumerate() {
                for &peer in holders {
                    loads[peer] += weight(key);
                }
            }
            loads.iter().copied().fold(0.0, f64::max) * peers as f64 / loads.iter().sum::<f64>()
        };

        // A few hundred keys a peer are plenty to count moves by.
        let sample = &keys[..keys.len().min(200 * peers).min(50_000)];
        let arrivals = |before: &BTreeSet<usize>, after: &BTreeSet<usize>| {
            let pairs = self
                .assign(sample, before, copies)
                .into_iter()
                .zip(self.assign(sample, after, copies));
            pairs
                .flat_map(|(old, new)| new.into_iter().filter(move |peer| !old.contains(peer)))
                .collect::<Vec<_>>()
        };
        let ideal = |peers: usize| (sample.len() * copies.min(peers)) as f64 / peers as f64;
        let (mut joins, mut leaves, mut strays, mut moves) = (0.0, 0.0, 0, 0);
        for joiner in peers..peers + CHANGES {
            let moved = arrivals(&(0..joiner).collect(), &(0..=joiner).collect());
            joins += moved.len() as f64 / ideal(joiner + 1);
            strays += moved.iter().filter(|&&to| to != joiner).count();
            moves += moved.len();
            let leaver = rng.random_range(0..peers);
            leaves += arrivals(&all, &all.iter().copied().filter(|&peer| peer != leaver).collect())
                .len() as f64
                / ideal(peers);
        }

        let mut sent = BTreeSet::new();
        for _ in 0..CLIENT_VIEWS {
            let known =
                (0..peers).filter(|&peer| peer == 0 || !rng.random_bool(UNAWARE_OF)).collect();
            sent.extend(
                self.assign(sample, &known, 1)
                    .into_iter()
                    .enumerate()
                    .map(|(key, owner)| (owner[0], key)),
            );
        }
        let busiest = sent
            .iter()
            .dedup_by_with_count(|a, b| a.0 == b.0)
            .map(|(count, _)| count)
            .max()
            .unwrap_or(0);
        Figures {
            scheme,
            peak_keys: peak(&|_| 1.0),
            peak_bytes: peak(&|key| sizes[key]),
            moved_on_join: joins / CHANGES as f64,
            moved_on_leave: leaves / CHANGES as f64,
            moved_between_stayers: strays as f64 / moves.max(1) as f64,
            spread: sent.len() as f64 / sample.len() as f64,
            load: (busiest * peers) as f64 / sample.len() as f64,
        }
    }
}

/// Grows a ring of `peers`, two or more, by the real protocol, and measures it with `keys` keys.
/// `progress` hears of each join.
pub fn run(
    seed: u64,
    settings: Settings,
    peers: usize,
    keys: usize,
    churn: bool,
    progress: &mut dyn FnMut(usize),
) -> Balance {
    let mut overlay = Overlay::new(
        seed,
        settings,
        Timings::default(),
        Latency::Fixed(Duration::from_micros(100)),
        HostSpec::default(),
    );
    while overlay.members.len() < peers {
        overlay.join(1);
        progress(overlay.members.len());
    }
    let peak_to_mean = peak(&mut overlay);
    let mut shares = 0.0;
    for _ in 0..CHANGES {
        overlay.join(1);
        let joiner = overlay.world.peer(*overlay.members.last().expect("it joined"));
        shares += overlay.world.survey(Detail::Totals).loads()[&joiner];
    }

    let rng = &mut Rng::seed_from_u64(seed);
    let keys: Vec<Id> =
        (0..keys).map(|number| Id::of(format!("user-{number}").as_bytes())).collect();
    let sizes = rand_distr::LogNormal::new(6.0, 1.5).expect("a valid distribution");
    let sizes: Vec<f64> = keys.iter().map(|_| rng.sample(sizes)).collect();
    let schemes = [
        ("chordial", Scheme::Ring(overlay.world.survey(Detail::Totals).ring)),
        ("one position", Scheme::random_ring(rng, peers + CHANGES, 1)),
        ("random positions", Scheme::random_ring(rng, peers + CHANGES, settings.positions)),
        ("rendezvous", Scheme::Rendezvous),
        ("hash mod N", Scheme::Modulo),
    ];
    let schemes = schemes
        .map(|(name, scheme)| scheme.measure(name, rng, peers, &keys, &sizes, settings.replicas))
        .into();
    let churned = churn.then(|| put_through_churn(&mut overlay, peers, progress));
    Balance { peers, peak_to_mean, moved_on_join: shares / CHANGES as f64, schemes, churned }
}

fn peak(overlay: &mut Overlay) -> f64 {
    overlay.run_for(Duration::from_secs(1));
    overlay.world.survey(Detail::Totals).loads().into_values().fold(0.0, f64::max)
}

fn put_through_churn(
    overlay: &mut Overlay,
    peers: usize,
    progress: &mut dyn FnMut(usize),
) -> Churned {
    let mut old = overlay.members.len();
    while old > 0 {
        let index = overlay.world.rng.random_range(0..old);
        overlay.remove(index, false);
        overlay.run_for(Duration::from_millis(20));
        overlay.join(usize::from(overlay.members.len() < peers));
        old -= 1;
        progress(peers.saturating_sub(old));
    }
    let after_replacing_all = peak(overlay);
    for _ in 0..peers / 4 {
        let index = overlay.world.rng.random_range(0..overlay.members.len());
        overlay.remove(index, false);
    }
    let after_a_quarter_left = peak(overlay);

    let mut survey = overlay.world.survey(Detail::Totals);
    let mut unhelpful = BTreeSet::new();
    let mut positions_moved = 0;
    while let Some(peer) = survey.next_to_move(&unhelpful) {
        overlay.world.query(peer.into(), Query::Reposition(None, 1));
        overlay.run_for(Duration::from_millis(20));
        let before = std::mem::replace(&mut survey, overlay.world.survey(Detail::Totals));
        if before.ring == survey.ring {
            unhelpful.insert(peer);
        } else {
            positions_moved += 1;
        }
    }
    Churned {
        after_replacing_all,
        after_a_quarter_left,
        after_rebalance: peak(overlay),
        positions_moved,
    }
}
