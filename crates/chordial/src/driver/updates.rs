//! Carries a watch's updates to its reader. A reader that falls behind loses the oldest, and is told.

use std::{
    collections::VecDeque,
    sync::Arc,
    task::{Context, Poll, Waker},
};

use chordial_core::{Delta, Failure, Record, Update};
use parking_lot::Mutex;

/// A reader with this much unread has fallen behind.
const MAX_UNREAD: usize = 1024;
const MAX_UNREAD_BYTES: usize = 16 << 20;

#[derive(Clone)]
pub(crate) enum Next {
    Update(Update),
    /// Whether the last update may be out of date, because its key's owner cannot be reached.
    Stale(bool),
    /// The watch could not start.
    Failed(Failure),
    /// The node has ended.
    Ended,
}

#[derive(Default)]
struct Unread {
    updates: VecDeque<Next>,
    bytes: usize,
    /// What comes after them, once the writer is gone.
    last: Option<Next>,
    reader: Option<Waker>,
}

pub(super) struct UpdateWriter(Arc<Mutex<Unread>>);
pub(crate) struct UpdateReader(Arc<Mutex<Unread>>);

pub(super) fn channel() -> (UpdateWriter, UpdateReader) {
    let unread = Arc::<Mutex<Unread>>::default();
    (UpdateWriter(unread.clone()), UpdateReader(unread))
}

fn size(next: &Next) -> usize {
    let Next::Update(Update { record, delta, .. }) = next else { return 0 };
    record.as_ref().map_or(0, Record::size) + delta.as_deref().map_or(0, Delta::size)
}

impl UpdateWriter {
    pub fn push(&self, mut next: Next) {
        let mut unread = self.0.lock();
        let is_behind = unread.updates.len() >= MAX_UNREAD || unread.bytes >= MAX_UNREAD_BYTES;
        match &mut next {
            Next::Update(update) if is_behind => {
                unread.updates = VecDeque::new();
                unread.bytes = 0;
                update.missed = true;
            }
            Next::Stale(_) if is_behind => {
                _ = unread.updates.pop_back_if(|last| matches!(last, Next::Stale(_)));
            }
            _ => {}
        }
        unread.bytes += size(&next);
        unread.updates.push_back(next);
        unread.reader.take().into_iter().for_each(Waker::wake);
    }

    pub fn fail(self, failure: Failure) {
        self.0.lock().last = Some(Next::Failed(failure));
    }
}

impl Drop for UpdateWriter {
    fn drop(&mut self) {
        let mut unread = self.0.lock();
        unread.last.get_or_insert(Next::Ended);
        unread.reader.take().into_iter().for_each(Waker::wake);
    }
}

impl UpdateReader {
    /// What [`UpdateReader::poll_next`] would give, without taking it.
    pub fn poll_peek(&self, cx: &mut Context<'_>) -> Poll<Next> {
        let mut unread = self.0.lock();
        unread.reader = Some(cx.waker().clone());
        let first = unread.updates.front().cloned();
        first.or_else(|| unread.last.clone()).map_or(Poll::Pending, Poll::Ready)
    }

    pub fn poll_next(&self, cx: &mut Context<'_>) -> Poll<Next> {
        let mut unread = self.0.lock();
        if let Some(update) = unread.updates.pop_front() {
            unread.bytes -= size(&update);
            return Poll::Ready(update);
        }
        unread.reader = Some(cx.waker().clone());
        unread.last.clone().map_or(Poll::Pending, Poll::Ready)
    }
}
