//! The latest view that this peer knows for each id that it has to do with.
//!
//! Invariant: for any id, the epoch here never goes down, across restarts too. When a peer lets go
//! of a range it keeps the epoch as a *floor*, so that it can never vote in an ended view anew.

use std::{collections::BTreeMap, sync::Arc};

use itertools::Itertools;
use rangemap::{RangeInclusiveMap, RangeInclusiveSet};

use super::{
    context::Cx,
    holding::{Durable, Holding},
    lease::Grants,
    owner::{Handover, Phase},
    paxos::Vote,
    view::{Members, Roster, View},
};
use crate::{DiskError, Epoch, Id, Mark, Peer, Range, Rows, Slot, Time, version::Lineage};

/// Past this many, a peer takes in only the views that name it.
const MAX_HOLDINGS: usize = 1 << 16;

#[derive(Default)]
pub(super) struct RangeTable {
    /// Disjoint, and keyed by their last id. They are large, and a tree's nodes are half empty.
    pub holdings: BTreeMap<Id, Box<Holding>>,
    floors: RangeInclusiveMap<Id, Epoch>,
}

impl RangeTable {
    pub fn restore(cx: &mut Cx, rows: &Rows) -> Result<RangeTable, DiskError> {
        let mut table = RangeTable::default();
        let mut floors: Vec<(Range, Epoch)> =
            rows.select(|slot| if let Slot::Floor(range) = slot { Some(range) } else { None })?;
        floors.sort_by_key(|&(_, epoch)| epoch);
        for (range, epoch) in floors {
            table.floors.insert(range.ids(), epoch);
            cx.store.erase(Slot::Floor(range));
        }
        // Saved again without the rows that later ones have covered.
        for (ids, epoch) in table.floors.iter() {
            cx.store.save(Slot::Floor(ids.clone().into()), epoch);
        }
        let saved: Vec<(Id, Durable)> =
            rows.select(|slot| if let Slot::Holding(last) = slot { Some(last) } else { None })?;
        for (_, durable) in saved {
            let grants = Grants::after_restart(cx.io, &durable.view, &cx.shared.longest_term);
            table.insert(Holding::new(cx, durable, grants, Phase::Retired, Handover::default()));
        }
        Ok(table)
    }

    fn insert(&mut self, holding: Holding) {
        self.holdings.insert(holding.view().range.last(), Box::new(holding));
    }

    pub fn assert_invariants(&self) {
        for (&last, holding) in &self.holdings {
            assert_eq!(last, holding.view().range.last(), "a holding is keyed by its last id");
            let floors = self.floors.overlapping(holding.view().range.ids());
            assert!(
                floors.into_iter().all(|(_, &floor)| floor <= holding.view().epoch),
                "a view is never below a floor"
            );
            holding.durable.vote.assert_invariants();
        }
        for (lower, upper) in self.holdings.values().tuple_windows() {
            assert!(
                lower.view().range.last() < upper.view().range.first(),
                "holdings are disjoint"
            );
        }
    }

    pub fn at(&mut self, id: Id) -> Option<&mut Holding> {
        let (_, holding) = self.holdings.range_mut(id..).next()?;
        holding.view().range.contains(id).then_some(holding)
    }

    /// The holding for exactly this range and epoch.
    pub fn exactly(&mut self, view: &View) -> Option<&mut Holding> {
        let holding = self.holdings.get_mut(&view.range.last())?;
        (holding.view().range == view.range && holding.view().epoch == view.epoch)
            .then_some(holding)
    }

    pub fn overlapping(&self, range: Range) -> impl Iterator<Item = &Holding> {
        let onward = self.holdings.range(range.first()..).map(|(_, holding)| &**holding);
        onward.take_while(move |holding| holding.view().range.first() <= range.last())
    }

    /// The parts of `range` for which we hold no view.
    pub fn gaps(&self, range: Range) -> Vec<Range> {
        let held: RangeInclusiveSet<Id> =
            self.overlapping(range).map(|h| h.view().range.ids()).collect();
        held.gaps(&range.ids()).map(Range::from).collect()
    }

    /// Makes `id` the last of its holding.
    pub fn cut_after(&mut self, cx: &mut Cx, id: Id) {
        let Some(range) = self.at(id).map(|holding| holding.view().range) else { return };
        if let (Some(lower), Some(upper)) = (range.upto(id), range.after(id)) {
            let whole = self.holdings.remove(&range.last()).expect("just found");
            for half in whole.cut(cx, lower, upper) {
                self.insert(half);
            }
        }
    }

    fn cut_around(&mut self, cx: &mut Cx, range: Range) {
        self.cut_after(cx, range.first().minus(1));
        self.cut_after(cx, range.last());
    }

