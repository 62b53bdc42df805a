//! How an owner serves a [group].
//!
//! Invariant: each change of a group is one write of the journal, which includes the group's head. So it
//! commits whole, and two copies with the same head have the same keys. [`staging`](super::staging) keeps
//! that true of a replica in the middle of a sync.

mod history;
mod index;
mod page;

use bytes::Bytes;
use itertools::Itertools;

use self::history::{Past, Undo};
pub(super) use self::{history::History, index::Indexes};
use super::{
    context::Cx,
    journal::Journal,
    verdict::{self, Mutation, PAGE_BYTES, Verdict},
    view::View,
};
use crate::{
    Declined, Deltas, GroupOp, Id, MAX_TRANSACTION_BYTES, MAX_TRANSACTION_STEPS, Mark, Outcome,
    Record, Stored, Transaction, Version,
    group::{self, Usage},
};

/// Writes to distinct keys of one group. Their records and the head are in memory.
pub(super) struct Change {
    pub group: Bytes,
    pub head: Id,
    pub writes: Vec<(Id, Option<Stored>)>,
}

impl Change {
    fn usage(&self, cx: &Cx) -> Usage {
        let before = Usage::of(cx.store.get(self.head).as_ref());
        self.writes.iter().fold(before, |usage, (id, new)| {
            usage.replacing(cx.store.get(*id).as_ref(), new.as_ref().map(|new| &new.record))
        })
    }

    /// Makes the change, and returns its revision. Follow it with [`Journal::commit`].
    pub fn make(mut self, cx: &mut Cx, view: &View, journal: &mut Journal) -> Version {
        let mut undo = Undo::new();
        let mut deleted = Vec::new();
        let mut replaced = Vec::new();
        for (id, new) in &self.writes {
            let old = cx.store.get_stored(*id, cx.io.now).filter(|old| old.record.is_member());
            let new = new.as_ref().filter(|new| new.record.is_member());
            let Some(either) = new.or(old.as_ref()) else { continue };
            let key = Bytes::copy_from_slice(either.record.key());
            deleted.extend(new.is_none().then(|| key.clone()));
            replaced.push((*id, old.as_ref().map(|old| old.record.clone())));
            undo.push((key, old));
        }

        let usage = self.usage(cx);
        let ttl = (usage.keys == 0).then_some(cx.io.timings.empty_group);
        self.writes.push((self.head, Some(Stored { record: usage.to_head(&self.group), ttl })));
        let delta = journal.write_group(cx, view, revision(cx, self.head), deleted, self.writes);

        for (id, old) in replaced {
            cx.shared.indexes.on_write(id, old.as_ref(), cx.store.get(id).as_ref());
        }
        let revision = delta.to;
        cx.shared.history.add(self.head, Past { delta, undo: Some(undo) }, cx.io.now);
        revision
    }
}

fn revision(cx: &Cx, head: Id) -> Version {
    cx.store.get(head).map(|head| head.version()).unwrap_or_default()
}

/// The head of the group that `record` is a key of, if `view` has all of that group.
pub(super) fn head_for(view: &View, id: Id, record: &Record) -> Option<Id> {
    let block = group::block(id);
    (record.is_member() && view.range.covers(block) && id != block.first()).then(|| block.first())
}

/// The ids other than the head's whose records `op` turns on.
pub(super) fn keys_in(op: &GroupOp) -> impl Iterator<Item = Id> + Clone {
    let transaction = if let GroupOp::Commit(transaction) = op { Some(transaction) } else { None };
    transaction.into_iter().flat_map(Transaction::conditions).map(|(id, _)| id)
}

/// Whether `op` can be served at all. That needs no record.
pub(super) fn admit(view: &View, head: Id, op: &GroupOp) -> Result<(), Declined> {
    let block = group::block(head);
    let is_key = |id| block.contains(id) && id != head;
    if head != block.first()
        || keys_in(op).nth(MAX_TRANSACTION_STEPS).is_some()
        || !keys_in(op).all(is_key)
    {
        return Err(Declined::Malformed);
    }
    if let GroupOp::Commit(transaction) = op {
        let is_in_place = |id, record: &Record| {
            record.is_member()
                && record.group() == Some(&transaction.group)
                && group::within(head, record.key()) == id
        };
        let mut puts =
            transaction.writes.iter().filter_map(|(id, write)| Some((*id, write.stored.as_ref()?)));
        let is_sound = crate::Group::new(&transaction.group)
            .is_some_and(|group| group.head() == head)
            && transaction.size() <= MAX_TRANSACTION_BYTES
            && transaction.writes.iter().map(|&(id, _)| id).all_unique()
            && puts.all(|(id, new)| is_in_place(id, &new.record));
        if !is_sound {
            return Err(Declined::Malformed);
        }
    }
    view.range.covers(block).then_some(()).ok_or(Declined::NameTaken)
}

/// `op` has been [admitted](admit), and the head and [its keys](keys_in) are in memory.
pub(super) fn decide(cx: &mut Cx, view: &View, head: Id, op: &GroupOp) -> Verdict {
    match op {
        GroupOp::Commit(transaction) => commit(cx, view, head, transaction),
        GroupOp::List(listing) => page::page(cx, head, revision(cx, head), listing),
        GroupOp::Since(known) => since(cx, head, *known),
    }
}

fn commit(cx: &Cx, view: &View, head: Id, transaction: &Transaction) -> Verdict {
    for (id, condition) in transaction.conditions() {
        let current = || cx.store.get(id).map(|record| record.version());
        if !condition.holds(current) {
            return Verdict::Answer(Outcome::UnmetAt { id, current: current() });
        }
    }

    let writes =
        transaction.writes.iter().map(|(id, write)| (*id, verdict::to_store(cx, view, *id, write)));
    let change = Change { group: transaction.group.clone(), head, writes: writes.collect() };
    let old_head = cx.store.get(head);
    let collides = |(id, new): &(Id, Option<Stored>)| {
        let other_key = |old: &Record| {
            new.as_ref().is_some_and(|new| new.record.is_member() && new.record.key() != old.key())
        };
        cx.store.get(*id).is_some_and(|old| !old.is_member() || other_key(&old))
    };
    if old_head.as_ref().is_some_and(|old| old.group() != Some(&change.group))
        || change.writes.iter().any(collides)
    {
        Declined::NameTaken.into()
    } else if change.usage(cx).has_outgrown(Usage::of(old_head.as_ref())) {
        Declined::GroupFull.into()
    } else {
        Verdict::Write(Mutation::Group(change))
    }
}

fn since(cx: &Cx, head: Id, known: Version) -> Verdict {
    let Some(mut chain) = cx.shared.history.between(head, known, revision(cx, head)) else {
        return Declined::RevisionGone.into();
    };
    let (mut deltas, mut bytes) = (Vec::new(), 0);
    while let Some(oldest) = chain.pop_if(|_| bytes < PAGE_BYTES) {
        cx.io.mark(Mark::DeltasFetched);
        bytes += oldest.delta.size();
        deltas.push(oldest.delta.clone());
    }
    Verdict::Answer(Outcome::Deltas(Deltas { deltas, has_more: !chain.is_empty() }))
}
