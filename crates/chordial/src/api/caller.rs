//! The way of every call into the core, and of its result back.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use bytes::Bytes;
use chordial_core::{
    Answer, Failure, Id, Name, Op, Outcome, Query, RequestId, SpanContext, Target, Timeout,
};
use tokio::sync::{OwnedSemaphorePermit, oneshot, watch};

use super::{
    tokens::{Bearer, Tokens},
    window::Window,
};
use crate::{
    Denial, Error, Member, Result,
    driver::{Driver, Ended, Submission},
    failures, timings,
};

/// What a handle makes its calls with. The node stops when the last one that keeps it is dropped.
#[derive(Clone)]
pub(crate) struct Caller {
    driver: Arc<Driver>,
    window: Arc<Window>,
    pub(super) tokens: Arc<Tokens>,
    /// Set when the node is about to stop. Each announcement and lock holds a receiver until it is released.
    pub closing: watch::Sender<bool>,
    _keeps: Option<Arc<StopOnDrop>>,
    timeout: Timeout,
    via: Option<Member>,
    trace: Trace,
    /// The token whose rights its calls are held to.
    pub bearer: Option<Arc<Bearer>>,
    /// The group that all its requests are for, where peers need to be told.
    group: Option<Bytes>,
}

/// The trace that a handle's requests are part of.
#[derive(Clone)]
enum Trace {
    /// Whichever the node's [`Tracing`](crate::spans::Tracing) says, given this `traceparent`.
    AsDecided(Option<Arc<str>>),
    Followed(SpanContext),
}

struct StopOnDrop(Arc<Driver>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.stop();
    }
}

/// A request that the core has taken.
pub(super) struct Submitted {
    id: RequestId,
    has_effect: bool,
    ended: oneshot::Receiver<Ended>,
}

impl Caller {
    pub fn new(driver: Arc<Driver>) -> Caller {
        Caller {
            _keeps: Some(Arc::new(StopOnDrop(driver.clone()))),
            driver,
            window: Arc::new(Window::new()),
            tokens: Arc::default(),
            closing: watch::Sender::new(false),
            timeout: Timeout::Elastic(timings::CALL),
            via: None,
            trace: Trace::AsDecided(None),
            bearer: None,
            group: None,
        }
    }

    /// One that does not keep the node running.
    pub fn detached(&self) -> Caller {
        Caller { _keeps: None, ..self.clone() }
    }

    pub fn with_timeout(&self, timeout: Duration) -> Caller {
        Caller { timeout: Timeout::Fixed(timeout), ..self.clone() }
    }

    pub fn through(&self, peer: Member) -> Caller {
        Caller { via: Some(peer), ..self.clone() }
    }

    pub fn with_traceparent(&self, traceparent: &str) -> Caller {
        Caller { trace: Trace::AsDecided(Some(traceparent.into())), ..self.clone() }
    }

    pub fn followed(&self, context: SpanContext) -> Caller {
        Caller { trace: Trace::Followed(context), ..self.clone() }
    }

    /// Whether its requests may be held to a prefix, and so must say what their ids stand for.
    fn needs_names(&self) -> bool {
        self.bearer.is_some() || self.driver.is_guest()
    }

    pub fn in_group(self, name: &[u8]) -> Caller {
        Caller { group: self.needs_names().then(|| Bytes::copy_from_slice(name)), ..self }
    }

    /// Where a request for `id` goes. That is the id of `key`, unless all our requests are for one group.
    pub fn target(&self, id: Id, key: &[u8]) -> Target {
        let name = self.needs_names().then(|| {
            self.group.clone().map_or_else(|| Name::Key(Bytes::copy_from_slice(key)), Name::Group)
        });
        Target { id, name: name.map(Box::new) }
    }

    /// Names our group in `target`, and holds `op` to our token.
    pub(super) fn allow(&self, target: Target, op: &mut Op) -> Result<Target> {
        Ok(self.judge(target, op).inspect_err(|denial| self.driver.submit(|to| to.deny(denial)))?)
    }

    fn judge(&self, mut target: Target, op: &mut Op) -> Result<Target, Denial> {
        if let Some(group) = self.group.as_ref().filter(|_| target.name.is_none()) {
            target.name = Some(Box::new(Name::Group(group.clone())));
        }
        if let Some(bearer) = &self.bearer {
            bearer.grant.allow(target.id, target.name.as_deref(), op)?;
        }
        Ok(target)
    }

    fn begin_trace(&self) -> Option<SpanContext> {
        match &self.trace {
            Trace::AsDecided(traceparent) => {
                self.driver.tracing()?.begin(traceparent.as_deref()).map(Into::into)
            }
            Trace::Followed(context) => Some(*context),
        }
    }

