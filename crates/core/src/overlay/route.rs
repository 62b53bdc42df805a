//! Chooses the next hop of a lookup.
//!
//! A lookup first *approaches* its target: each hop is nearer than the last. Once a peer's lists
//! show the target, the lookup is *closing*: each hop goes to the target's best known successor,
//! which is nearer clockwise than the last. Both measures shrink, so no lookup loops.

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Cx, Position, fingers::Fingers, table::Table};
use crate::{Id, Peer, Routing, id::turns, time::ms};

/// How many positions on each side of the target are weighed against each other.
const CANDIDATES: usize = 4;
/// Differences in round-trip time well below this are noise.
const NOISE: Duration = ms(5);

pub(super) enum Step {
    /// Our position at this id is the target's successor.
    Arrived(Id),
    Approach(Position),
    Close(Position),
}

/// `skipped` have already failed to take this lookup.
pub(super) fn next_hop(
    cx: &Cx,
    fingers: &Fingers,
    target: Id,
    closing: bool,
    hops: u8,
    skipped: &[Peer],
) -> Option<Step> {
    let successor = cx.table.clockwise(target).find(|p| !skipped.contains(&p.peer))?;
    if successor.peer == cx.io.me {
        // If nobody before us has tried the true owner, one slow answer is too little to pass it
        // by.
        let tried_once = |p: &Position| skipped.iter().filter(|&&peer| peer == p.peer).count() == 1;
        let owner = cx.table.clockwise(target).next().filter(|p| !closing && tried_once(p));
        return Some(owner.map_or(Step::Arrived(successor.id), Step::Close));
    }
    // A late peer may still be the owner, so only the approach avoids it.
    let usable = |p: &Position| !skipped.contains(&p.peer) && !cx.liveness.is_late(cx.io, p.peer);
    let approach = match cx.io.settings.routing {
        _ if closing => None,
        Routing::Textbook => closest_preceding(cx, fingers, target, usable),
        Routing::Tuned if cx.table.reaches(target) => None,
        Routing::Tuned => quickest(cx, target, hops, usable),
    };
    Some(approach.map_or(Step::Close(successor), Step::Approach))
}

/// The paper's `closest_preceding_node`, over fingers and successors.
fn closest_preceding(
    cx: &Cx,
    fingers: &Fingers,
    target: Id,
    usable: impl Fn(&Position) -> bool,
) -> Option<Position> {
    let in_the_papers_tables = |position: &Position| {
        cx.table.homes().iter().any(|home| home.successors.contains(position))
            || fingers.iter().any(|finger| finger.position == Some(*position))
    };
    let mut between = cx.table.counterclockwise(target).take_while(|p| p.peer != cx.io.me);
    between.find(|position| usable(position) && in_the_papers_tables(position))
}

/// Of the known positions around `target`, the one that promises the quickest answer.
fn quickest(
    cx: &Cx,
    target: Id,
    hops: u8,
    usable: impl Fn(&Position) -> bool + Copy,
) -> Option<Position> {
    let table = &*cx.table;
    let list = table.list_turns()?;
    let gap = list / cx.io.settings.successors as f64;
    let own_distance = table.homes().iter().map(|home| home.id.distance(target)).min()?;
    let nearer = |position: &Position| position.id.distance(target) < own_distance;
    let ahead = table.clockwise(target).take_while(nearer).filter(usable).take(CANDIDATES);
    let behind = table.counterclockwise(target).take_while(nearer).filter(usable).take(CANDIDATES);
    let mean = table.mean_round_trip();
    // A lookup that has come far makes for its target, which keeps the longest ones short.
    let thrift = 1.0 / f64::from(1 + hops).powi(2);

    // The cost is in hops of mean latency: this one, and those that will probably follow.
    let cost = |position: Position, may_own: bool| {
        let distance = turns(position.id.distance(target));
        let gaps = distance / gap;
        let lists = distance / list;
        let owns =
            if may_own { 1.0 / (1.0 + gaps * (1.0 + gaps * (0.5 + gaps / 6.0))) } else { 0.0 };
        let out_of_its_reach = 1.0 - 1.0 / (1.0 + lists.powi(5));
        let round_trip = table.round_trip(position.peer).unwrap_or(mean);
        let this_hop = (round_trip + NOISE).div_duration_f64(mean + NOISE);
        thrift * this_hop + (1.0 - owns) + out_of_its_reach + 0.25 * lists.sqrt()
    };
    let ahead = ahead.enumerate().map(|(rank, position)| (cost(position, rank == 0), position));
    let behind = behind.map(|position| (cost(position, false), position));
    ahead.chain(behind).min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, position)| position)
}

/// The entry that chose a hop.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum By {
    /// This entry of a successor list, counted from 1.
    Successor(usize),
    /// This entry of a predecessor list, counted from 1.
    Predecessor(usize),
    /// The finger that aims this fraction of the ring away; negative is counterclockwise.
    Finger(f64),
    /// Another position of a peer that is known through a list or a finger.
    FreeFinger,
    /// A cached view.
    Cache,
    /// The view that the last peer sent in place of an answer.
    Redirect,
}

impl By {
    pub(super) fn of(table: &Table, fingers: &Fingers, position: Position) -> By {
        let rank = |list: &[Position]| list.iter().position(|&p| p == position).map(|at| at + 1);
        let homes = || table.homes().iter();
        let finger = || fingers.iter().find(|finger| finger.position == Some(position));
        (homes().filter_map(|home| rank(&home.successors)).min().map(By::Successor))
            .or_else(|| finger().map(|finger| By::Finger(finger.turns)))
            .or_else(|| {
                homes().filter_map(|home| rank(&home.predecessors)).min().map(By::Predecessor)
            })
            .unwrap_or(By::FreeFinger)
    }
}

impl fmt::Display for By {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            By::Successor(rank) => write!(f, "successor {rank}"),
            By::Predecessor(rank) => write!(f, "predecessor {rank}"),
            By::Finger(turns) => {
                let sign = if turns < 0.0 { '-' } else { '+' };
                write!(f, "finger {sign}1/{:.0}", 1.0 / turns.abs())
            }
            By::FreeFinger => f.write_str("free finger"),
            By::Cache => f.write_str("cache"),
            By::Redirect => f.write_str("redirect"),
        }
    }
}
