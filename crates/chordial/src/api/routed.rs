//! Sharding an application by key: requests that go to a key's owner, and news of what we own.

use std::collections::VecDeque;

use bytes::Bytes;
use chordial_core::{Failure, Op, Outcome};
use tokio::sync::{mpsc, watch};

use super::{check_value, id_of, mismatched};
use crate::{Epoch, Node, Range, Result, engine::Owned};

/// Past this many unread calls, their senders are told to try again.
const MAX_UNREAD_CALLS: usize = 256;

/// A request that [`Node::call`] routed to this peer, as the owner of its key.
///
/// If it is dropped unanswered, its sender gets
/// [`Error::OutcomeUnknown`](crate::Error::OutcomeUnknown).
pub struct Call {
    node: Node,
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
        self.node
            .shared()
            .with(|engine, now| engine.core.answer_call(now, &self.call, self.answer.clone()));
    }
}

/// The calls that reach this peer.
pub struct Calls {
    node: Node,
    unread: mpsc::Receiver<chordial_core::Call>,
}

impl Calls {
    /// The next call, or nothing once the node has ended.
    pub async fn next(&mut self) -> Option<Call> {
        Some(Call {
            call: self.unread.recv().await?,
            node: self.node.clone(),
            answer: Err(Failure::Unknown),
        })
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
pub struct OwnershipEvents {
    owned: watch::Receiver<Owned>,
    told: Owned,
    unread: VecDeque<Ownership>,
}

impl OwnershipEvents {
    /// The next change, or nothing once the node has ended.
    pub async fn next(&mut self) -> Option<Ownership> {
        while self.unread.is_empty() {
            self.owned.changed().await.ok()?;
            let owned = self.owned.borrow_and_update().clone();
            self.unread
                .extend(only_in(&self.told, &owned).map(|(range, _)| Ownership::Lost(range)));
            self.unread.extend(
                only_in(&owned, &self.told).map(|(range, epoch)| Ownership::Gained(range, epoch)),
            );
            self.told = owned;
        }
        self.unread.pop_front()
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

impl Node {
    /// Sends `payload` to the peer that owns `key`, and returns what its application answers.
    /// It is handed to an application at most once.
    pub async fn call(&self, key: impl AsRef<[u8]>, payload: impl Into<Bytes>) -> Result<Bytes> {
        let key = key.as_ref();
        let payload = payload.into();
        check_value(&payload)?;
        match self
            .request(id_of(key)?, Op::Call(Box::new((Bytes::copy_from_slice(key), payload))))
            .await?
        {
            Outcome::Answer(answer) => Ok(answer),
            other => Err(mismatched(&other)),
        }
    }

    /// Takes the calls for the keys that this peer owns, in place of any earlier taker.
    pub fn calls(&self) -> Calls {
        let (sender, unread) = mpsc::channel(MAX_UNREAD_CALLS);
        self.shared()
            .with(|engine, _| engine.waiters.calls = Some(sender).filter(|_| !engine.has_ended()));
        Calls { node: self.detached(), unread }
    }

    /// Follows the ranges that this peer owns.
    pub fn ownership(&self) -> OwnershipEvents {
        let mut owned = self.shared().with(|engine, _| engine.waiters.owned.subscribe());
        owned.mark_changed();
        OwnershipEvents { owned, told: Owned::new(), unread: VecDeque::new() }
    }
}
