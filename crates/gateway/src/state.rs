//! What all requests to a gateway share.

use std::sync::Arc;

use axum::{extract::State, http::request::Parts};
use chordial::Node;
use tokio::sync::Semaphore;

use crate::{
    budget::Budget, connections::Stopping, error::Problem, metrics::Metrics, options::Options,
};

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
    /// The node that acts for this request.
    pub(crate) fn node_for(&self, request: &Parts) -> Result<Node, Problem> {
        let mut node = request.extensions.get::<Node>().unwrap_or(&self.node).clone();
        if let Some(traceparent) =
            request.headers.get("traceparent").and_then(|value| value.to_str().ok())
        {
            node = node.with_traceparent(traceparent);
        }
        Ok(Options::of(request)?
            .timeout()?
            .map(|timeout| node.with_timeout(timeout))
            .unwrap_or(node))
    }
}
