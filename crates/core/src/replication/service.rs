//! How an owner answers requests.

use std::collections::BTreeSet;

use super::{
    arrival::{Arrival, Held},
    context::Cx,
    journal::{Answer, Journal, Kind, has_enough_copies},
    lease::Lease,
    view::View,
};
use crate::{
    Call, Change, Id, List, Op, Outcome, Output, Range, Record, Stored, Time, Version, ops::Reply,
    store::Store,
};

const PAGE_BYTES: usize = 256 << 10;
/// On a peer that has this many tombstones, a delete leaves none. Expiry stops at half as many, so
/// that short-lived keys cannot use them all up.
const MAX_TOMBSTONES: usize = 1 << 18;

#[derive(Default)]
pub(super) struct Service {
    pub held: Held,
    pub lease: Lease,
    /// A write taken now could only end as "outcome unknown".
    pub lacks_a_replica: bool,
    expiries: BTreeSet<(Time, Id)>,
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
        if !self.lease.covers(cx.io, view, arrival.at) || waits && !journal.has_room() {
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
        while let Some(&(expiry, id)) = self.expiries.first() {
            if cx.io.now < expiry {
                return cx.wake_at(expiry);
            }
            if !journal.has_room() {
                return cx.wake_at(cx.io.now + cx.io.timings.journal_poll);
            }
            self.expiries.pop_first();
            journal.write(cx, view, id, tombstone(cx.store, view, id, MAX_TOMBSTONES / 2));
            journal.commit(cx, view);
        }
    }

    /// Removes the tombstones, once the copies that they were meant for have been merged.
    pub fn sweep_tombstones(&mut self, cx: &mut Cx, view: &View, journal: &mut Journal) {
        while view.given_up.is_none()
            && let Some(id) = cx.store.first_tombstone(view.range)
        {
            if !journal.has_room() {
                return cx.wake_at(cx.io.now + cx.io.timings.journal_poll);
            }
            journal.write(cx, view, id, None);
            journal.commit(cx, view);
        }
    }
}

/// What a delete of `id` leaves behind.
fn tombstone(store: &Store, view: &View, id: Id, most: usize) -> Option<Stored> {
    (view.given_up.is_some() && store.tombstone_count() < most)
        .then(|| Stored { record: Record::tombstone(id), ttl: None })
}

fn page(store: &Store, view: &View, first: Id, list: &List, now: Time) -> Outcome {
    let Some(range) = Range::new(first, list.last.min(view.range.last())) else {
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
