//! Cuts one page from a group, as it is now or as it was at an earlier revision.

use std::{collections::BTreeMap, ops::Bound};

use itertools::{EitherOrBoth, Itertools};

use super::index::Indexed;
use crate::{
    Declined, GroupPage, Id, Listing, Mark, Outcome, Range, Record, Stored, Version,
    group::block,
    replication::{
        context::Cx,
        verdict::{PAGE_BYTES, Verdict},
    },
};

/// About what a key takes in a page without values, beyond its bytes.
const KEY_BYTES: usize = 64;

enum Source<'a> {
    Current(&'a [u8], Indexed),
    /// The key has changed since, and held this.
    Past(&'a Stored),
}

impl Source<'_> {
    fn size(&self, values: bool) -> usize {
        match self {
            Source::Current(_, indexed) if values => indexed.size,
            Source::Past(old) if values => old.record.as_ref().len(),
            Source::Current(key, _) => KEY_BYTES + key.len(),
            Source::Past(old) => KEY_BYTES + old.record.key().len(),
        }
    }
}

/// The group's `head` is in memory, and has the version `latest`.
pub(super) fn page(cx: &mut Cx, head: Id, latest: Version, listing: &Listing) -> Verdict {
    let Listing { prefix, after, limit, values } = listing;
    let revision = after.as_ref().map_or(latest, |&(revision, _)| revision);
    let start = match after {
        Some((_, last)) if last >= prefix => Bound::Excluded(&last[..]),
        _ => Bound::Included(&prefix[..]),
    };

    let chain = cx.shared.history.between(head, revision, latest);
    let undos = chain
        .and_then(|chain| chain.iter().map(|past| past.undo.as_ref()).collect::<Option<Vec<_>>>());
    let Some(undos) = undos else { return Declined::RevisionGone.into() };
    // The oldest change comes last, and so decides.
    let mut changed = BTreeMap::new();
    for (key, old) in undos.into_iter().flatten() {
        cx.io.mark(Mark::PageFromThePast);
        changed.insert(&key[..], old.as_ref());
    }

    let index = match cx.shared.indexes.complete(cx.store, head) {
        Ok(index) => index,
        Err(unread) => return Verdict::Fetch(vec![head.into(), unread]),
    };
    let now = index.from(start).take_while(|(key, _)| key.starts_with(prefix));
    let then = changed
        .range::<[u8], _>((start, Bound::Unbounded))
        .take_while(|(key, _)| key.starts_with(prefix));
    let mut sources = now
        .merge_join_by(then, |(now, _), (then, _)| now.cmp(then))
        .filter_map(|either| match either {
            EitherOrBoth::Left((key, indexed)) => Some(Source::Current(key, indexed)),
            EitherOrBoth::Right((_, old)) | EitherOrBoth::Both(_, (_, old)) => {
                old.map(Source::Past)
            }
        })
        .peekable();

    let (mut chosen, mut bytes) = (Vec::new(), 0);
    while let Some(source) = sources.next_if(|next| {
        chosen.is_empty()
            || bytes + next.size(*values) <= PAGE_BYTES && Some(chosen.len()) != *limit
    }) {
        bytes += source.size(*values);
        chosen.push(source);
    }

    let needed = chosen.iter().filter_map(|source| match source {
        Source::Current(_, indexed) if *values => Some(Range::from(indexed.id)),
        _ => None,
    });
    let whole = block(head);
    if !cx.store.knows(whole) && !needed.clone().all(|id| cx.store.knows(id)) {
        // One read of a small group costs less than one for each key.
        let is_small = cx.store.extent(whole, PAGE_BYTES) == whole;
        return Verdict::Fetch(if is_small {
            vec![whole]
        } else {
            needed.chain([head.into()]).collect()
        });
    }
    let records = chosen.iter().filter_map(|source| match *source {
        Source::Current(_, Indexed { id, .. }) if *values => cx.store.get_stored(id, cx.io.now),
        Source::Current(key, Indexed { id, version, .. }) => Some(Stored {
            record: Record::member(&index.group, key, &[]).with_stamp(version),
            ttl: cx.store.ttl(id, cx.io.now),
        }),
        Source::Past(old) if *values => Some(old.clone()),
        Source::Past(old) => Some(Stored { record: old.record.without_value(), ttl: old.ttl }),
    });
    let (records, has_more) = (records.collect(), sources.peek().is_some());
    Verdict::Answer(Outcome::GroupPage(GroupPage { revision, records, has_more }))
}
