//! Listing keys. A key's place on the ring is its hash, so a listing visits every range.

use bytes::Bytes;
use chordial_core::{Id, List, Listed, Op, Outcome, Range, Stored};
use futures::{Stream, StreamExt, TryFutureExt, TryStreamExt, stream};
use rangemap::RangeInclusiveSet;

use super::caller::{Caller, mismatched};
use crate::{Entry, Error, Result, driver::Driver, ring::Operator};

/// How many parts of the ring are read side by side.
const PARTS: u128 = 16;
/// The same without values. Such pages are small, so over a far link the time goes into round trips.
const PARTS_FOR_NAMES: u128 = 64;
/// A [`KeyPage`] ends once it has this much.
const KEY_PAGE_BYTES: usize = 2 << 20;

pub(crate) fn records(
    caller: &Caller,
    prefix: &[u8],
    wanted: Listed,
) -> impl Stream<Item = Result<Stored>> + Send + Unpin + use<> {
    let parts = match wanted {
        Listed::Keys | Listed::Groups => PARTS_FOR_NAMES,
        Listed::Entries | Listed::StaleEntries | Listed::StaleMembers => PARTS,
    };
    let ranges = Range::ALL.parts(parts).collect();
    records_in(caller.clone(), ranges, parts, Bytes::copy_from_slice(prefix), wanted)
}

/// Reads around the ranges of which no copy can be reached, and only then fails if there are any.
pub(crate) fn stale_records(
    caller: &Caller,
    within: Range,
    prefix: &[u8],
    wanted: Listed,
) -> impl Stream<Item = Result<Stored>> + Send + Unpin + use<> {
    let (caller, prefix) = (caller.clone(), Bytes::copy_from_slice(prefix));
    let records = async move {
        let plan = Operator(&caller).ring().await?.plan_forget(None)?;
        let lost: RangeInclusiveSet<Id> = plan.lost().into_iter().map(Range::ids).collect();
        let mut left = Vec::new();
        for part in within.parts(PARTS) {
            left.extend(lost.gaps(&part.ids()).map(Range::from));
        }
        let failure = lost.overlaps(&within.ids()).then_some(Err(Error::RangeLost));
        // A copy that goes while it is read takes the rest of its part along, so that must not pass for a known gap.
        let records =
            records_in(caller, left, PARTS, prefix, wanted).map_err(|error| match error {
                Error::RangeLost => Error::TimedOut,
                other => other,
            });
        Result::<_>::Ok(records.chain(stream::iter(failure)))
    };
    records.try_flatten_stream().boxed()
}

fn records_in(
    caller: Caller,
    ranges: Vec<Range>,
    at_once: u128,
    prefix: Bytes,
    wanted: Listed,
) -> impl Stream<Item = Result<Stored>> + Send + Unpin {
    let pages = move |range: Range| {
        let list = List { last: range.last(), prefix: prefix.clone(), wanted };
        let start = (caller.clone(), list, Some(range.first()));
        let pages = stream::try_unfold(start, |(caller, list, next)| async move {
            let Some(first) = next else { return Ok(None) };
            let (entries, next) = page(&caller, first, &list).await?;
            Result::<_>::Ok(Some((stream::iter(entries).map(Ok), (caller, list, next))))
        });
        pages.boxed()
    };
    stream::iter(ranges).flat_map_unordered(at_once as usize, pages).try_flatten()
}

/// Some keys that are in no group, in the order of their ids.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KeyPage {
    /// It may have fewer than were asked for and still not be the last, if they are large.
    pub entries: Vec<Entry>,
    /// Where the next page starts, unless this is the last.
    pub next: Option<Id>,
}

pub(crate) async fn key_page(
    caller: &Caller,
    prefix: Bytes,
    wanted: Listed,
    from: Id,
    limit: usize,
) -> Result<KeyPage> {
    if limit == 0 {
        return Err(Error::Usage("a page's limit must be above zero"));
    }
    let list = List { last: Id::MAX, prefix, wanted };
    let (mut entries, mut next, mut bytes) = (Vec::new(), Some(from), 0);
    while let Some(first) = next.filter(|_| entries.len() < limit && bytes < KEY_PAGE_BYTES) {
        let (records, after) = page(caller, first, &list).await?;
        let (taken, left) = records.split_at(records.len().min(limit - entries.len()));
        next = left.first().map(|stored| stored.record.id()).or(after);
        bytes += taken.iter().map(|stored| stored.record.size()).sum::<usize>();
        entries.extend(taken.iter().map(Entry::of));
    }
    Ok(KeyPage { entries, next })
}

async fn page(caller: &Caller, first: Id, list: &List) -> Result<(Vec<Stored>, Option<Id>)> {
    match caller.request(first, Op::List(Box::new(list.clone()))).await? {
        Outcome::Page { records, next } => Ok((records, next)),
        other => Err(mismatched(&other)),
    }
}

pub(crate) fn local_keys(driver: &Driver, range: Range) -> impl Iterator<Item = Bytes> {
    let mut rest = Some(range);
    let pages = std::iter::from_fn(move || {
        let (records, covered) = driver.local_page(rest?);
        rest = range.after(covered.last());
        Some(records)
    });
    pages
        .flatten()
        .filter(|record| record.group().is_none())
        .map(|record| Bytes::copy_from_slice(record.key()))
}
