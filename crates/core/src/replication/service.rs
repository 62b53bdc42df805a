//! How an owner answers requests.

use std::collections::BTreeSet;

use bytes::Bytes;

use super::{
    arrival::{Arrival, Held},
    chores::{self, Chores},
    context::Cx,
    fetches::Priority,
    groups,
    journal::{Answer, Journal, Kind, has_enough_copies},
    lease::Lease,
    verdict::{self, MAX_TOMBSTONES, Mutation, Verdict, tombstone},
    view::View,
};
use crate::{
    Call, Change, Id, Mark, Op, Outcome, Output, Range, Record, Stored, Time, Version, ops::Reply,
    store::Store,
};

#[derive(Default)]
pub(super) struct Service {
    pub held: Held,
    pub lease: Lease,
    /// A write taken now could only end as "outcome unknown".
    pub lacks_a_replica: bool,
    expiries: BTreeSet<(Time, Id)>,
    chores: Chores,
}

impl Service {
    pub fn start(&mut self, cx: &mut Cx, view: &View) {
        cx.shared.indexes.forget(view.range);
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
        if let Op::Group(op) = &arrival.request.op
            && let Err(declined) = groups::admit(view, id, op)
        {
            return self.answer(cx, view, journal, arrival, Some(Outcome::Declined(declined)));
        }
        let Some(arrival) = self.prepare(cx, view, journal, arrival) else { return };
        match verdict::decide(cx, view, id, &arrival.request.op) {
            Verdict::Fetch(ranges) => cx.fetch(arrival, ranges),
            Verdict::Answer(outcome) => self.answer(cx, view, journal, arrival, Some(outcome)),
            Verdict::Other => self.answer(cx, view, journal, arrival, None),
            Verdict::Write(mutation) => self.mutate(cx, view, journal, arrival, mutation),
        }
    }

    /// Gives `arrival` back once the records that it turns on are in memory and current.
    fn prepare(
        &mut self,
        cx: &mut Cx,
        view: &View,
        journal: &mut Journal,
        arrival: Arrival,
    ) -> Option<Arrival> {
        let ids = verdict::ids_in(arrival.request.target, &arrival.request.op);
        // However many other records are due, these are not seen past their time.
        let due: Vec<Id> =
            ids.clone().filter(|&id| cx.store.expiries.is_due(id, cx.io.now)).collect();
        let needed = ids
            .map(Range::from)
            .chain(due.iter().flat_map(|&id| needed_to_delete(cx.store, view, id)));
        if !needed.clone().all(|range| cx.store.knows(range)) {
            let needed = needed.collect();
            cx.fetch(arrival, needed);
            return None;
        }
        drop(needed);
        if !due.is_empty() && !journal.has_room() {
            self.hold(cx, view, arrival);
            return None;
        }
        for id in due {
            // It may have come up twice.
            if cx.store.expiries.is_due(id, cx.io.now) {
                cx.io.mark(Mark::ExpiredOnDemand);
                self.expire_one(cx, view, journal, id);
            }
        }
        Some(arrival)
    }

    /// A write that goes ahead needs no lease: it commits only if the view is still current.
    fn mutate(
        &mut self,
        cx: &mut Cx,
        view: &View,
        journal: &mut Journal,
        arrival: Arrival,
        mutation: Mutation,
    ) {
        if self.lacks_a_replica || !journal.has_room() || !has_enough_copies(&cx.io.settings, view)
        {
            return self.hold(cx, view, arrival);
        }
        if mutation.needs_room() && (cx.store.is_full() || journal.has_full_replica(view)) {
            journal.poll_full_replicas(cx, view);
            return arrival.reply(cx.io, Reply::Full);
        }
        let id = arrival.request.target;
        let version = match mutation {
            Mutation::Key(stored) => self.write_key(cx, view, journal, id, stored),
            Mutation::Group(change) => self.write_group(cx, view, journal, change),
            Mutation::Touch(stored) => {
                let version = stored.record.version();
                self.write_key(cx, view, journal, id, Some(stored));
                version
            }
        };
        let reply = arrival.conclude(
            cx.io,
            &mut cx.shared.hot,
            view,
            Outcome::Written { version, copies: 0 },
        );
        let (to, request) = (arrival.from, arrival.request.id);
        let answer =
            Answer { to, id, kind: Kind::Write(request), message: reply.to(request).into() };
        journal.answer_after_commit(cx, view, answer);
    }

