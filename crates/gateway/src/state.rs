//! What all requests to a gateway share.

use std::{borrow::Cow, sync::Arc};

use axum::{extract::State, http::HeaderMap};
use chordial::Node;
use tokio::sync::Semaphore;

use crate::{budget::Budget, connections::Stopping, metrics::Metrics};

/// Serves one node over HTTP.
pub struct Gateway {
    pub(crate) node: Node,
    pub(crate) token: blake3::Hash,

    pub(crate) metrics: Metrics,
    pub(crate) budget: Arc<Budget>,
    pub(crate) stopping: Stopping,
    pub(crate) watches: Arc<Semaphore>,
}

pub(crate) type Shared = State<Arc<Gateway>>;

impl Gateway {
    /// The node, in the trace of the request with these `headers` if that has one.
    pub(crate) fn node_for(&self, headers: &HeaderMap) -> Cow<'_, Node> {
        match headers.get("traceparent").and_then(|value| value.to_str().ok()) {
            Some(traceparent) => Cow::Owned(self.node.with_traceparent(traceparent)),
            None => Cow::Borrowed(&self.node),
        }
    }
}
