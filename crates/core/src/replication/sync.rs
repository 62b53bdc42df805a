//! Makes two copies of a range equal, at a cost in proportion to their difference.
//!
//! The owner sends the summaries of a range's parts, and the follower names those that differ. The
//! owner descends into these, until a part is small enough to copy. This is a Merkle tree's
//! anti-entropy, with no tree to keep. A [feed](super::feed) carries it, in order with new writes.

use std::{collections::BTreeMap, time::Duration};

use super::{context::Cx, fetches::Priority, message::Item, staging::Staging, view::View};
use crate::{Id, Range, Stored, Summary, Time, Version, io::Io, store::Store};

const FANOUT: usize = 16;
/// A part this small is copied rather than compared further.
const SMALL_KEYS: u64 = 4;
const SMALL_BYTES: u64 = 64 << 10;
const CHUNK_BYTES: usize = 64 << 10;
/// The most TTLs in one item.
const TTLS_AT_ONCE: usize = 2048;

enum Task {
    /// The follower has this in a part that differs. What to do depends on what we have.
    Weigh(Range, Summary),
    Compare(Range),
    /// `grows` if the follower will store more afterwards.
    Copy {
        range: Range,
        grows: bool,
    },
}

/// The owner's side: the parts that are known to differ.
#[derive(Default)]
pub(super) struct Differences(Vec<Task>);

