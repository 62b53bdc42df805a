//! Watching one key.

use std::{
    collections::VecDeque,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker},
};

use chordial_core::{Failure, RequestId, Update};
use futures::{Stream, future::poll_fn};
use parking_lot::Mutex;

use super::id_of;
use crate::{Entry, Error, Node, Result};

/// A watcher with this much unread has fallen behind.
const MAX_UNREAD: usize = 1024;
const MAX_UNREAD_BYTES: usize = 16 << 20;

/// A state of a watched key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change {
    /// Its value, or nothing if it has none: it was deleted, expired, or never set.
    pub entry: Option<Entry>,
    /// Whether states may have been skipped, because the watcher fell behind or lost touch.
    pub missed: bool,
}

#[derive(Default)]
struct Unread {
    updates: VecDeque<Update>,
    bytes: usize,
    ended: Option<Option<Failure>>,
    reader: Option<Waker>,
}

/// The engine's end of a [`Watch`].
pub(crate) struct WatchQueue(Arc<Mutex<Unread>>);

fn size(update: &Update) -> usize {
    update.record.as_ref().map_or(0, |record| record.size())
}

impl WatchQueue {
    pub fn push(&self, mut update: Update) {
        let mut unread = self.0.lock();
        if unread.updates.len() >= MAX_UNREAD || unread.bytes >= MAX_UNREAD_BYTES {
            unread.updates = VecDeque::new();
            unread.bytes = 0;
            update.missed = true;
        }
        unread.bytes += size(&update);
        unread.updates.push_back(update);
        unread.reader.take().into_iter().for_each(Waker::wake);
    }

    pub fn fail(self, failure: Failure) {
        self.0.lock().ended = Some(Some(failure));
    }
}

impl Drop for WatchQueue {
    fn drop(&mut self) {
        let mut unread = self.0.lock();
        unread.ended.get_or_insert(None);
        unread.reader.take().into_iter().for_each(Waker::wake);
    }
}

/// The states of one key: the current one, then each change in order, across handoffs and crashes.
/// It never slows writers, and ends only with its node. Drop it to stop watching.
pub struct Watch {
    node: Node,
    id: RequestId,
    unread: Arc<Mutex<Unread>>,
}

impl Watch {
    /// The next state. This is the same as the `Stream`'s `next`.
    pub async fn next(&mut self) -> Option<Change> {
        futures::StreamExt::next(self).await
    }

    /// Ready once there is an update or there will be none.
    fn poll_unread(&self, cx: &mut Context<'_>) -> Poll<parking_lot::MutexGuard<'_, Unread>> {
        let mut unread = self.unread.lock();
        if unread.updates.is_empty() && unread.ended.is_none() {
            unread.reader = Some(cx.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(unread)
    }
}

impl Stream for Watch {
    type Item = Change;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Change>> {
        self.poll_unread(cx).map(|mut unread| {
            let update = unread.updates.pop_front()?;
            unread.bytes -= size(&update);
            Some(Change {
                entry: update.record.map(|record| Entry::new(&record, None)),
                missed: update.missed,
            })
        })
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.node.shared().with(|engine, _| {
            engine.core.unwatch(self.id);
            engine.waiters.watches.remove(&self.id);
        });
    }
}

impl Node {
    /// Starts to watch `key`. Every write made after this returns will be seen, or reported missed.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> chordial::Result<()> {
    /// # let node = chordial::Node::builder().start().await?;
    /// let mut mood = node.watch("mood").await?;
    /// node.put("mood", "sunny").await?;
    /// assert_eq!(mood.next().await.unwrap().entry, None);
    /// assert_eq!(mood.next().await.unwrap().entry.unwrap().value, "sunny");
    /// # Ok(()) }
    /// ```
    pub async fn watch(&self, key: impl AsRef<[u8]>) -> Result<Watch> {
        let target = id_of(key.as_ref())?;
        let unread = Arc::<Mutex<Unread>>::default();
        let id = self.shared().with(|engine, now| {
            let id = (!engine.has_ended())
                .then(|| engine.core.watch(now, target))
                .ok_or(Error::Stopped)?;
            engine.waiters.watches.insert(id, WatchQueue(unread.clone()));
            Result::<_>::Ok(id)
        })?;
        let watch = Watch { node: self.clone(), id, unread };
        match poll_fn(|cx| watch.poll_unread(cx).map(|unread| unread.ended.clone())).await {
            None => Ok(watch),
            Some(failure) => Err(failure.map_or(Error::Stopped, |failure| self.explain(failure))),
        }
    }
}
