//! Watching a group.

use std::{
    collections::BTreeMap,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use chordial_core::recipes::{Changes, Mirror};
use futures::{
    Stream, StreamExt,
    stream::{self, BoxStream},
};

use super::Group;
use crate::{Entry, Result, Version};

/// What one write or transaction did to a group. The first of a watch puts all keys that there are.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupChange {
    /// That of the group's last write.
    pub version: Version,
    /// The keys that were set.
    pub put: Vec<Entry>,
    /// The keys that were deleted, or have expired.
    pub deleted: Vec<Bytes>,
    /// The watcher was away for so long that this stands for all that has changed meanwhile.
    pub missed: bool,
    /// The watch has lost touch with the ring, and goes on trying. The next change is without this mark.
    pub stale: bool,
    /// It is only a part, and the rest follows. That happens only with [`GroupWatch::into_changes`].
    pub more: bool,
}

impl From<Changes> for GroupChange {
    fn from(Changes { revision, put, deleted, missed, stale, more }: Changes) -> GroupChange {
        GroupChange {
            version: revision,
            put: put.iter().map(Entry::of).collect(),
            deleted,
            missed,
            stale,
            more,
        }
    }
}

/// The changes of a group in order, across handoffs and crashes, and the keys that they add up to. It never
/// slows writers, and ends only with its node. Drop it to stop watching.
pub struct GroupWatch {
    changes: BoxStream<'static, GroupChange>,
    /// Whether the stream is to give a listing's pages one by one.
    in_parts: Arc<AtomicBool>,
    entries: BTreeMap<Bytes, Entry>,
}

impl GroupWatch {
    pub(super) async fn start(group: &Group, prefix: Bytes) -> Result<GroupWatch> {
        let mirror =
            Mirror::start(group.caller.clone(), group.scope.group()?.clone(), prefix).await?;
        let in_parts = Arc::new(AtomicBool::new(false));
        let changes =
            stream::unfold((mirror, in_parts.clone()), |(mut mirror, in_parts)| async move {
                let changes = if in_parts.load(Relaxed) {
                    mirror.next_part().await
                } else {
                    mirror.next().await
                };
                Some((changes?.into(), (mirror, in_parts)))
            });
        Ok(GroupWatch { changes: changes.fuse().boxed(), in_parts, entries: BTreeMap::new() })
    }

    /// The next change. This is the same as the `Stream`'s `next`.
    pub async fn next(&mut self) -> Option<GroupChange> {
        StreamExt::next(self).await
    }

    /// The keys in order, as of the last change that was read.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> + Clone {
        self.entries.values()
    }

    /// The changes alone, which keeps no values in memory. So a large snapshot comes in parts, of which all
    /// but the last are marked [`more`](GroupChange::more).
    pub fn into_changes(self) -> impl Stream<Item = GroupChange> + Send + Unpin + use<> {
        self.in_parts.store(true, Relaxed);
        self.changes
    }
}

impl Stream for GroupWatch {
    type Item = GroupChange;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<GroupChange>> {
        let change = ready!(self.changes.poll_next_unpin(cx));
        if let Some(GroupChange { put, deleted, .. }) = &change {
            // A key that is replaced in a map would keep its first value's bytes alive.
            for key in deleted.iter().chain(put.iter().map(|entry| &entry.key)) {
                self.entries.remove(key);
            }
            self.entries.extend(put.iter().map(|entry| (entry.key.clone(), entry.clone())));
        }
        Poll::Ready(change)
    }
}
