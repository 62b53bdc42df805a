//! How an owner answers requests.

use std::{collections::BTreeSet, time::Duration};

use super::{
    arrival::{Arrival, Held},
    context::Cx,
    fetches::Priority,
    journal::{Answer, Journal, Kind, has_enough_copies},
    lease::Lease,
    message::Progress,
    view::View,
};
use crate::{
    Call, Change, Id, List, Mark, Op, Outcome, Output, Range, Record, Stored, Time, Version,
    ops::Reply, store::Store,
};

const PAGE_BYTES: usize = 256 << 10;
/// On a peer that has this many tombstones, a delete leaves none. Expiry stops at half as many, so
/// that short-lived keys cannot use them all up.
const MAX_TOMBSTONES: usize = 1 << 18;

/// A peer has about this many deletes for expiries and sweeps in flight, shared among its ranges.
/// That leaves its disk and its processor to requests.
const CHORES_AT_ONCE: usize = 256;
/// While requests come, a backlog of them is worked off only in one of this many turns. A closed
/// loop would otherwise keep the disk busy however few are in flight, and each put would queue.
const CHORE_TURNS: u128 = 10;
/// How long after a request more are expected.
const REQUESTS_LINGER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Service {
    pub held: Held,
    pub lease: Lease,
    /// A write taken now could only end as "outcome unknown".
    pub lacks_a_replica: bool,
    expiries: BTreeSet<(Time, Id)>,
    /// The last write of the last batch of such deletes.
    last_chore: u64,
}

impl Service {
    pub fn start(&mut self, cx: &mut Cx, view: &View) {
        cx.store.expiries.set_on_time(view.range);
        self.expiries = cx.store.expiries.within(view.range).collect();
        let gained: Vec<_> = cx.shared.owned.gaps(&view.range.ids()).collect();
        for ids in gained {
            cx.io.emit(Output::Gained(ids.clone().into(), view.epoch));
            cx.shared.owned.insert(ids, view.epoch);
        }
    }

    pub fn hold(&mut self, cx: &mut Cx, view: &View, arrival: Arrival) {
        self.held.push(cx.io, cx.liveness, view, arrival);
        cx.alarm.set(self.held.deadline(cx.io));
    }

    pub fn serve_held(&mut self, cx: &mut Cx, view: &View, journal: &mut Journal) {
        for arrival in self.held.take() {
            self.serve(cx, view, journal, arrival);
        }
    }

    pub fn serve(&mut self, cx: &mut Cx, view: &View, journal: &mut Journal, arrival: Arrival) {
        let id = arrival.request.target;
        let needed = match &arrival.request.op {
            Op::Locate | Op::Call(_) => None,
            Op::List(list) => {
                listed(view, id, list).map(|range| cx.store.extent(range, PAGE_BYTES))
            }
            _ => Some(id.into()),
        };
        let arrival = match needed {
            Some(range) => cx.fetch_for(arrival, range),
            None => Some(arrival),
        };
        let Some(arrival) = arrival else { return };
        // However many other records are due, this one is not seen past its time.
        if needed == Some(id.into()) && cx.store.expiries.is_due(id, cx.io.now) {
            if !journal.has_room() {
                return self.hold(cx, view, arrival);
            }
            cx.io.mark(Mark::ExpiredOnDemand);
            self.expire_one(cx, view, journal, id);
        }

        let current_version = |cx: &Cx| cx.store.get(id).map(|record| record.version());
        // A write that goes ahead needs no lease: it commits only if the view is still current.
        if let Op::Write(write) = &arrival.request.op
            && write.condition.holds(|| current_version(cx))
        {
            if self.lacks_a_replica
                || !journal.has_room()
                || !has_enough_copies(&cx.io.settings, view)
            {
                return self.hold(cx, view, arrival);
            }
            if write.stored.is_some() && (cx.store.is_full() || journal.has_full_replica(view)) {
                journal.poll_full_replicas(cx, view);
                return arrival.reply(cx.io, Reply::Full);
            }
            let stored =
                write.stored.clone().or_else(|| tombstone(cx.store, view, id, MAX_TOMBSTONES));
            let version = self.write(cx, view, journal, id, stored);
            let reply = arrival.conclude(
                cx.io,
                &mut cx.shared.hot,
                view,
                Outcome::Written { version, copies: 0 },
            );
            let (to, request) = (arrival.from, arrival.request.id);
            let answer =
                Answer { to, id, kind: Kind::Write(request), message: reply.to(request).into() };
            return journal.answer_after_commit(cx, view, answer);
        }

        let waits = journal.is_in_flight(id) || matches!(arrival.request.op, Op::List { .. });
        self.lease.renew(cx.io, view);
        cx.wake_at(self.lease.next_renewal(cx.io));
        if !self.lease.covers(view, arrival.at) || waits && !journal.has_room() {
            cx.wake_at(self.lease.retry_at(cx.io));
            return self.hold(cx, view, arrival);
        }
        let (from, request) = (arrival.from, arrival.request.id);
        let outcome = match &arrival.request.op {
            Op::Get | Op::GetStale => Outcome::Value(cx.store.get(id)),
            Op::Write(_) => Outcome::Unmet { current: current_version(cx) },
            Op::Locate => Outcome::Located { view: view.clone(), route: Vec::new() },
            Op::List(list) => page(cx.store, view, id, list, cx.io.now),
            Op::Watch(watch, seen) => match journal.watch(cx, view, id, from, *watch) {
                Some(cursor) => {
                    let unless_seen = |record: Record| {
                        if *seen == Some(record.version()) {
                            record.without_value()
                        } else {
                            record
                        }
                    };
                    let at = journal.position(view);
                    let record = cx.store.get(id).map(unless_seen);
                    Outcome::Watching(Box::new(Change { cursor, at, record }))
                }
                None => return arrival.reply(cx.io, Reply::Retry),
            },
            Op::Call(call) => {
                let (key, payload) = (**call).clone();
                return cx.io.emit(Output::Call(Call {
                    from,
                    request,
                    key,
                    payload,
                    view: view.clone(),
                    epoch: cx.shared.owned.get(&id).copied().unwrap_or(view.epoch),
                }));
            }
        };
        let message = arrival.conclude(cx.io, &mut cx.shared.hot, view, outcome).to(request).into();
        if waits {
            journal.answer_after_commit(
                cx,
                view,
                Answer { to: from, id, kind: Kind::Read(request), message },
            );
        } else {
            cx.io.send(from, message);
        }
    }

