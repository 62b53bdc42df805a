//! The callers that wait for something from the core.

use std::sync::Arc;

use chordial_core::{Answer, Epoch, Failure, Id, LookupResult, Outcome, Range, RequestId, Update};
use foldhash::HashMap;
use rangemap::RangeInclusiveMap;
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot, watch};

use super::updates::{Next, UpdateWriter};
use crate::spans::{Span, Tracing};

pub(crate) type Ended = Result<Outcome, Failure>;

/// The ids that this peer owns, each with the epoch in which it gained them.
pub(crate) type Owned = RangeInclusiveMap<Id, Epoch>;

/// A request keeps its permit until it ends, even if its caller has gone.
pub(super) enum Waiter {
    Request(
        oneshot::Sender<Ended>,
        #[expect(dead_code, reason = "held for its drop")] OwnedSemaphorePermit,
    ),
    Lookup(oneshot::Sender<Option<Box<LookupResult>>>),
    Query(oneshot::Sender<Option<Answer>>),
    Watch(UpdateWriter),
}

#[derive(Default)]
pub(super) struct Waiters {
    by_id: HashMap<RequestId, Waiter>,
    /// By trace.
    followers: HashMap<u128, oneshot::Sender<Vec<Span>>>,
    pub tracing: Option<Arc<dyn Tracing>>,

    pub calls: Option<mpsc::Sender<chordial_core::Call>>,
    pub owned: watch::Sender<Owned>,
    pub leavers: Vec<oneshot::Sender<()>>,
}

impl Waiters {
    pub fn add(&mut self, id: RequestId, waiter: Waiter) {
        self.by_id.insert(id, waiter);
    }

    pub fn remove(&mut self, id: RequestId) {
        self.by_id.remove(&id);
    }

    pub fn follow(&mut self, trace: u128) -> oneshot::Receiver<Vec<Span>> {
        let (follower, spans) = oneshot::channel();
        self.followers.retain(|_, follower| !follower.is_closed());
        self.followers.insert(trace, follower);
        spans
    }

    pub fn on_spans(&mut self, spans: Vec<Span>) {
        let follower = spans.last().and_then(|own| self.followers.remove(&own.parent.trace_id));
        match (follower, &self.tracing) {
            (Some(follower), _) => _ = follower.send(spans),
            (None, Some(tracing)) => {
                for span in spans {
                    tracing.record(span);
                }
            }
            (None, None) => {}
        }
    }

    pub fn on_done(&mut self, id: RequestId, ended: Ended) {
        match (self.by_id.remove(&id), ended) {
            (Some(Waiter::Request(caller, _)), ended) => _ = caller.send(ended),
            (Some(Waiter::Watch(watch)), Err(failure)) => watch.fail(failure),
            _ => {}
        }
    }

    pub fn on_looked_up(&mut self, id: RequestId, found: Option<Box<LookupResult>>) {
        if let Some(Waiter::Lookup(caller)) = self.by_id.remove(&id) {
            let _ = caller.send(found);
        }
    }

    pub fn on_answered(&mut self, id: RequestId, answer: Option<Answer>) {
        if let Some(Waiter::Query(caller)) = self.by_id.remove(&id) {
            let _ = caller.send(answer);
        }
    }

    pub fn on_changed(&mut self, id: RequestId, update: Update) {
        if let Some(Waiter::Watch(watch)) = self.by_id.get(&id) {
            watch.push(Next::Update(update));
        }
    }

    pub fn on_out_of_touch(&mut self, id: RequestId, failure: Option<Failure>) {
        if let Some(Waiter::Watch(watch)) = self.by_id.get(&id) {
            tracing::debug!(%id, ?failure, "a watch has lost touch with its key, or found it again");
            watch.push(Next::Stale(failure.is_some()));
        }
    }

    /// Gives the call back, with why, if the application cannot take it.
    pub fn on_call(&mut self, call: chordial_core::Call) -> Option<(chordial_core::Call, Failure)> {
        let Some(calls) = &self.calls else { return Some((call, Failure::NoHandler)) };
        match calls.try_send(call).err()? {
            mpsc::error::TrySendError::Full(call) => Some((call, Failure::TimedOut)),
            mpsc::error::TrySendError::Closed(call) => Some((call, Failure::NoHandler)),
        }
    }

    pub fn on_ownership(&mut self, range: Range, gained: Option<Epoch>) {
        self.owned.send_modify(|owned| match gained {
            Some(epoch) => owned.insert(range.ids(), epoch),
            None => owned.remove(range.ids()),
        });
    }
}