    pub fn driver(&self) -> &Arc<Driver> {
        &self.driver
    }

    pub fn timeout(&self) -> Duration {
        self.timeout.duration()
    }

    /// Its timeout, if that was given and is not the default.
    pub fn fixed_timeout(&self) -> Option<Duration> {
        matches!(self.timeout, Timeout::Fixed(_)).then(|| self.timeout())
    }

    /// The peer at which its requests start, if that is not this node.
    pub fn via(&self) -> Option<&Member> {
        self.via.as_ref()
    }

    pub async fn request(&self, target: impl Into<Target>, op: Op) -> Result<Outcome> {
        let target = target.into();
        let permit = self.admit(1, op.size()).await?;
        if let Some(via) = &self.via {
            return Box::pin(self.request_via(via, target, op)).await;
        }
        let submitted = self.driver.submit(|to| self.submit(to, target, op, permit))?;
        self.conclude(submitted).await
    }

    async fn request_via(&self, peer: &Member, target: Target, mut op: Op) -> Result<Outcome> {
        let target = self.allow(target, &mut op)?;
        let has_effect = op.has_effect();
        match self.ask_in(self.begin_trace(), peer, Query::Run(target, op, self.timeout())).await {
            Ok(Answer::Ran(ended)) => ended.map_err(|failure| self.explain(failure)),
            Ok(_) => Err(Error::Busy),
            Err(error @ Error::Denied(Denial::Lacks(_) | Denial::OutsidePrefix)) => Err(error),
            Err(_) if has_effect => Err(Error::OutcomeUnknown),
            Err(error) => Err(error),
        }
    }

    /// Waits until there is room for `requests` that send `bytes` in all.
    pub(super) async fn admit(
        &self,
        requests: usize,
        bytes: usize,
    ) -> Result<OwnedSemaphorePermit> {
        let admitted = self.window.admit(requests, bytes, self.timeout).await;
        admitted.inspect_err(|_| _ = self.driver.refused_as_busy.fetch_add(1, Ordering::Relaxed))
    }

    pub(super) fn submit(
        &self,
        to: &mut Submission,
        target: Target,
        mut op: Op,
        permit: OwnedSemaphorePermit,
    ) -> Result<Submitted> {
        let has_effect = op.has_effect();
        let target = self.judge(target, &mut op).inspect_err(|denial| to.deny(denial))?;
        let (id, ended) = to.request(self.begin_trace(), target, op, self.timeout, permit)?;
        Ok(Submitted { id, has_effect, ended })
    }

    pub(super) async fn conclude(&self, request: Submitted) -> Result<Outcome> {
        match request.ended.await {
            Ok(ended) => ended.map_err(|failure| {
                failures::note(request.id);
                self.explain(failure)
            }),
            // The node has ended first.
            Err(_) if request.has_effect => Err(Error::OutcomeUnknown),
            Err(_) => Err(self.driver.why_ended()),
        }
    }

    pub(super) fn explain(&self, failure: Failure) -> Error {
        match failure {
            Failure::NoRing if !self.driver.is_linked_to_a_peer() => self.driver.no_ring(),
            failure => Error::of_failure(failure, &|peer| self.driver.member(peer)),
        }
    }

    pub async fn ask(&self, member: &Member, query: Query) -> Result<Answer> {
        self.ask_in(None, member, query).await
    }

    async fn ask_in(
        &self,
        trace: Option<SpanContext>,
        member: &Member,
        mut query: Query,
    ) -> Result<Answer> {
        if let Some(bearer) = &self.bearer {
            bearer
                .grant
                .allow_query(&mut query)
                .inspect_err(|denial| self.driver.submit(|to| to.deny(denial)))?;
        }
        let timeout = self.timeout().saturating_add(timings::QUERY_GRACE);
        let answer = self.driver.query(trace, member.peer, query, timeout)?.await;
        match answer.map_err(|_| self.driver.why_ended())? {
            Some(Answer::Denied(denial)) => Err(denial.into()),
            answer => answer.ok_or_else(|| Error::Unreachable(member.clone())),
        }
    }
}

/// The error for an outcome that is not the wanted one.
pub(crate) fn mismatched(outcome: &Outcome) -> Error {
    if let Outcome::Declined(declined) = outcome {
        return Error::of_declined(*declined);
    }
    // An owner has answered one kind of request with the outcome of another, so we know nothing.
    tracing::warn!(kind = ?std::mem::discriminant(outcome), "an answer of the wrong kind");
    Error::OutcomeUnknown
}
