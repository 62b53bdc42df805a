//! Judges a whole ring from its peers' reports. Tools use this; no peer needs it.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use rangemap::RangeInclusiveMap;

use crate::{
    Epoch, Id, Peer, Position, Presence, Range, Routing, Sector, Settings, View,
    charter::Amendments,
    placement,
    report::{RangeReport, Report, Serving},
};

/// Rebalancing stops when no peer stores more than this times its share.
const EVEN_ENOUGH: f64 = 1.07;

/// The reports of the peers that answered.
#[derive(Clone, Debug)]
pub struct Survey {
    /// The ring's settings.
    pub settings: Settings,
    /// The changes that are part of those.
    pub amendments: Amendments,
    /// The reports.
    pub reports: BTreeMap<Peer, Report>,
    /// The positions of the members, in order.
    pub ring: Vec<Position>,
    /// The latest view of each id for which any peer has one, in order.
    pub views: Vec<View>,
    /// The ids for which none has.
    pub viewless: Vec<Range>,
}

/// One way in which a ring is not settled.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    /// This peer is joining, moving, stopping or leaving.
    InMotion(Peer),
    /// This peer has stepped down because of its disk.
    SickDisk(Peer),
    /// The successor list or the predecessor of this position is wrong.
    Lists(Position),
    /// A finger of this position is stale or missing, in a textbook ring.
    Fingers(Position),
    /// No peer knows who holds these ids.
    NoView(Range),
    /// The range cannot change, or has no live replica, while these voters are missing.
    Blocked(Range, Vec<Peer>),
    /// The range has only this many live replicas.
    TooFewCopies(Range, usize),
    /// The range is not yet served by the peers that should, or lacks a live voter.
    Moving(Range),
    /// This peer still has a view or a copy of the range that it should not.
    Leftover(Range, Peer),
}

/// A blocked range, and the best that can be done for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Restart {
    /// The ids.
    pub range: Range,
    /// The highest epoch known for them.
    pub latest: Epoch,
    /// Whether that is the epoch of their own view. If not, no peer that answers has one.
    pub is_known: bool,
    /// The peer to restart it.
    pub source: Peer,
    /// What that peer has.
    pub copy: Remains,
}

/// What is left of a blocked range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Remains {
    /// No copy: its keys are lost.
    Nothing,
    /// An older copy: recent writes and deletes are undone.
    Stale,
    /// A replica of the latest view that any live peer knows. The missing peers could have gone
    /// on without it, and what they then wrote is undone.
    Unconfirmed,
    /// A replica of a view that is provably the latest.
    UpToDate,
}

impl Survey {
    /// Puts `reports` together, of a ring that was founded with these `settings`.
    pub fn new(settings: Settings, reports: impl IntoIterator<Item = Report>) -> Survey {
        let reports: BTreeMap<_, _> =
            reports.into_iter().map(|report| (report.peer, report)).collect();
        let mut amendments = Amendments::default();
        for report in reports.values() {
            amendments.merge(&report.amendments);
        }
        let settings = amendments.over(settings);
        let positions = reports.values().flat_map(|report| {
            let ids = report.routing.profile.iter().flat_map(|profile| &profile.positions);
            ids.map(|&id| Position { id, peer: report.peer })
        });
        let ring = positions.sorted_unstable().collect();

        // Within an epoch the owner's bounds count, since it may have cut the range.
        let all = reports.values().flat_map(|report| &report.data.ranges);
        let oldest_first: Vec<_> =
            all.sorted_by_key(|held| (held.view.epoch, held.serving != Serving::No)).collect();
        let latest: RangeInclusiveMap<Id, usize> = oldest_first
            .iter()
            .enumerate()
            .map(|(index, held)| (held.view.range.ids(), index))
            .collect();
        let views = latest
            .iter()
            .map(|(ids, &index)| oldest_first[index].view.over(ids.clone().into()))
            .collect();
        let viewless = latest.gaps(&Range::ALL.ids()).map(Range::from).collect();
        Survey { settings, amendments, reports, ring, views, viewless }
    }

    /// The positions once round, starting at the successor of `id`.
    pub fn clockwise(&self, id: Id) -> impl DoubleEndedIterator<Item = Position> + Clone {
        let (before, after) =
            self.ring.split_at(self.ring.partition_point(|position| position.id < id));
        after.iter().chain(before).copied()
    }

