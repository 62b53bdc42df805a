//! What handles ask of a running node.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use chordial_core::{
    Answer, Call, Denial, Failure, Id, LookupResult, Op, Peer, Query, Range, Record, RequestId,
    SpanContext, Target, Time, Timeout,
    charter::Charter,
    report::{Detail, Report},
};
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot, watch};

use super::{
    lock::Driver,
    state::State,
    updates::{self, UpdateReader},
    waiters::{Ended, Owned, Waiter},
};
use crate::{
    Error, Member, Result, Settings, Ticket,
    ring::Counters,
    spans::{Span, Tracing},
};

/// Takes requests, for as long as the lock is held.
pub(crate) struct Submission<'a> {
    state: &'a mut State,
    now: Time,
}

impl Submission<'_> {
    /// Accounts for a request that its token does not allow.
    pub fn deny(&mut self, denial: &Denial) {
        if self.state.log.count_denial(self.now) {
            tracing::warn!(from = "an HTTP client with a token", "denied a request: {denial}");
        }
    }

    /// Hands a request to the core. It fails if the node has ended, or is about to.
    pub fn request(
        &mut self,
        trace: Option<SpanContext>,
        target: Target,
        op: Op,
        timeout: Timeout,
        permit: OwnedSemaphorePermit,
    ) -> Result<(RequestId, oneshot::Receiver<Ended>)> {
        let state = &mut *self.state;
        // A steady load would otherwise keep it waiting, until it exits in the middle of a write.
        if state.has_ended() || state.core.is_closing() {
            return Err(state.why_ended());
        }
        let (caller, ended) = oneshot::channel();
        let key = target.id;
        let id = state.core.request_in(trace, self.now, target, op, timeout);
        tracing::debug_span!("request", %id).in_scope(|| tracing::debug!(?key, "started"));
        state.waiters.add(id, Waiter::Request(caller, permit));
        Ok((id, ended))
    }
}

impl Driver {
    /// Requests that are submitted together, and go to one owner, leave in one write.
    pub fn submit<T>(&self, requests: impl FnOnce(&mut Submission) -> T) -> T {
        self.with(|state, now| requests(&mut Submission { state, now }))
    }

    pub fn query(
        &self,
        trace: Option<SpanContext>,
        peer: Peer,
        query: Query,
        timeout: Duration,
    ) -> Result<oneshot::Receiver<Option<Answer>>> {
        self.while_running(|state, now| {
            let (caller, answered) = oneshot::channel();
            let id = state.core.query_in(trace, now, peer, query, timeout);
            state.waiters.add(id, Waiter::Query(caller));
            answered
        })
    }

    /// Starts a traced lookup, here or at `via`.
    pub fn trace(
        &self,
        target: Id,
        via: Option<Peer>,
    ) -> Result<(RequestId, oneshot::Receiver<Option<Box<LookupResult>>>)> {
        self.while_running(|state, now| {
            let (caller, looked_up) = oneshot::channel();
            let id = state.core.look_up(now, target, via, true);
            state.waiters.add(id, Waiter::Lookup(caller));
            (id, looked_up)
        })
    }

    /// Takes the spans of the followed request that is about to be made in this `trace`.
    pub fn follow(&self, trace: u128) -> oneshot::Receiver<Vec<Span>> {
        self.with(|state, _| state.waiters.follow(trace))
    }

    pub fn tracing(&self) -> Option<&dyn Tracing> {
        self.tracing.as_deref()
    }

    pub fn watch(&self, target: Target) -> Result<(RequestId, UpdateReader)> {
        self.while_running(|state, now| {
            let (writer, reader) = updates::channel();
            let id = state.core.watch(now, target);
            state.waiters.add(id, Waiter::Watch(writer));
            (id, reader)
        })
    }

    pub fn unwatch(&self, watch: RequestId) {
        self.with(|state, now| {
            state.core.unwatch(now, watch);
            state.waiters.remove(watch);
        });
    }

    /// Sends the calls that reach this peer to `taker`, in place of any earlier one.
    pub fn take_calls(&self, taker: mpsc::Sender<Call>) {
        let _ = self.while_running(|state, _| state.waiters.calls = Some(taker));
    }

    pub fn answer_call(&self, call: &Call, answer: Result<Bytes, Failure>) {
        self.with(|state, now| state.core.answer_call(now, call, answer));
    }

    fn while_running<T>(&self, input: impl FnOnce(&mut State, Time) -> T) -> Result<T> {
        self.with(
            |state, now| {
                if state.has_ended() { Err(state.why_ended()) } else { Ok(input(state, now)) }
            },
        )
    }

    pub fn owned(&self) -> watch::Receiver<Owned> {
        self.read(|state| state.waiters.owned.subscribe())
    }

    /// The first records in `range` of which this peer has a copy, and the part that they cover.
    pub fn local_page(&self, range: Range) -> (Vec<Record>, Range) {
        let page = self.read(|state| state.core.local_page(range));
        let mut records = page.in_memory;
        #[cfg(feature = "disk")]
        if !page.on_disk.is_empty() {
            records.extend(self.read_now(&page.on_disk));
            records.sort_by_cached_key(Record::id);
        }
        records.retain(|record| !record.is_tombstone());
        (records, page.covered)
    }

    pub fn report(&self, detail: Detail) -> Report {
        self.with(|state, _| state.core.report(detail))
    }

    pub fn me(&self) -> Member {
        self.read(|state| state.me.clone())
    }

    pub fn member(&self, peer: Peer) -> Member {
        self.read(|state| state.directory.member(peer))
    }

    pub fn members(&self, peers: impl IntoIterator<Item = Peer>) -> Vec<Member> {
        self.read(|state| peers.into_iter().map(|peer| state.directory.member(peer)).collect())
    }

    /// The peers and clients that we have a link to.
    pub fn linked(&self) -> Vec<Member> {
        self.read(|state| {
            state
                .links
                .members()
                .map(|linked| state.directory.get(linked.peer).unwrap_or(linked).clone())
                .collect()
        })
    }

    pub fn is_linked_to_a_peer(&self) -> bool {
        self.read(|state| state.links.peers().next().is_some())
    }

    /// With our own addresses and those of a few peers.
    pub fn ticket(&self) -> Ticket {
        self.read(State::ticket)
    }

    pub fn settings(&self) -> Settings {
        self.read(|state| state.core.settings())
    }

    /// Those that the ring was founded with.
    pub fn founders_settings(&self) -> Settings {
        self.ticket.settings()
    }

    /// Whether peers may hold this node's requests to a prefix.
    pub fn is_guest(&self) -> bool {
        self.ticket.is_named()
    }

    #[cfg(feature = "disk")]
    pub fn first_ticket(&self) -> Option<Ticket> {
        self.read(|state| state.as_first(&state.ticket()))
    }

    pub fn charter(&self) -> Arc<Charter> {
        self.read(|state| state.core.charter().clone())
    }

    pub fn why_ended(&self) -> Error {
        self.read(State::why_ended)
    }

    pub fn counters(&self) -> (Counters, usize, bool) {
        self.read(|state| (state.log.counters, state.log.silent_peers(), state.core.is_full()))
    }

    pub fn on_refused_token(&self) {
        self.with(|state, now| {
            state.log_refusal(now, "an HTTP client", "its token is unknown or revoked");
        });
    }

    /// The error for a ring that does not answer.
    pub fn no_ring(&self) -> Error {
        self.read(|state| state.bootstrap.no_ring())
    }
}
