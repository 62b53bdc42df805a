//! Sharding an application by key: requests that go to a key's owner, and news of what we own.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use chordial_core::{Failure, Op, Outcome};
use futures::{Stream, StreamExt, stream};
use tokio::sync::{mpsc, watch};

use super::{
    caller::{Caller, mismatched},
    limits::{check_value, id_of},
};
use crate::{
    Epoch, Range, Result,
    driver::{Driver, Owned},
};

/// Past this many unread calls, their senders are told to try again.
const MAX_UNREAD_CALLS: usize = 256;

/// A request that [`Node::call`](crate::Node::call) routed to this peer, as the owner of its key.
///
/// If it is dropped unanswered, its sender gets
/// [`Error::OutcomeUnknown`](crate::Error::OutcomeUnknown).
pub struct Call {
    driver: Arc<Driver>,
    call: chordial_core::Call,
    answer: Result<Bytes, Failure>,
}

impl Call {
    /// The key that it was routed by.
    pub fn key(&self) -> &Bytes {
        &self.call.key
    }

    /// What the sender said.
    pub fn payload(&self) -> &Bytes {
        &self.call.payload
    }

    /// The epoch with which this peer [gained](Ownership::Gained) the key. Any later owner has a
    /// greater one.
    pub fn epoch(&self) -> Epoch {
        self.call.epoch
    }

    /// Sends the answer, which has the same limit as a value.
    pub fn answer(mut self, answer: impl Into<Bytes>) -> Result<()> {
        let answer = answer.into();
        check_value(&answer)?;
        self.answer = Ok(answer);
        Ok(())
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.driver.answer_call(&self.call, self.answer.clone());
    }
}

/// The calls that reach this peer.
pub struct Calls {
    driver: Arc<Driver>,
    unread: mpsc::Receiver<chordial_core::Call>,
}

impl Calls {
    pub(crate) fn new(driver: Arc<Driver>) -> Calls {
        let (sender, unread) = mpsc::channel(MAX_UNREAD_CALLS);
        driver.take_calls(sender);
        Calls { driver, unread }
    }

    /// The next call, or `None` once the node has ended. This is the same as the `Stream`'s `next`.
    pub async fn next(&mut self) -> Option<Call> {
        StreamExt::next(self).await
    }
}

impl Stream for Calls {
    type Item = Call;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Call>> {
        let call = std::task::ready!(self.unread.poll_recv(cx));
        let driver = self.driver.clone();
        Poll::Ready(call.map(|call| Call { driver, call, answer: Err(Failure::Unknown) }))
    }
}

/// A change in the ids that this peer owns. [`Id::of`](crate::Id::of) gives a key's.
///
/// A peer that is paused or cut off learns of a loss late. Where two owners at once would do harm,
/// pass the epoch along, and have the resource refuse any lower than the highest that it has seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ownership {
    /// These ids are now ours, from this epoch on.
    Gained(Range, Epoch),
    /// These ids are now another peer's.
    Lost(Range),
}

/// What this peer owns, then each change. A slow reader gets the sum of the changes it missed.
pub struct OwnershipEvents(Pin<Box<dyn Stream<Item = Ownership> + Send + Sync>>);

impl OwnershipEvents {
    pub(crate) fn new(mut owned: watch::Receiver<Owned>) -> OwnershipEvents {
        owned.mark_changed();
        let changes = stream::unfold((owned, Owned::new()), |(mut owned, told)| async move {
            owned.changed().await.ok()?;
            let now = owned.borrow_and_update().clone();
            let lost = only_in(&told, &now).map(|(range, _)| Ownership::Lost(range));
            let gained = only_in(&now, &told).map(|(range, epoch)| Ownership::Gained(range, epoch));
            let events: Vec<Ownership> = lost.chain(gained).collect();
            Some((stream::iter(events), (owned, now)))
        });
        OwnershipEvents(Box::pin(changes.flatten().fuse()))
    }

    /// The next change, or `None` once the node has ended. This is the same as the `Stream`'s `next`.
    pub async fn next(&mut self) -> Option<Ownership> {
        self.0.next().await
    }
}

impl Stream for OwnershipEvents {
    type Item = Ownership;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Ownership>> {
        self.0.as_mut().poll_next(cx)
    }
}

/// The parts of `these` that `those` lacks, or has from another epoch.
fn only_in<'a>(these: &'a Owned, those: &'a Owned) -> impl Iterator<Item = (Range, Epoch)> + 'a {
    these.iter().flat_map(|(ids, &epoch)| {
        let shared: Owned = those
            .overlapping(ids)
            .filter(|(_, other)| **other == epoch)
            .map(|(ids, _)| (ids.clone(), epoch))
            .collect();
        shared.gaps(ids).map(|gap| (gap.into(), epoch)).collect::<Vec<_>>()
    })
}

pub(crate) async fn call(caller: &Caller, key: &[u8], payload: Bytes) -> Result<Bytes> {
    check_value(&payload)?;
    match caller
        .request(id_of(key)?, Op::Call(Box::new((Bytes::copy_from_slice(key), payload))))
        .await?
    {
        Outcome::Answer(answer) => Ok(answer),
        other => Err(mismatched(&other)),
    }
}