    /// Takes in `view` wherever we know nothing as late, and its ends wherever we know it already.
    pub fn adopt(&mut self, cx: &mut Cx, view: &View) {
        if self.exactly(view).is_some() {
            return;
        }
        let takes_part = view.peers().any(|peer| peer == cx.io.me);
        if self.holdings.len() >= MAX_HOLDINGS && !takes_part {
            return;
        }
        for end in [view.range.first().minus(1), view.range.last()] {
            if self.at(end).is_some_and(|holding| holding.view().epoch == view.epoch) {
                self.cut_after(cx, end);
            }
        }
        let later_holdings =
            self.overlapping(view.range).map(Holding::view).filter(|held| held.epoch >= view.epoch);
        let later_floors =
            self.floors.overlapping(view.range.ids()).filter(|(_, floor)| **floor > view.epoch);
        let later_floors = later_floors.inspect(|_| cx.io.mark(Mark::ViewBelowFloor));
        let known: RangeInclusiveSet<Id> = later_holdings
            .map(|held| held.range.ids())
            .chain(later_floors.map(|(ids, _)| ids.clone()))
            .collect();
        for news in known.gaps(&view.range.ids()).map(Range::from) {
            self.cut_around(cx, news);
            // A copy that must still be merged keeps its own bounds, or we would lose track of it.
            let unmerged = |holding: &&Holding| {
                holding.durable.copy.as_ref().is_some_and(|copy| !view.includes(copy.epoch))
            };
            let apart: Vec<Range> =
                self.overlapping(news).filter(unmerged).map(|h| h.view().range).collect();
            let covered: RangeInclusiveSet<Id> = apart.iter().map(|range| range.ids()).collect();
            for part in covered.gaps(&news.ids()).map(Range::from).chain(apart) {
                self.replace(cx, view.over(part));
            }
        }
    }

    /// Puts `view` in place of the earlier holdings within its range.
    fn replace(&mut self, cx: &mut Cx, view: View) {
        tracing::debug!(?view, "adopted");
        let whole = self.gaps(view.range).is_empty();
        let lasts: Vec<Id> = self.overlapping(view.range).map(|h| h.view().range.last()).collect();
        let mut handover = Handover::default();
        let mut granted_until = Time::ZERO;
        let mut copies = Vec::new();
        let mut applied = Vec::new();
        for last in lasts {
            let old = self.holdings.remove(&last).expect("just listed");
            let is_first = old.view().range.first() == view.range.first();
            assert!(old.view().epoch < view.epoch, "an epoch never goes back");
            cx.store.erase(Slot::Holding(last));
            granted_until = granted_until.max(old.grants.until);
            copies.push(old.durable.copy.clone());
            applied.push(cx.store.take_applied(old.view().range));
            let Handover { outstanding, held } = old.into_handover(view.owner() == cx.io.me);
            handover.outstanding.append(outstanding, is_first);
            handover.held.extend(held);
        }
        // A replica has all of every part. Any other copy is only as good as its oldest part.
        let (copy, applied) = if view.replicas.contains(&cx.io.me) {
            (Some(view.roster.clone()), applied.into_iter().max())
        } else if whole {
            let oldest = copies.into_iter().min_by_key(|copy| copy.as_ref().map(|copy| copy.epoch));
            (oldest.flatten(), applied.into_iter().min())
        } else {
            (None, None)
        };
        cx.store.set_applied(view.range, applied.unwrap_or_default());
        let grants = Grants::inherit(granted_until, &view);
        let durable = Durable { view, vote: Vote::default(), copy };
        self.insert(Holding::new(cx, durable, grants, Phase::Fresh, handover));
    }

    pub fn release(&mut self, cx: &mut Cx, range: Range) {
        if self.at(range.last()).is_some_and(|holding| holding.is_released(range))
            && let Some(holding) = self.holdings.remove(&range.last())
        {
            self.floors.insert(range.ids(), holding.view().epoch);
            cx.store.erase(Slot::Holding(range.last()));
            cx.store.take_applied(range);
            cx.store.save(Slot::Floor(range), &holding.view().epoch);
        }
    }

    /// Starts a new lineage for `range` from whatever records we have, above epoch `latest`.
    /// `witnesses` become its voters, so that it takes no write before it has a second copy.
    pub fn restart(&mut self, cx: &mut Cx, range: Range, latest: Epoch, witnesses: &[Peer]) {
        self.cut_around(cx, range);

        let held = self
            .overlapping(range)
            .map(|holding| (holding.view().range, Some(holding.durable.clone())));
        let parts: Vec<_> =
            held.chain(self.gaps(range).into_iter().map(|gap| (gap, None))).collect();
        for (range, old) in parts {
            let floors = self.floors.overlapping(range.ids()).map(|(_, &floor)| floor);
            let known = floors.chain(old.as_ref().map(|old| old.view.epoch));
            let latest = known.fold(latest, Epoch::max);
            let generation = latest.lineage.generation.saturating_add(1);

            let mut voters = vec![cx.io.me];
            for &peer in old.iter().flat_map(|old| &old.view.voters).chain(witnesses) {
                if voters.len() < cx.io.settings.voters()
                    && !voters.contains(&peer)
                    && cx.liveness.is_staying(peer)
                {
                    voters.push(peer);
                }
            }
            let members = Members { replicas: vec![cx.io.me], voters, away: Vec::new() };
            let mut roster =
                Roster::first(Lineage { generation, id: cx.io.nonce() as u32 }, members);
            // With no view, there is no telling the writes that came before from those that come after.
            roster.given_up = old.is_some().then_some(latest);
            if let Some(copy) = old.as_ref().and_then(|old| old.provenance(cx.store)) {
                roster.absorb(&copy);
            }
            let view = View { range, roster: Arc::new(roster) };
            tracing::warn!(%range, "restarting a blocked range as a new lineage");
            cx.announce(old.as_ref().map_or(&view, |old| &old.view), view.clone());
        }
    }
}
