//! The tuned choice of hop, which takes the place of `closest_preceding_node` by default, and the
//! fingers that go with it. A textbook ring uses none of this.
//!
//! A known peer comes with all of its positions, and those lie all over the ring. They are *free
//! fingers*, thousands of them, which take a lookup most of the way in one hop. Lookups also go both
//! ways round, and among nearly equal hops take the one with the shortest round trip.

use std::time::Duration;

use super::{position::Position, ring::Ring};
use crate::{Id, Settings, id::turns};

/// How many positions on each side of the target are weighed against each other.
const CANDIDATES: usize = 4;
/// Differences in round-trip time well below this are noise.
const NOISE: Duration = Duration::from_millis(5);

/// Of the known positions that are nearer to `target` than ours, the one that promises the quickest
/// answer. `None` if our own lists show the target's successor.
pub(super) fn quickest_hop(
    ring: &Ring,
    target: Id,
    hops_so_far: u8,
    is_usable: impl Fn(&Position) -> bool + Copy,
) -> Option<Position> {
    if ring.neighbourhoods().iter().any(|lists| lists.reaches(target)) {
        return None;
    }
    let (list, gap, mean) = (ring.list_turns()?, ring.gap_turns(), ring.mean_round_trip());
    let own_distance = ring.neighbourhoods().iter().map(|own| own.id.distance(target)).min()?;
    let is_nearer = |position: &Position| position.id.distance(target) < own_distance;
    let ahead = ring.clockwise(target).take_while(is_nearer).filter(is_usable);
    let behind = ring.counterclockwise(target).take_while(is_nearer).filter(is_usable);

    // A lookup that has come far makes for its target, which keeps the longest ones short.
    let latency_counts = 1.0 / f64::from(1 + hops_so_far).powi(2);
    // In hops of mean latency: this one, and those that will probably follow it.
    let cost = |position: Position, may_be_the_successor: bool| {
        let round_trip = ring.round_trip(position.peer).unwrap_or(mean);
        let this_hop = (round_trip + NOISE).div_duration_f64(mean + NOISE);
        let distance = turns(position.id.distance(target));
        let is_last =
            if may_be_the_successor { chance_of_no_position(distance / gap) } else { 0.0 };
        latency_counts * this_hop + (1.0 - is_last) + hops_to_come_within_a_list(distance / list)
    };
    let ahead = ahead.take(CANDIDATES).enumerate().map(|(rank, at)| (cost(at, rank == 0), at));
    let behind = behind.take(CANDIDATES).map(|at| (cost(at, false), at));
    ahead.chain(behind).min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, position)| position)
}

/// The first position that we know after the target is its successor unless another lies between.
/// Positions fall at random, so a stretch of x mean gaps has none with the chance e^-x.
///
/// e^x is taken from its series, since `exp` rounds differently from one system to the next and a
/// seed must replay exactly.
fn chance_of_no_position(gaps: f64) -> f64 {
    1.0 / (1.0 + gaps * (1.0 + gaps * (1.0 / 2.0 + gaps / 6.0)))
}

/// The hops that a lookup needs, from x mean lists away, to reach a peer that lists the successor.
///
/// It needs one if this peer's list is shorter than x. A default list is the sum of six random
/// gaps, so its length is 1 give or take 1/√6, and x^5 / (1 + x^5) is an S-curve of about that
/// width. Hops after that one grow slowly with x. √x / 4 stands for them: it is no estimate, but what
/// ranks two far hops by their distance, and it costs a whole hop at sixteen lists.
fn hops_to_come_within_a_list(lists: f64) -> f64 {
    (1.0 - 1.0 / (1.0 + lists.powi(5))) + lists.sqrt() / 4.0
}

/// How far from each of our positions its fingers aim, both ways, as fractions of the ring.
///
/// They only bridge the distance between where a free finger lands and what a list reaches.
pub(super) fn finger_offsets(settings: &Settings, ring: &Ring) -> Vec<f64> {
    let Some(list) = ring.list_turns() else { return Vec::new() };
    // Free fingers lie 1 / their number apart, so no lookup is left further than about that from
    // its target. Three lists leave room for a few fingers however many free ones there are.
    let listed_peers = 2 * settings.successors * settings.positions;
    let free_fingers = listed_peers * (settings.positions - 1);
    let furthest = (1.0 / free_fingers.max(1) as f64).max(3.0 * list).min(0.5);
    // Our own list covers one length, and a finger's own lists cover one to each side of it. So the
    // first finger is of most use between one and two lengths out. Fingers 0.6 of a length apart
    // overlap enough to cover for a list that happens to be short, and closer ones add nothing.
    let (nearest, least_apart) = (1.5 * list, 0.6 * list);

    // The grid is the digits of a fixed base, so that a growing ring adds fingers and keeps those
    // that it has. One position can afford a wide table; many share the budget.
    let base = if settings.positions < 4 { 16 } else { 4 };
    let units = (1..32).map(|level| f64::from(base).powi(-level));
    let grid = units.flat_map(|unit| (1..base).rev().map(move |digit| unit * f64::from(digit)));

    let mut offsets = Vec::new();
    let mut last = f64::INFINITY;
    for offset in grid.skip_while(|&far| far > furthest).take_while(|&near| near >= nearest) {
        if last - offset >= least_apart {
            offsets.extend([offset, -offset]);
            last = offset;
        }
    }
    offsets
}
