//! Listing keys. A key's place on the ring is its hash, so a listing visits every range.

use bytes::Bytes;
use chordial_core::{Id, List, Listed, Op, Outcome, Range, Stored};
use futures::{Stream, StreamExt, TryStreamExt, stream};

use super::caller::{Caller, mismatched};
use crate::{Result, driver::Driver};

/// How many parts of the ring are read side by side.
const PARTS: u128 = 16;

pub(crate) fn records(
    caller: &Caller,
    prefix: Bytes,
    wanted: Listed,
) -> impl Stream<Item = Result<Stored>> + Send + Unpin + use<> {
    let parts = Range::ALL.parts(PARTS).map(|part| {
        let list = List { last: part.last(), prefix: prefix.clone(), wanted };
        let start = (caller.clone(), list, Some(part.first()));
        stream::try_unfold(start, |(caller, list, next)| async move {
            let Some(first) = next else { return Ok(None) };
            let (entries, next) = page(&caller, first, &list).await?;
            Result::<_>::Ok(Some((stream::iter(entries).map(Ok), (caller, list, next))))
        })
    });
    stream::select_all(parts.map(StreamExt::boxed)).try_flatten()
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