    /// Each position with its sector.
    pub fn sectors(&self) -> impl Iterator<Item = (Position, Sector)> {
        let pairs = self.ring.iter().circular_tuple_windows();
        pairs.map(|(before, &position)| (position, Sector { after: before.id, upto: position.id }))
    }

    /// Peers that did not answer, and have neither left nor been forgotten.
    pub fn missing(&self) -> BTreeSet<Peer> {
        let named = self.views.iter().flat_map(|view| view.peers());
        named.chain(self.lost()).filter(|peer| !self.reports.contains_key(peer)).collect()
    }

    /// Peers that answered us, but do not answer all their neighbours.
    pub fn cut_off(&self) -> BTreeSet<Peer> {
        self.lost().filter(|peer| self.reports.contains_key(peer)).collect()
    }

    /// The members in groups whose lists name only each other, largest first. There is just one group
    /// unless some peer has lost one that answers us.
    pub fn sides(&self) -> Vec<Vec<Peer>> {
        let members = self.reports.values().filter(|report| report.routing.profile.is_some());
        let mut unplaced: BTreeSet<Peer> = members.map(|report| report.peer).collect();
        if self.cut_off().is_empty() {
            return vec![unplaced.into_iter().collect()];
        }
        let mut sides = Vec::new();
        while let Some(first) = unplaced.pop_first() {
            let (mut side, mut next) = (vec![first], 0);
            while let Some(peer) = side.get(next) {
                let lists = self.reports[peer].routing.neighbourhoods.iter();
                let listed = lists.flat_map(|lists| lists.positions()).map(|at| at.peer);
                side.extend(listed.filter(|peer| unplaced.remove(peer)).collect_vec());
                next += 1;
            }
            sides.push(side);
        }
        sides.sort_by_key(|side| std::cmp::Reverse(side.len()));
        sides
    }

    fn lost(&self) -> impl Iterator<Item = Peer> {
        let lost = self.reports.values().flat_map(|report| &report.routing.lost);
        lost.filter(|lost| lost.profile.is_some()).map(|lost| lost.peer)
    }

    /// The share of the ring of which each peer is a replica.
    pub fn stored_shares(&self) -> BTreeMap<Peer, f64> {
        let mut shares = BTreeMap::new();
        for view in &self.views {
            for &peer in &view.replicas {
                *shares.entry(peer).or_default() += view.range.turns();
            }
        }
        shares
    }

    /// What each member is to store by its positions, as a multiple of its share by weight.
    pub fn loads(&self) -> BTreeMap<Peer, f64> {
        let mut shares: BTreeMap<Peer, f64> = BTreeMap::new();
        for (_, sector) in self.sectors() {
            let peers = self.clockwise(sector.upto).map(|position| position.peer);
            for replica in placement::replicas_along(peers, self.settings.replicas) {
                *shares.entry(replica).or_default() += sector.turns();
            }
        }
        let weight = |peer: &Peer| {
            self.reports[peer].routing.profile.as_ref().map_or(1.0, |profile| profile.weight)
        };
        let fair = shares.values().sum::<f64>() / shares.keys().map(weight).sum::<f64>();
        shares.iter().map(|(peer, share)| (*peer, share / weight(peer) / fair)).collect()
    }

    /// The member whose moving a position would best even out the ring, unless it is even enough.
    /// Those in `unhelpful` have had their turn in vain.
    pub fn next_to_move(&self, unhelpful: &BTreeSet<Peer>) -> Option<Peer> {
        let loads = self.loads();
        // An overfull peer can only shed to its neighbours, so it is the one that must move.
        let movers =
            loads.iter().filter(|&(peer, &load)| load > EVEN_ENOUGH && !unhelpful.contains(peer));
        movers.max_by(|a, b| a.1.total_cmp(b.1)).map(|(&peer, _)| peer)
    }

    /// What `peer` holds of `range`.
    pub fn holdings(&self, peer: Peer, range: Range) -> impl Iterator<Item = &RangeReport> {
        let all = self.reports.get(&peer).map_or(&[][..], |report| &report.data.ranges);
        let onward = &all[all.partition_point(|held| held.view.range.last() < range.first())..];
        onward.iter().take_while(move |held| held.view.range.first() <= range.last())
    }

