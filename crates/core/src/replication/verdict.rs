//! What a request comes to, given an owner's records. [`service`](super::service) then carries that out.

use super::{context::Cx, groups, view::View};
use crate::{
    Condition, Declined, Id, List, Listed, Op, Outcome, Range, Record, Stored, Write, group,
    store::Store,
};

pub(super) const PAGE_BYTES: usize = 256 << 10;
/// On a peer that has this many tombstones, a delete leaves none. Expiry stops at half as many, so
/// that short-lived keys cannot use them all up.
pub(super) const MAX_TOMBSTONES: usize = 1 << 18;

pub(super) enum Verdict {
    /// It cannot be told until these are in memory.
    Fetch(Vec<Range>),
    /// It changes nothing, so this holds only under a lease.
    Answer(Outcome),
    Write(Mutation),
    /// It is not about records, and needs the lease too.
    Other,
}

impl From<Declined> for Verdict {
    fn from(declined: Declined) -> Verdict {
        Verdict::Answer(Outcome::Declined(declined))
    }
}

pub(super) enum Mutation {
    Key(Option<Stored>),
    Touch(Stored),
    Group(groups::Change),
}

impl Mutation {
    /// Deletes make room, and a holder of a lock must not lose it because a disk is full.
    pub fn needs_room(&self) -> bool {
        let is_put =
            |stored: &Option<Stored>| stored.as_ref().is_some_and(|new| !new.record.is_tombstone());
        match self {
            Mutation::Key(stored) => is_put(stored),
            Mutation::Touch(_) => false,
            Mutation::Group(change) => change.writes.iter().any(|(_, stored)| is_put(stored)),
        }
    }
}

/// The ids whose records `op` at `id` turns on, which must be in memory and not be due to expire.
pub(super) fn ids_in(id: Id, op: &Op) -> impl Iterator<Item = Id> + Clone {
    let has_record = !matches!(op, Op::Locate | Op::Call(_) | Op::List(_) | Op::Unwatch(_));
    let group = if let Op::Group(op) = op { Some(&**op) } else { None };
    has_record.then_some(id).into_iter().chain(group.into_iter().flat_map(groups::keys_in))
}

pub(super) fn decide(cx: &mut Cx, view: &View, id: Id, op: &Op) -> Verdict {
    let current = |cx: &Cx| cx.store.get(id).map(|record| record.version());
    let is_grouped = |record: &Record| record.group().is_some();
    match op {
        Op::Get | Op::GetStale => {
            Verdict::Answer(Outcome::Value(cx.store.get_stored(id, cx.io.now)))
        }
        // A group changes only by transactions, which keep its head right.
        Op::Write(Write { stored: Some(new), .. }) if is_grouped(&new.record) => {
            Declined::Malformed.into()
        }
        Op::Write(Write { stored: None, .. })
            if cx.store.get(id).is_some_and(|old| is_grouped(&old)) =>
        {
            Declined::Malformed.into()
        }
        Op::Write(write) if write.condition.holds(|| current(cx)) => {
            Verdict::Write(Mutation::Key(to_store(cx, view, id, write)))
        }
        Op::Touch(ttl, condition) if let Some(record) = touchable(cx.store, id, *condition) => {
            Verdict::Write(Mutation::Touch(Stored { record: record.touched(), ttl: Some(*ttl) }))
        }
        Op::Write(_) | Op::Touch(..) => Verdict::Answer(Outcome::Unmet { current: current(cx) }),
        Op::List(list) => page(cx, view, id, list)
            .map_or_else(|needed| Verdict::Fetch(vec![needed]), Verdict::Answer),
        Op::Group(op) => groups::decide(cx, view, id, op),
        Op::Locate => Verdict::Answer(Outcome::Located { view: view.clone(), route: Vec::new() }),
        Op::Watch(..) | Op::Unwatch(_) | Op::Call(_) => Verdict::Other,
    }
}

fn touchable(store: &Store, id: Id, condition: Condition) -> Option<Record> {
    store.get(id).filter(|record| !record.is_head() && condition.holds(|| Some(record.version())))
}

/// What `write` leaves at `id`.
pub(super) fn to_store(cx: &Cx, view: &View, id: Id, write: &Write) -> Option<Stored> {
    let Some(Stored { record, ttl }) = write.stored.clone() else {
        return tombstone(cx.store, view, id, MAX_TOMBSTONES);
    };
    let keeps = write.keeps_ttl && cx.store.get(id).is_some();
    Some(Stored {
        record: record.untouched(),
        ttl: if keeps { cx.store.ttl(id, cx.io.now) } else { ttl },
    })
}

/// What a delete of `id` leaves behind.
pub(super) fn tombstone(store: &Store, view: &View, id: Id, most: usize) -> Option<Stored> {
    (view.given_up.is_some() && store.tombstone_count() < most)
        .then(|| Stored { record: Record::tombstone(id), ttl: None })
}

/// A page of a listing, or else the ids that must first be in memory.
pub(super) fn page(cx: &Cx, view: &View, first: Id, list: &List) -> Result<Outcome, Range> {
    let Some(range) = Range::new(first, list.last.min(view.range.last())) else {
        return Ok(Outcome::Page { records: Vec::new(), next: None });
    };
    let extent = cx.store.extent(range, PAGE_BYTES);
    if !cx.store.knows(extent) {
        return Err(extent);
    }
    let (mut records, covered) = cx.store.page(range, PAGE_BYTES, cx.io.now);

    // The rest of a group has nothing new for a listing that does not want its entries.
    let open_group = records
        .last()
        .filter(|last| last.record.is_member() && list.wanted != Listed::StaleMembers);
    let last = open_group
        .map_or(Id::MIN, |last| group::block(last.record.id()).last())
        .max(covered.last());

    records.retain(|Stored { record, .. }| match (list.wanted, record.group()) {
        (Listed::Groups | Listed::StaleMembers, Some(name)) => {
            record.is_member() && name.starts_with(&list.prefix)
        }
        (Listed::Keys | Listed::Entries | Listed::StaleEntries, None) => {
            !record.is_tombstone() && record.key().starts_with(&list.prefix)
        }
        _ => false,
    });
    if list.wanted == Listed::Groups {
        records.dedup_by(|next, first| next.record.group() == first.record.group());
    }
    if matches!(list.wanted, Listed::Keys | Listed::Groups) {
        for Stored { record, .. } in &mut records {
            *record = record.without_value();
        }
    }
    Ok(Outcome::Page { records, next: (last < list.last).then(|| last.plus(1)) })
}
