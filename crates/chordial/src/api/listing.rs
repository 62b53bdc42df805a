//! Listing keys. A key's place on the ring is its hash, so a listing visits every range.

use bytes::Bytes;
use chordial_core::{Id, List, Op, Outcome, Range};
use futures::{Stream, StreamExt, TryStreamExt, stream};

use super::mismatched;
use crate::{Entry, Node, Result};

/// How many parts of the ring are read side by side.
const PARTS: u128 = 16;

impl Node {
    /// Every key that starts with `prefix`, with its value, in no particular order.
    ///
    /// A listing is no snapshot. Each entry was current when it was read, and a key that is there
    /// throughout comes exactly once.
    ///
    /// ```
    /// # use futures::TryStreamExt;
    /// # #[tokio::main] async fn main() -> chordial::Result<()> {
    /// # let node = chordial::Node::builder().start().await?;
    /// node.put_many([("user/1", "a"), ("user/2", "b"), ("other", "c")]).await;
    /// let users: Vec<_> = node.entries("user/").try_collect().await?;
    /// assert_eq!(users.len(), 2);
    /// # Ok(()) }
    /// ```
    pub fn entries<P: AsRef<[u8]>>(
        &self,
        prefix: P,
    ) -> impl Stream<Item = Result<Entry>> + Send + Unpin + use<P> {
        self.list(Bytes::copy_from_slice(prefix.as_ref()), true)
    }

    /// Like [`Node::entries`], without fetching the values.
    pub fn keys<P: AsRef<[u8]>>(
        &self,
        prefix: P,
    ) -> impl Stream<Item = Result<Bytes>> + Send + Unpin + use<P> {
        self.list(Bytes::copy_from_slice(prefix.as_ref()), false).map_ok(|entry| entry.key)
    }

    fn list(
        &self,
        prefix: Bytes,
        values: bool,
    ) -> impl Stream<Item = Result<Entry>> + Send + Unpin + use<> {
        let parts = Range::ALL.parts(PARTS).map(|part| {
            let list = List { last: part.last(), prefix: prefix.clone(), values };
            let start = (self.clone(), list, Some(part.first()));
            stream::try_unfold(start, |(node, list, next)| async move {
                let Some(first) = next else { return Ok(None) };
                let (entries, next) = node.page(first, &list).await?;
                Result::<_>::Ok(Some((stream::iter(entries).map(Ok), (node, list, next))))
            })
        });
        stream::select_all(parts.map(StreamExt::boxed)).try_flatten()
    }

    async fn page(&self, first: Id, list: &List) -> Result<(Vec<Entry>, Option<Id>)> {
        match self.request(first, Op::List(Box::new(list.clone()))).await? {
            Outcome::Page { records, next } => Ok((
                records.iter().map(|stored| Entry::new(&stored.record, stored.ttl)).collect(),
                next,
            )),
            other => Err(mismatched(&other)),
        }
    }

    /// The keys in `range` of which this peer has a copy, such as those of a range that it has
    /// just [gained](crate::Ownership::Gained). It asks no other peer.
    pub fn local_keys(&self, range: Range) -> impl Iterator<Item = Bytes> {
        let mut rest = Some(range);
        let pages = std::iter::from_fn(move || {
            let (records, covered) =
                self.shared().with(|engine, _| rest.map(|rest| engine.core.local_page(rest)))?;
            rest = range.after(covered.last());
            Some(records)
        });
        pages.flatten().map(|stored| Bytes::copy_from_slice(stored.record.key()))
    }
}