    pub fn write(
        &mut self,
        cx: &mut Cx,
        view: &View,
        journal: &mut Journal,
        id: Id,
        stored: Option<Stored>,
    ) -> Version {
        if let Some(old) = cx.store.expiries.get(id) {
            self.expiries.remove(&(old, id));
        }
        let expires = stored.as_ref().is_some_and(|stored| stored.ttl.is_some());
        let version = journal.write(cx, view, id, stored);
        if let Some(expiry) = expires.then(|| cx.store.expiries.get(id)).flatten() {
            self.expiries.insert((expiry, id));
            cx.alarm.set(expiry);
        }
        version
    }

    /// Expiry is a delete like any other, so replicas and watchers all see it in one place.
    pub fn expire(&mut self, cx: &mut Cx, view: &View, journal: &mut Journal) {
        let now = cx.io.now;
        let due = self.expiries.iter().take_while(|&&(expiry, _)| expiry <= now);
        for id in self.next_chores(cx, view, journal, due.map(|&(_, id)| id)) {
            self.expire_one(cx, view, journal, id);
            self.last_chore = journal.progress().seq;
        }
        if let Some(&(expiry, _)) = self.expiries.first() {
            cx.wake_at(if now < expiry { expiry } else { now + cx.io.timings.journal_poll });
        }
    }

    /// Those of `ids` that can be deleted now. It has the next of the others fetched.
    fn next_chores(
        &self,
        cx: &mut Cx,
        view: &View,
        journal: &Journal,
        ids: impl Iterator<Item = Id> + Clone,
    ) -> Vec<Id> {
        let Progress { seq, committed } = journal.progress();
        if !journal.has_room() || committed < Some(self.last_chore) {
            return Vec::new();
        }
        let turn = (cx.io.now - Time::ZERO).as_nanos() / cx.io.timings.journal_poll.as_nanos();
        let must_yield = !turn.is_multiple_of(CHORE_TURNS)
            && cx.io.now - cx.shared.hot.last_served < REQUESTS_LINGER
            && ids.clone().nth(CHORES_AT_ONCE - 1).is_some();
        let share =
            if must_yield { 0 } else { CHORES_AT_ONCE.div_ceil(cx.shared.placements.len().max(1)) };
        // One more for each write since, so that expiry keeps up with any rate of puts.
        let count = (share + (seq - self.last_chore) as usize).min(CHORES_AT_ONCE);
        let (ready, cold): (Vec<Id>, Vec<Id>) =
            ids.take(count).partition(|&id| cx.store.knows(id.into()));
        cx.has_fetched(view, Priority::Background, cold.into_iter().map(Range::from));
        ready
    }

    fn expire_one(&mut self, cx: &mut Cx, view: &View, journal: &mut Journal, id: Id) {
        self.write(cx, view, journal, id, tombstone(cx.store, view, id, MAX_TOMBSTONES / 2));
        journal.commit(cx, view);
    }

    /// Removes the tombstones, once the copies that they were meant for have been merged.
    pub fn sweep_tombstones(&mut self, cx: &mut Cx, view: &View, journal: &mut Journal) {
        if view.given_up.is_some() {
            return;
        }
        let first: Vec<Id> = cx.store.tombstones(view.range).take(CHORES_AT_ONCE).collect();
        for id in self.next_chores(cx, view, journal, first.into_iter()) {
            self.last_chore = journal.write(cx, view, id, None).seq;
            journal.commit(cx, view);
        }
        if cx.store.tombstones(view.range).next().is_some() {
            cx.wake_at(cx.io.now + cx.io.timings.journal_poll);
        }
    }
}

/// What a delete of `id` leaves behind.
fn tombstone(store: &Store, view: &View, id: Id, most: usize) -> Option<Stored> {
    (view.given_up.is_some() && store.tombstone_count() < most)
        .then(|| Stored { record: Record::tombstone(id), ttl: None })
}

/// The part of `view` that a listing from `first` on has yet to cover.
fn listed(view: &View, first: Id, list: &List) -> Option<Range> {
    Range::new(first, list.last.min(view.range.last()))
}

fn page(store: &Store, view: &View, first: Id, list: &List, now: Time) -> Outcome {
    let Some(range) = listed(view, first, list) else {
        return Outcome::Page { records: Vec::new(), next: None };
    };
    let (mut records, covered) = store.page(range, PAGE_BYTES, now);
    records.retain(|Stored { record, .. }| {
        !record.is_tombstone() && record.key().starts_with(&list.prefix)
    });
    if !list.values {
        for Stored { record, .. } in &mut records {
            *record = record.without_value();
        }
    }
    Outcome::Page { records, next: (covered.last() < list.last).then(|| covered.last().plus(1)) }
}
