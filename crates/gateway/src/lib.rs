//! The HTTP API, the metrics and the dashboard of a Chordial node.
//!
//! Every request but those for health and for the dashboard's own files needs a token, in a
//! header. There are no cookies and no CORS headers, so no other web page can use the API.

mod batch;
mod budget;
mod conditions;
mod connections;
mod error;
mod events;
mod groups;
mod guard;
mod holding;
mod keys;
mod listing;
mod metrics;
mod options;
pub mod overview;
mod ring;
mod site;
mod socket;
mod state;
mod watch;

use std::sync::Arc;

use axum::{
    Router,
    extract::{Request, State},
    http::StatusCode,
    middleware::{self, Next},
    response::Response,
    routing::{get, post},
};
use chordial::Node;
use tokio::{net::TcpListener, sync::Semaphore};

use self::{
    budget::Budget,
    connections::Stopping,
    guard::{Tokens, guarded},
    metrics::Metrics,
    state::Shared,
};
pub use self::{error::Problem, state::Gateway};

/// The most bytes that the bodies of all requests and answers keep in memory.
const BUDGET: usize = 256 << 20;
const MAX_WATCHES: usize = 1024;

impl Gateway {
    /// A gateway to `node` for whoever has `token`, or a token that its ring has [issued](Node::issue_token).
    pub fn new(node: Node, token: &str) -> Gateway {
        let watches = Arc::new(Semaphore::new(MAX_WATCHES));
        Gateway {
            node,
            token: blake3::hash(token.as_bytes()),

            metrics: Metrics::default(),
            budget: Budget::new(BUDGET),
            stopping: Stopping::default(),
            watches,
        }
    }

    /// Serves until the future is dropped.
    pub async fn serve(self, listener: TcpListener) {
        self.serve_until(listener, std::future::pending()).await;
    }

    /// Serves until `stop` is ready. It then takes no more connections, ends the watches, and
    /// returns once the requests that it has are answered, or after 15 seconds.
    pub async fn serve_until(self, listener: TcpListener, stop: impl Future<Output = ()>) {
        let stopping = self.stopping.clone();
        let tokens = Tokens { own: self.token, of_ring: Some(self.node.clone()) };
        let gateway = Arc::new(self);
        let key = get(keys::get).put(keys::put).patch(keys::touch).delete(keys::delete);
        let mut api = Router::new()
            .route("/v1/keys", get(listing::list))
            .route("/v1/batch", post(batch::batch))
            .route("/v1/groups", get(groups::names))
            .route("/v1/groups/{group}/keys", get(groups::list))
            .route("/v1/groups/{group}/watch", get(groups::watch))
            .route("/v1/groups/{group}/commit", post(groups::commit))
            .route("/v1/ring", get(ring::ring))
            .route("/v1/peers/{peer}", get(ring::inspect))
            .route("/v1/overview", get(ring::overview))
            .route("/v1/overview/keys", get(ring::keys))
            .route(
                "/metrics",
                get(async |State(gateway): Shared| metrics::page(&gateway.metrics, &gateway.node)),
            );
        // A key may be empty, or have slashes in it.
        for (path, handlers) in [
            ("/v1/keys/", key.clone()),
            ("/v1/groups/{group}/keys/", key),
            ("/v1/groups/{group}/watch/", get(watch::watch)),
            ("/v1/groups/{group}/announce/", post(holding::announce)),
            ("/v1/locks/", get(holding::leader).post(holding::lock)),
            ("/v1/trace/", get(ring::trace)),
            ("/v1/watch/", get(watch::watch)),
        ] {
            api = api.route(path, handlers.clone()).route(&format!("{path}{{*key}}"), handlers);
        }
        let api = api.route_layer(middleware::from_fn_with_state(gateway.clone(), measure));
        let open = Router::new().route("/healthz", get(health)).route("/readyz", get(ready));
        let router = guarded(api.with_state(gateway.clone()), tokens, open.with_state(gateway));
        connections::serve(listener, router, stopping, stop).await;
    }
}

/// Serves the dashboard over an `api` that is not a node's, for whoever has `token`.
pub async fn serve_dashboard(listener: TcpListener, token: &str, api: Router) {
    let router =
        guarded(api, Tokens { own: blake3::hash(token.as_bytes()), of_ring: None }, Router::new());
    connections::serve(listener, router, Stopping::default(), std::future::pending()).await;
}

async fn measure(State(gateway): Shared, request: Request, next: Next) -> Response {
    let timer = gateway.metrics.start(&request);
    let response = next.run(request).await;
    gateway.metrics.finish(timer, response.status());
    response
}

async fn health(State(gateway): Shared) -> (StatusCode, String) {
    match gateway.node.disk_trouble() {
        None => (StatusCode::OK, "ok\n".into()),
        Some(trouble) => (StatusCode::SERVICE_UNAVAILABLE, format!("{trouble}\n")),
    }
}

async fn ready(State(gateway): Shared) -> (StatusCode, &'static str) {
    if gateway.node.is_ready() {
        (StatusCode::OK, "ready\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "not ready\n")
    }
}