    /// Serves what changes no record. An `outcome` is what the records say, if it is about them.
    fn answer(
        &mut self,
        cx: &mut Cx,
        view: &View,
        journal: &mut Journal,
        arrival: Arrival,
        outcome: Option<Outcome>,
    ) {
        let (from, request, id) = (arrival.from, arrival.request.id, arrival.request.target);
        let waits = journal.is_in_flight(id) || matches!(arrival.request.op, Op::List { .. });
        self.lease.renew(cx.io, view);
        cx.wake_at(self.lease.next_renewal(cx.io));
        if !self.lease.covers(view, arrival.at) || waits && !journal.has_room() {
            cx.wake_at(self.lease.retry_at(cx.io));
            return self.hold(cx, view, arrival);
        }

        let outcome = match (outcome, &arrival.request.op) {
            (Some(outcome), _) => outcome,
            (None, Op::Watch(watch, seen)) => {
                let Some(cursor) = journal.watch(cx, view, id, from, *watch) else {
                    return arrival.reply(cx.io, Reply::Retry);
                };
                let unless_seen = |record: Record| {
                    if *seen == Some(record.version()) { record.without_value() } else { record }
                };
                let (at, record) = (journal.position(view), cx.store.get(id).map(unless_seen));
                Outcome::Watching(Box::new(Change { cursor, at, record, delta: None }))
            }
            (None, Op::Unwatch(watch)) => {
                journal.unwatch(cx, view, id, from, *watch);
                Outcome::Value(None)
            }
            (None, Op::Call(call)) => {
                let (key, payload) = (**call).clone();
                let epoch = cx.shared.owned.get(&id).copied().unwrap_or(view.epoch);
                return cx.io.emit(Output::Call(Call {
                    from,
                    request,
                    key,
                    payload,
                    view: view.clone(),
                    epoch,
                }));
            }
            (None, _) => unreachable!("every other request is about records"),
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

    /// Writes any one record. If that is in a group, the head is in memory too.
    pub fn write(
        &mut self,
        cx: &mut Cx,
        view: &View,
        journal: &mut Journal,
        id: Id,
        stored: Option<Stored>,
    ) {
        let either =
            stored.as_ref().map(|new| new.record.clone()).into_iter().chain(cx.store.get(id));
        let in_group = either.into_iter().find_map(|record| {
            Some((groups::head_for(view, id, &record)?, Bytes::copy_from_slice(record.group()?)))
        });
        match in_group {
            Some((head, group)) => self.write_group(
                cx,
                view,
                journal,
                groups::Change { group, head, writes: vec![(id, stored)] },
            ),
            None => self.write_key(cx, view, journal, id, stored),
        };
    }

    fn write_key(
        &mut self,
        cx: &mut Cx,
        view: &View,
        journal: &mut Journal,
        id: Id,
        stored: Option<Stored>,
    ) -> Version {
        self.unschedule(cx, id);
        let expires = stored.as_ref().is_some_and(|stored| stored.ttl.is_some());
        let version = journal.write(cx, view, id, stored);
        if expires {
            self.schedule(cx, id);
        }
        version
    }

    fn write_group(
        &mut self,
        cx: &mut Cx,
        view: &View,
        journal: &mut Journal,
        change: groups::Change,
    ) -> Version {
        let ids: Vec<Id> = change.writes.iter().map(|&(id, _)| id).chain([change.head]).collect();
        for &id in &ids {
            self.unschedule(cx, id);
        }
        let revision = change.make(cx, view, journal);
        for id in ids {
            self.schedule(cx, id);
        }
        revision
    }

    fn unschedule(&mut self, cx: &Cx, id: Id) {
        if let Some(expiry) = cx.store.expiries.get(id) {
            self.expiries.remove(&(expiry, id));
        }
    }

    fn schedule(&mut self, cx: &mut Cx, id: Id) {
        if let Some(expiry) = cx.store.expiries.get(id) {
            self.expiries.insert((expiry, id));
            cx.alarm.set(expiry);
        }
    }

    /// Expiry is a delete like any other, so replicas and watchers all see it in one place.
    pub fn expire(&mut self, cx: &mut Cx, view: &View, journal: &mut Journal) {
        let now = cx.io.now;
        let due = self.expiries.iter().take_while(|&&(expiry, _)| expiry <= now);
        for id in next_chores(cx, view, journal, &mut self.chores, due.map(|&(_, id)| id)) {
            // A group's head is rewritten by the expiry of a key.
            if cx.store.expiries.is_due(id, now) {
                self.expire_one(cx, view, journal, id);
            }
            self.chores.on_done(journal.progress().seq, now);
        }
        if let Some(&(expiry, _)) = self.expiries.first() {
            cx.wake_at(if now < expiry { expiry } else { self.chores.next_look(cx.io) });
        }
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
        let first: Vec<Id> = cx.store.tombstones(view.range).take(chores::AT_ONCE).collect();
        for id in next_chores(cx, view, journal, &mut self.chores, first.into_iter()) {
            self.chores.on_done(journal.write(cx, view, id, None).seq, cx.io.now);
            journal.commit(cx, view);
        }
        if cx.store.tombstones(view.range).next().is_some() {
            cx.wake_at(self.chores.next_look(cx.io));
        }
    }
}

/// Those of `ids` that can be deleted now. It has the next of the others fetched.
fn next_chores(
    cx: &mut Cx,
    view: &View,
    journal: &Journal,
    chores: &mut Chores,
    ids: impl Iterator<Item = Id> + Clone,
) -> Vec<Id> {
    if !journal.has_room() {
        return Vec::new();
    }
    let count = chores.allowance(cx, journal.progress(), ids.clone());
    let is_ready =
        |&id: &Id| needed_to_delete(cx.store, view, id).all(|range| cx.store.knows(range));
    let (ready, cold): (Vec<Id>, Vec<Id>) = ids.take(count).partition(is_ready);
    let cold: Vec<Range> =
        cold.into_iter().flat_map(|id| needed_to_delete(cx.store, view, id)).collect();
    cx.has_fetched(view, Priority::Background, cold);
    ready
}

/// What must be in memory for `id` to be deleted, as far as can be told so far.
fn needed_to_delete(
    store: &Store,
    view: &View,
    id: Id,
) -> impl Iterator<Item = Range> + Clone + use<> {
    let record = store.knows(id.into()).then(|| store.get(id)).flatten();
    let head = record.and_then(|record| groups::head_for(view, id, &record));
    [id].into_iter().chain(head).map(Range::from)
}
