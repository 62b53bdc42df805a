//! How an owner answers requests.

use std::collections::BTreeSet;

use super::{
    Cx, View,
    arrival::{Arrival, Held},
    journal::{Answer, Journal, Kind, has_enough_copies},
    lease::Lease,
    message::Item,
};
use crate::{
    Call, Id, Op, Outcome, Output, Range, Record, Stored, Time, Version,
    requests::{Change, Reply},
    time::ms,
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
            if self.lacks_a_replica || !journal.has_room() || !has_enough_copies(cx, view) {
                return self.held.push(cx, view, arrival);
            }
            if write.stored.is_some() && is_full(cx, view, journal) {
                return arrival.reply(cx, Reply::Full);
            }
            let stored = write.stored.clone().or_else(|| tombstone(cx, view, id, MAX_TOMBSTONES));
            let version = self.write(cx, view, journal, id, stored);
            let reply = arrival.done(cx, view, Outcome::Written { version, copies: 0 });
            let (to, request) = (arrival.from, arrival.request.id);
            let answer = Answer { to, id, kind: Kind::Write(request), message: reply.to(request) };
            return journal.answer_after_commit(cx, view, answer);
        }

        let waits = journal.is_in_flight(id) || matches!(arrival.request.op, Op::List { .. });
        if !self.lease.covers(cx, view, arrival.at) || waits && !journal.has_room() {
            return self.held.push(cx, view, arrival);
        }
        let (from, request) = (arrival.from, arrival.request.id);
        let outcome = match &arrival.request.op {
            Op::Get | Op::GetStale => Outcome::Value(cx.store.get(id)),
            Op::Write(_) => Outcome::Unmet { current: current_version(cx) },
            Op::Locate => Outcome::Located { view: view.clone(), route: Vec::new() },
            Op::List(list) => page(cx, view, id, list),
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
                None => return arrival.reply(cx, Reply::Retry),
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
        let message = arrival.done(cx, view, outcome).to(request);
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
        while let Some(&(expiry, id)) = self.expiries.first()
            && cx.reached(expiry)
        {
            if !journal.has_room() {
                return cx.alarm.set(cx.io.now + ms(10));
            }
            self.expiries.pop_first();
            journal.write(cx, view, id, tombstone(cx, view, id, MAX_TOMBSTONES / 2));
            journal.commit(cx, view);
        }
    }

    /// Removes the tombstones, once the copies that they were meant for have been merged.
    pub fn sweep_tombstones(&mut self, cx: &mut Cx, view: &View, journal: &mut Journal) {
        while view.given_up.is_none()
            && let Some(id) = cx.store.first_tombstone(view.range)
        {
            if !journal.has_room() {
                return cx.alarm.set(cx.io.now + ms(10));
            }
            journal.write(cx, view, id, None);
            journal.commit(cx, view);
        }
    }
}

/// What a delete of `id` leaves behind.
fn tombstone(cx: &Cx, view: &View, id: Id, most: usize) -> Option<Stored> {
    (view.given_up.is_some() && cx.store.tombstone_count() < most)
        .then(|| Stored { record: Record::tombstone(id), ttl: None })
}

fn is_full(cx: &mut Cx, view: &View, journal: &mut Journal) -> bool {
    let progress = journal.progress();
    let mut full = cx.store.is_full();
    for feed in
        journal.feeds.iter_mut().filter(|feed| feed.full && view.replicas.contains(&feed.peer))
    {
        // It may have made room since, in another range.
        if feed.is_drained() {
            feed.send(cx, view, progress, Item::Poll);
        }
        full = true;
    }
    full
}

fn page(cx: &Cx, view: &View, first: Id, list: &crate::List) -> Outcome {
    let Some(range) = Range::new(first, list.last.min(view.range.last())) else {
        return Outcome::Page { records: Vec::new(), next: None };
    };
    let (mut records, covered) = cx.store.page(range, PAGE_BYTES, cx.io.now);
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
