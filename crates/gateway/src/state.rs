//! What all requests to a gateway share.

use std::sync::Arc;

use axum::extract::State;
use chordial::Node;
use tokio::sync::Semaphore;

use crate::{Controls, budget::Budget, connections::Stopping, metrics::Metrics};

/// Serves one node over HTTP.
pub struct Gateway {
    pub(crate) node: Node,
    pub(crate) token: blake3::Hash,
    pub(crate) controls: Option<Controls>,
    pub(crate) metrics: Metrics,
    pub(crate) budget: Arc<Budget>,
    pub(crate) stopping: Stopping,
    pub(crate) watches: Arc<Semaphore>,
}

pub(crate) type Shared = State<Arc<Gateway>>;