    /// The ring is settled when there are none.
    pub fn faults(&self) -> impl Iterator<Item = Fault> {
        let viewless = self.viewless.iter().map(|&range| Fault::NoView(range));
        let views = self.views.iter().filter_map(|view| self.view_fault(view));
        viewless
            .chain(views)
            .chain(self.ring_faults())
            .chain(self.stale_fingers())
            .chain(self.leftovers())
    }

    /// The faults of the ring itself, leaving its data aside.
    pub fn ring_faults(&self) -> impl Iterator<Item = Fault> {
        let moving = self.reports.values().filter(|report| {
            report.presence != Presence::Present
                || report.routing.placing
                || report.routing.profile.is_none()
        });
        let misplaced =
            self.sectors().filter(|&(position, sector)| !self.has_right_lists(position, sector));
        moving
            .map(|report| match report.presence {
                Presence::Sick => Fault::SickDisk(report.peer),
                _ => Fault::InMotion(report.peer),
            })
            .chain(misplaced.map(|(position, _)| Fault::Lists(position)))
    }

    /// Tuned fingers may be stale for minutes, at the cost of a hop now and then.
    fn stale_fingers(&self) -> impl Iterator<Item = Fault> {
        let is_stale = |own: &&Position| {
            let all = self.reports[&own.peer].routing.fingers.iter();
            let mut fingers = all.filter(|finger| finger.from == own.id).peekable();
            fingers.peek().is_none()
                || fingers.any(|finger| finger.position != self.clockwise(finger.target).next())
        };
        let judged = self.ring.iter().filter(|_| self.settings.routing == Routing::Textbook);
        judged.filter(is_stale).copied().map(Fault::Fingers)
    }

    /// The successor list that `position` should have, and its predecessor list.
    pub fn right_lists(&self, position: Position) -> [Vec<Position>; 2] {
        let length = self.settings.successors.min(self.reports.len().saturating_sub(1));
        let list = |positions: &mut dyn Iterator<Item = Position>| {
            let others = positions.filter(|other| other.peer != position.peer);
            others.unique_by(|other| other.peer).take(length).collect()
        };
        [list(&mut self.clockwise(position.id)), list(&mut self.clockwise(position.id).rev())]
    }

    fn has_right_lists(&self, position: Position, sector: Sector) -> bool {
        let all = &self.reports[&position.peer].routing.neighbourhoods;
        let Some(lists) = all.iter().find(|lists| lists.id == position.id) else { return false };
        let others = self.clockwise(position.id).filter(|other| other.peer != position.peer);
        let length = self.settings.successors.min(self.reports.len() - 1);
        let predecessor =
            self.clockwise(sector.after).next().filter(|before| before.peer != position.peer);
        others.unique_by(|other| other.peer).take(length).eq(lists.successors.iter().copied())
            && lists.successors.len() <= length
            && predecessor.is_none_or(|before| lists.predecessors.first() == Some(&before))
    }

    fn view_fault(&self, view: &View) -> Option<Fault> {
        let is_missing = |peer| !self.reports.contains_key(&peer);
        if view.is_blocked(is_missing) {
            return Some(Fault::Blocked(
                view.range,
                view.voters.iter().copied().filter(|&p| is_missing(p)).collect(),
            ));
        }
        let peers = self.clockwise(view.range.last()).map(|position| position.peer).unique();
        let zoned = view.voters.iter().any(|voter| voter.zone() != crate::Zone::NONE);
        let peers: Vec<Peer> =
            peers.take(if zoned { 256 } else { self.settings.voters() }).collect();
        let replicas = placement::replicas(&peers, self.settings.replicas);
        let copies = view.replicas.iter().filter(|&&peer| !is_missing(peer)).count();
        if copies < replicas.len() {
            return Some(Fault::TooFewCopies(view.range, copies));
        }
        let at_rest = |held: &RangeReport| held.serving == Serving::AtRest && held.view == *view;
        let in_place = view.replicas == replicas
            && view.voters == placement::voters(&replicas, &peers, self.settings.voters())
            && self.clockwise(view.range.first()).next()
                == self.clockwise(view.range.last()).next()
            && self.holdings(view.owner(), view.range).any(at_rest);
        (!in_place).then_some(Fault::Moving(view.range))
    }

