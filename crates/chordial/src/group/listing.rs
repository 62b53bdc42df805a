//! A group's keys in pages, all of one instant.

use std::{fmt, str::FromStr};

use bytes::Bytes;
use chordial_core::{Listing, recipes};
use data_encoding::BASE64URL_NOPAD;
use futures::{Stream, StreamExt, TryStreamExt, future::BoxFuture, stream};

use super::Group;
use crate::{Entry, Error, Result, Version};

/// Some keys of a group, in order.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Page {
    /// At most 256 KiB of them, or one that is larger.
    pub entries: Vec<Entry>,
    /// Where the next page starts, unless this is the last.
    pub next: Option<Cursor>,
}

/// A place in a listing, and the instant that the listing shows. It can be passed as text.
///
/// It holds until the group's owner has taken 32 MiB of later changes to its groups. After that, or
/// perhaps once the group has a new owner, it fails with [`Error::SnapshotGone`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cursor {
    revision: Version,
    last: Bytes,
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}.{}", self.revision, BASE64URL_NOPAD.encode(&self.last))
    }
}

/// Text that is not a cursor.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not a cursor; pass one exactly as the last page gave it")]
pub struct BadCursor;

impl FromStr for Cursor {
    type Err = BadCursor;

    fn from_str(text: &str) -> Result<Cursor, BadCursor> {
        let (revision, last) = text.trim().split_once('.').ok_or(BadCursor)?;
        let last = BASE64URL_NOPAD.decode(last.as_bytes()).map_err(|_| BadCursor)?;
        Ok(Cursor { revision: revision.parse().map_err(|_| BadCursor)?, last: last.into() })
    }
}

/// Asks for one [`Page`].
#[derive(Clone, Debug)]
#[must_use = "it does nothing until it is awaited"]
pub struct PageRequest {
    group: Group,
    listing: Listing,
}

impl PageRequest {
    pub(super) fn new(group: Group, prefix: &[u8]) -> PageRequest {
        let prefix = Bytes::copy_from_slice(prefix);
        PageRequest { group, listing: Listing { prefix, values: true, ..Listing::default() } }
    }

    /// Goes on from an earlier page.
    pub fn after(mut self, cursor: impl Into<Option<Cursor>>) -> PageRequest {
        self.listing.after = cursor.into().map(|cursor| (cursor.revision, cursor.last));
        self
    }

    /// At most this many keys.
    pub fn limit(mut self, keys: impl Into<Option<usize>>) -> PageRequest {
        self.listing.limit = keys.into();
        self
    }

    /// Leaves each entry's value empty.
    pub fn without_values(mut self) -> PageRequest {
        self.listing.values = false;
        self
    }

    /// The entries of this page, and of all that follow it.
    pub fn into_stream(self) -> impl Stream<Item = Result<Entry>> + Send + Unpin + use<> {
        let pages = stream::try_unfold(Some(self), |request| async move {
            let Some(request) = request else { return Ok(None) };
            let Page { entries, next } = request.clone().await?;
            Result::<_>::Ok(Some((
                stream::iter(entries).map(Ok),
                next.map(|next| request.after(next)),
            )))
        });
        pages.boxed().try_flatten()
    }
}

impl IntoFuture for PageRequest {
    type Output = Result<Page>;
    type IntoFuture = BoxFuture<'static, Result<Page>>;

    fn into_future(self) -> Self::IntoFuture {
        let PageRequest { group: Group { caller, scope }, listing } = self;
        Box::pin(async move {
            if listing.limit == Some(0) {
                return Err(Error::Usage("a page's limit must be above zero"));
            }
            crate::api::limits::check_key(&listing.prefix)?;
            let page = recipes::page(&caller, scope.group()?, listing).await?;
            let next = page.next().map(|(revision, last)| Cursor { revision, last });
            Ok(Page { entries: page.records.iter().map(Entry::of).collect(), next })
        })
    }
}
