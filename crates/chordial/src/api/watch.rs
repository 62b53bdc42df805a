//! Watching one key.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use chordial_core::{Op, RequestId, Target, Update, recipes::Notice};
use futures::{Stream, future::poll_fn};

use super::caller::Caller;
use crate::{
    Entry, Result,
    driver::{Next, UpdateReader},
};

/// A state of a watched key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change {
    /// Its value, or `None` if it has none: it was deleted, expired, or never set.
    pub entry: Option<Entry>,
    /// Whether states may have been skipped, because the watcher fell behind or lost touch.
    pub missed: bool,
    /// The watch has lost touch with the ring, so `entry` is only the last state that it knows. It goes on
    /// trying, and the next change says how the key stands.
    pub stale: bool,
}

/// The states of one key: the current one, then each change in order, across handoffs and crashes.
/// It never slows writers, and ends only with its node. Drop it to stop watching.
pub struct Watch {
    notices: Notices,
    last: Option<Entry>,
}

/// A watch as the core gives it.
pub(crate) struct Notices {
    caller: Caller,
    id: RequestId,
    updates: UpdateReader,
}

impl Notices {
    pub async fn start(caller: Caller, target: Target) -> Result<Notices> {
        // It takes the rights of a get.
        let (id, updates) = caller.driver().watch(caller.allow(target, &mut Op::Get)?)?;
        // Made first, so that a call which is dropped meanwhile ends its watch.
        let notices = Notices { caller, id, updates };
        match poll_fn(|cx| notices.updates.poll_peek(cx)).await {
            Next::Update(_) | Next::Stale(_) => Ok(notices),
            Next::Failed(failure) => Err(notices.caller.explain(failure)),
            Next::Ended => Err(notices.caller.driver().why_ended()),
        }
    }
}

impl Stream for Notices {
    type Item = Notice;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Notice>> {
        self.updates.poll_next(cx).map(|next| match next {
            Next::Update(update) => Some(Notice::Changed(update)),
            Next::Stale(stale) => Some(Notice::Stale(stale)),
            Next::Failed(_) | Next::Ended => None,
        })
    }
}

impl Watch {
    pub(crate) async fn start(caller: Caller, target: Target) -> Result<Watch> {
        Ok(Watch { notices: Notices::start(caller, target).await?, last: None })
    }

    /// The next state. This is the same as the `Stream`'s `next`.
    pub async fn next(&mut self) -> Option<Change> {
        futures::StreamExt::next(self).await
    }
}

impl Stream for Watch {
    type Item = Change;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Change>> {
        let (missed, stale) = match std::task::ready!(Pin::new(&mut self.notices).poll_next(cx)) {
            Some(Notice::Changed(Update { record, missed, .. })) => {
                self.last = record.map(|record| Entry::of_record(&record, None));
                (missed, false)
            }
            // To a reader that knows nothing of `stale`, a state that repeats is explained by this.
            Some(Notice::Stale(stale)) => (true, stale),
            None => return Poll::Ready(None),
        };
        Poll::Ready(Some(Change { entry: self.last.clone(), missed, stale }))
    }
}

impl Drop for Notices {
    fn drop(&mut self) {
        self.caller.driver().unwatch(self.id);
    }
}