impl Differences {
    /// The follower has answered with these `parts` of `whole`, and what it has in each.
    pub fn add(&mut self, whole: Range, parts: Vec<(Range, Summary)>) {
        self.0.extend(within(whole, parts).map(|(part, theirs)| Task::Weigh(part, theirs)));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the records for the next [step](Differences::step) are in memory. If not, it has
    /// them fetched.
    pub fn is_ready(&self, cx: &mut Cx, view: &View) -> bool {
        match self.0.last() {
            Some(&Task::Weigh(range, _)) => {
                cx.has_fetched_ends(view, Priority::Background, [range])
            }
            Some(&Task::Compare(range)) => {
                cx.has_fetched_ends(view, Priority::Background, range.parts(FANOUT as u128))
            }
            Some(&Task::Copy { range, .. }) => cx.has_fetched_page(view, range, CHUNK_BYTES),
            None => true,
        }
    }

    /// Drops the copies that would take more room, and says whether there were any.
    pub fn drop_growing(&mut self) -> bool {
        self.0.extract_if(.., |task| matches!(task, Task::Copy { grows: true, .. })).count() > 0
    }

    /// Does the next task, which may give a comparison or a copy to send.
    pub fn step(&mut self, store: &Store, now: Time) -> Option<Item> {
        match self.0.pop()? {
            Task::Weigh(range, theirs) => {
                let ours = store.summary(range);
                let is_small =
                    ours.keys <= 1 || ours.keys <= SMALL_KEYS && ours.bytes <= SMALL_BYTES;
                self.0.push(if theirs.keys == 0 || is_small {
                    Task::Copy { range, grows: ours.bytes > theirs.bytes }
                } else {
                    Task::Compare(range)
                });
                None
            }
            Task::Compare(range) => {
                let parts = range.parts(FANOUT as u128);
                Some(Item::Compare(parts.map(|part| (part, store.summary(part))).collect()))
            }
            Task::Copy { range, grows } => {
                let (records, covered) = store.page(range, CHUNK_BYTES, now);
                self.0.extend(range.after(covered.last()).map(|range| Task::Copy { range, grows }));
                Some(Item::Replace(covered, records))
            }
        }
    }
}

pub(super) fn within(
    whole: Range,
    parts: Vec<(Range, Summary)>,
) -> impl Iterator<Item = (Range, Summary)> {
    parts.into_iter().take(FANOUT).filter(move |&(part, _)| whole.covers(part))
}

/// The follower's side of a comparison: the owner's `parts` that differ, with what it has in each.
pub(super) fn compare(
    store: &Store,
    whole: Range,
    parts: Vec<(Range, Summary)>,
) -> Vec<(Range, Summary)> {
    let differing =
        |(part, theirs)| Some((part, store.summary(part))).filter(|own| own.1 != theirs);
    within(whole, parts).filter_map(differing).collect()
}

/// The follower's side of a copy: afterwards it has just these `records` in `range`.
pub(super) fn replace(
    io: &Io,
    store: &mut Store,
    staging: &mut Staging,
    range: Range,
    records: Vec<Stored>,
) {
    staging.forget(range);
    let mut surplus: BTreeMap<Id, Version> =
        store.scan(range).map(|(id, record)| (id, record.stamp())).collect();
    for stored in records {
        let id = stored.record.id();
        if !range.contains(id) {
            continue;
        }
        if surplus.remove(&id) != Some(stored.record.stamp()) {
            staging.set(io, store, id, Some(stored));
        } else if let Some(ttl) = stored.ttl {
            store.shorten_ttl(id, ttl, io.now);
        }
    }
    for id in surplus.into_keys() {
        staging.set(io, store, id, None);
    }
}

/// The owner's first TTLs of `range`, and the rest of it.
pub(super) fn first_ttls(store: &Store, range: Range, now: Time) -> (Item, Option<Range>) {
    let expiries = store.expiries.within(range).take(TTLS_AT_ONCE);
    let ttls: Vec<_> = expiries.map(|(expiry, id)| (id, expiry - now)).collect();
    let last = ttls.get(TTLS_AT_ONCE - 1).map_or(range.last(), |&(id, _)| id);
    let covered = Range::from(range.first()..=last);
    let late = store.expiries.are_late(covered);
    (Item::Ttls { range: covered, ttls, late }, range.after(last))
}

/// Takes the owner's `ttls` where they are shorter. If they are `late`, returns ours that are.
pub(super) fn align_ttls(
    store: &mut Store,
    range: Range,
    ttls: Vec<(Id, Duration)>,
    late: bool,
    now: Time,
) -> Vec<(Id, Duration)> {
    let mut sooner = Vec::new();
    for (id, theirs) in ttls.into_iter().filter(|&(id, _)| range.contains(id)) {
        match store.ttl(id, now) {
            Some(ours) if late && ours < theirs => sooner.push((id, ours)),
            _ => store.shorten_ttl(id, theirs, now),
        }
    }
    if !late {
        store.expiries.set_on_time(range);
    }
    sooner
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{Record, Rows};

    fn set(store: &mut Store, key: u16, seq: Option<u64>) {
        let record = Record::new(&key.to_be_bytes(), b"value");
        let written = |seq| record.clone().with_stamp(Version { seq, ..Version::default() });
        store.set(
            record.id(),
            seq.map(|seq| Stored { record: written(seq), ttl: None }),
            Time::ZERO,
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn copies_end_equal_for_a_few_records_each_difference(
            changes in prop::collection::vec((0..1200u16, prop::option::of(2..9u64)), 1..20),
        ) {
            let [mut owner, mut follower] =
                [(); 2].map(|()| Store::new(None, &Rows::default(), Time::ZERO).unwrap());
            for key in 0..1000 {
                set(&mut owner, key, Some(1));
                set(&mut follower, key, Some(1));
            }
            for &(key, seq) in &changes {
                set(&mut owner, key, seq);
            }

            let mut differences = Differences::default();
            differences.add(Range::ALL, vec![(Range::ALL, follower.total())]);
            let mut copied = 0;
            while !differences.is_empty() {
                let Some(item) = differences.step(&owner, Time::ZERO) else { continue };
                match item {
                    Item::Compare(parts) => {
                        differences.add(Range::ALL, compare(&follower, Range::ALL, parts));
                    }
                    Item::Replace(range, records) => {
                        copied += records.len();
                        replace(&Io::for_tests(), &mut follower, &mut Staging::new(false), range, records);
                    }
                    other => unreachable!("{other:?}"),
                }
            }
            prop_assert!(owner.scan(Range::ALL).eq(follower.scan(Range::ALL)));
            prop_assert!(copied <= SMALL_KEYS as usize * changes.len());
        }
    }
}
