//! Traces that leave Chordial.
//!
//! A traced request makes a [`Span`] at each peer that plays a part in it. What becomes of them is up
//! to each node's [`Tracing`]. The crate `chordial-otel` has one for OpenTelemetry.

use std::{fmt, time::Duration};

use chordial_core::SpanContext;
pub use chordial_core::Step;
use serde::Serialize;

use crate::{Id, Member, serialize};

/// Decides which requests are traced, and takes this node's spans. See
/// [`Builder::tracing`](crate::Builder::tracing).
///
/// Its methods may run under the node's lock, so they must neither block nor call the node.
pub trait Tracing: fmt::Debug + Send + Sync {
    /// Called by the task that makes a request, with what
    /// [`Node::with_traceparent`](crate::Node::with_traceparent) was given. With `None`, the request
    /// goes untraced.
    fn begin(&self, traceparent: Option<&str>) -> Option<Parent>;

    /// This span has just ended.
    fn record(&self, span: Span);
}

/// Where a request's spans go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parent {
    /// The trace.
    pub trace_id: u128,
    /// The caller's span in it, unless the request begins the trace.
    pub span_id: Option<u64>,
}

impl From<Parent> for SpanContext {
    fn from(Parent { trace_id, span_id }: Parent) -> SpanContext {
        SpanContext { trace: trace_id, parent: span_id.unwrap_or(0), is_followed: false }
    }
}

/// One peer's part in a request. It holds no key and no value.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Span {
    /// Its trace, and the span that it is part of.
    #[serde(skip)]
    pub parent: Parent,
    /// Its own id.
    #[serde(skip)]
    pub id: u64,
    /// Who played the part.
    pub peer: Member,
    /// That peer's name.
    pub name: String,
    /// Which part.
    #[serde(serialize_with = "serialize::display")]
    pub step: Step,
    /// The place on the ring that the request is for.
    #[serde(skip)]
    pub key_id: Id,
    /// How long it took, on that peer's clock.
    #[serde(rename = "ms", serialize_with = "serialize::millis")]
    pub time: Duration,
    /// Whether it ended in a refusal, a redirect or silence.
    pub failed: bool,
}

impl Span {
    pub(crate) fn new(span: chordial_core::Span, peer: Member) -> Span {
        let chordial_core::Span { context, id, step, target, time, failed, .. } = span;
        let span_id = Some(context.parent).filter(|&parent| parent != 0);
        let parent = Parent { trace_id: context.trace, span_id };
        Span { parent, id, name: peer.name.clone(), peer, step, key_id: target, time, failed }
    }
}
