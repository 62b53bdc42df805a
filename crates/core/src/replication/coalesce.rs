//! Joins neighbouring ranges of one sector, so that the number of views follows the ring's size
//! and not its history.

use super::{context::Cx, holding::Holding, range_table::RangeTable, view::View};
use crate::{Mark, Range, report::Serving};

const MOST_AT_ONCE: usize = 16;

/// Proposes one view for each run of like views in `sector`, and says if there is more to do.
pub(super) fn coalesce(cx: &mut Cx, table: &mut RangeTable, sector: Range) -> bool {
    let now = cx.io.now;
    let ready = |holding: &&Holding| {
        sector.covers(holding.view().range)
            // With no follower reading, and the replicas unchanged, nothing needs to drain.
            && holding.grants.until <= now
            && holding.owner().is_some_and(|owner| {
                owner.state(holding.view()) == Serving::AtRest
                    && now - owner.since() >= cx.io.timings.tidy
                    // The joined range has one last write, which must stand for all its parts.
                    && owner.is_drained()
            })
    };
    let alike = |left: &View, right: &View| {
        left.range.join(right.range).is_some()
            && (&left.members, left.epoch.lineage, &left.ancestors, left.given_up)
                == (&right.members, right.epoch.lineage, &right.ancestors, right.given_up)
    };
    if table.overlapping(sector).nth(1).is_none() {
        return false;
    }
    let views: Vec<View> =
        table.overlapping(sector).filter(ready).map(|h| h.view().clone()).collect();
    for run in
        views.chunk_by(alike).flat_map(|run| run.chunks(MOST_AT_ONCE)).filter(|run| run.len() > 1)
    {
        cx.io.mark(Mark::Coalesced);
        let latest = run.iter().max_by_key(|view| view.epoch).expect("a run has views");
        for (place, view) in run.iter().enumerate() {
            let holding = table.exactly(view).expect("just listed");
            holding.retire();
            // If the round fails, each view recovers by itself and finds the same roster.
            match place {
                0 => holding.proposer.propose(
                    cx.io,
                    cx.liveness,
                    run.to_vec(),
                    latest.next(latest.members.clone(), true),
                ),
                _ => holding.proposer.wait(cx.io),
            }
            holding.alarm.set(now);
        }
    }
    true
}
