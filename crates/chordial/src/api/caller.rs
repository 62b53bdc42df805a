//! The way of every call into the core, and of its result back.

use std::time::Duration;

use chordial_core::{Answer, Failure, Id, Op, Outcome, Query, Time};
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use crate::{
    Error, Member, Node, Result,
    engine::{Ended, Engine, Waiter},
};

/// A request that the core has taken.
pub(super) struct Submitted {
    has_effect: bool,
    ended: oneshot::Receiver<Ended>,
}

impl Node {
    /// Hands a request to the core. It fails if the node has ended, or is about to.
    pub(super) fn submit(
        &self,
        engine: &mut Engine,
        now: Time,
        target: Id,
        op: Op,
        permit: OwnedSemaphorePermit,
    ) -> Result<Submitted> {
        // A steady load would otherwise keep it waiting, until it exits in the middle of a write.
        if engine.has_ended() || engine.core.is_closing() {
            return Err(Error::Stopped);
        }
        let has_effect = op.has_effect();
        let (caller, ended) = oneshot::channel();
        let id = engine.core.request(now, target, op, self.timeout);
        tracing::debug_span!("request", %id).in_scope(|| tracing::debug!(key = ?target, "started"));
        engine.waiters.by_id.insert(id, Waiter::Request(caller, permit));
        Ok(Submitted { has_effect, ended })
    }

    pub(super) async fn request(&self, target: Id, op: Op) -> Result<Outcome> {
        let permit = self.window().admit(1, op.size(), self.timeout).await?;
        if let Some(via) = &self.via {
            return Box::pin(self.request_via(via, target, op)).await;
        }
        let submitted =
            self.shared().with(|engine, now| self.submit(engine, now, target, op, permit))?;
        self.conclude(submitted).await
    }

    async fn request_via(&self, peer: &Member, target: Id, op: Op) -> Result<Outcome> {
        let has_effect = op.has_effect();
        match self.ask(peer, Query::Run(target, op, self.timeout)).await {
            Ok(Answer::Ran(ended)) => ended.map_err(|failure| self.explain(failure)),
            Ok(_) => Err(Error::Busy),
            Err(_) if has_effect => Err(Error::OutcomeUnknown),
            Err(error) => Err(error),
        }
    }

    pub(super) async fn conclude(&self, request: Submitted) -> Result<Outcome> {
        match request.ended.await {
            Ok(ended) => ended.map_err(|failure| self.explain(failure)),
            // The node has ended first.
            Err(_) if request.has_effect => Err(Error::OutcomeUnknown),
            Err(_) => Err(Error::Stopped),
        }
    }

    pub(super) fn explain(&self, failure: Failure) -> Error {
        match failure {
            Failure::NoRing => self.shared().with(|engine, _| {
                if engine.links.dialable().next().is_some() {
                    Error::NotFounded
                } else {
                    engine.no_ring()
                }
            }),
            Failure::Blocked(missing) => Error::Blocked { missing: self.members(missing) },
            Failure::NoView => Error::RangeLost,
            Failure::Full => Error::Full,
            Failure::NoHandler => Error::NoHandler,
            Failure::TimedOut => Error::TimedOut,
            Failure::Unknown => Error::OutcomeUnknown,
        }
    }

    pub(crate) async fn ask(&self, member: &Member, query: Query) -> Result<Answer> {
        let (caller, answered) = oneshot::channel();
        // A request that is run for us may take all of our timeout before it is answered.
        let timeout = self.timeout.saturating_add(Duration::from_secs(2));
        self.shared().with(|engine, now| {
            if !engine.has_ended() {
                let id = engine.core.query(now, member.peer, query, timeout);
                engine.waiters.by_id.insert(id, Waiter::Query(caller));
            }
        });
        answered
            .await
            .map_err(|_| Error::Stopped)?
            .ok_or_else(|| Error::Unreachable(member.clone()))
    }
}