    fn leftovers(&self) -> impl Iterator<Item = Fault> {
        self.reports.values().flat_map(move |report| {
            let is_leftover = move |held: &&RangeReport| {
                let latest =
                    self.views.partition_point(|view| view.range.last() < held.view.range.first());
                let has_a_part = held.view.replicas.contains(&report.peer)
                    || held.released && held.view.voters.contains(&report.peer);
                !has_a_part || self.views[latest].epoch != held.view.epoch
            };
            report
                .data
                .ranges
                .iter()
                .filter(is_leftover)
                .map(|held| Fault::Leftover(held.view.range, report.peer))
        })
    }

    /// The ranges whose replicas report different records. Writes in flight differ too, so only
    /// a difference that lasts is a fault.
    pub fn diverging(&self) -> impl Iterator<Item = &View> {
        self.views.iter().filter(|view| {
            let held = view.replicas.iter().flat_map(|&peer| self.holdings(peer, view.range));
            !held.filter(|held| held.view == **view).filter_map(|held| held.summary).all_equal()
        })
    }

    /// The ranges that would be blocked, or left with one copy, if `peer` stopped now.
    pub fn needing(&self, peer: Peer) -> impl Iterator<Item = &View> {
        let is_missing = move |other| other == peer || !self.reports.contains_key(&other);
        self.views.iter().filter(move |view| {
            let copies = view.replicas.iter().filter(|&&replica| !is_missing(replica)).count();
            view.voters.contains(&peer)
                && (view.is_blocked(is_missing) || copies < self.settings.replicas.min(2))
        })
    }

    /// Whether some range is blocked that has `peer` among its voters, or whose voters nobody knows.
    pub fn waits_for(&self, peer: Peer) -> bool {
        let is_missing = |other| !self.reports.contains_key(&other);
        !self.viewless.is_empty()
            || self
                .views
                .iter()
                .any(|view| view.voters.contains(&peer) && view.is_blocked(is_missing))
    }

    /// What giving up on `forgotten` would restart. A range that some other missing peer could
    /// still unblock is left to wait for it; one with no view is taken only if `viewless_too`.
    pub fn restarts(&self, forgotten: &BTreeSet<Peer>, viewless_too: bool) -> Vec<Restart> {
        let newest = self.views.iter().map(|view| view.epoch).max().unwrap_or_default();
        let blocked =
            self.views.iter().filter(|view| view.is_blocked(|peer| forgotten.contains(&peer)));
        let mut restarts: Vec<Restart> = blocked.flat_map(|view| self.restart_view(view)).collect();
        for &range in self.viewless.iter().filter(|_| viewless_too) {
            let source = self.clockwise(range.last()).next().map(|position| position.peer);
            restarts.extend(source.map(|source| Restart {
                range,
                latest: newest,
                is_known: false,
                source,
                copy: Remains::Nothing,
            }));
        }
        restarts
    }

    /// Whether no view can have followed `view`: every majority has a voter that knows of none.
    fn is_provably_latest(&self, view: &View) -> bool {
        let knows_of_none = |&voter: &Peer| {
            self.reports.contains_key(&voter)
                && self
                    .holdings(voter, view.range)
                    .all(|held| held.view.epoch < view.epoch || !held.has_voted)
        };
        view.voters.iter().filter(|voter| !knows_of_none(voter)).count() < view.majority()
    }

    fn restart_view(&self, view: &View) -> Vec<Restart> {
        let is_the_latest = self.is_provably_latest(view);
        let held = self
            .reports
            .keys()
            .flat_map(|&peer| self.holdings(peer, view.range).map(move |held| (peer, held)));
        let offers = held.map(|(peer, held)| {
            let copy = match held.copy {
                _ if view.replicas.contains(&peer) && is_the_latest => Remains::UpToDate,
                _ if view.replicas.contains(&peer) => Remains::Unconfirmed,
                Some(_) => Remains::Stale,
                None => Remains::Nothing,
            };
            ((copy, held.copy), held.view.range.overlap(view.range).expect("it overlaps"), peer)
        });
        let best: RangeInclusiveMap<Id, (Peer, Remains)> =
            offers.sorted().map(|((copy, _), range, peer)| (range.ids(), (peer, copy))).collect();
        let latest = view.epoch;
        best.into_iter()
            .map(|(ids, (source, copy))| Restart {
                range: ids.into(),
                latest,
                is_known: true,
                source,
                copy,
            })
            .collect()
    }
}
