//! The HTTP API, the metrics and the dashboard of a Chordial node.
//!
//! Every request but those for health and for the dashboard's own files needs the token, in a
//! header. There are no cookies and no CORS headers, so no other web page can use the API.

mod budget;
mod connections;
mod controls;
mod error;
mod keys;
mod listing;
mod metrics;
mod ring;
mod site;
mod state;
mod watch;

use std::sync::Arc;

use axum::{
    Router,
    extract::{Request, State},
    http::{HeaderValue, StatusCode, header},
    middleware::{self, Next},
    response::Response,
    routing::{get, post},
};
use chordial::Node;
use tokio::{net::TcpListener, sync::Semaphore};

use self::{
    budget::Budget, connections::Stopping, error::Problem, metrics::Metrics, state::Shared,
};
pub use self::{
    controls::{Action, Controls},
    state::Gateway,
};

/// The most bytes that the bodies of all requests and answers keep in memory.
const BUDGET: usize = 256 << 20;
const MAX_WATCHES: usize = 1024;

impl Gateway {
    /// A gateway to `node` for whoever has `token`.
    pub fn new(node: Node, token: &str) -> Gateway {
        let watches = Arc::new(Semaphore::new(MAX_WATCHES));
        Gateway {
            node,
            token: blake3::hash(token.as_bytes()),
            controls: None,
            metrics: Metrics::default(),
            budget: Budget::new(BUDGET),
            stopping: Stopping::default(),
            watches,
        }
    }

    /// Lets the dashboard add, remove, kill and split peers.
    #[must_use]
    pub fn with_controls(self, controls: Controls) -> Gateway {
        Gateway { controls: Some(controls), ..self }
    }

    /// Serves until the future is dropped.
    pub async fn serve(self, listener: TcpListener) {
        self.serve_until(listener, std::future::pending()).await;
    }

    /// Serves until `stop` is ready. It then takes no more connections, ends the watches, and
    /// returns once the requests that it has are answered, or after 15 seconds.
    pub async fn serve_until(self, listener: TcpListener, stop: impl Future<Output = ()>) {
        let stopping = self.stopping.clone();
        let gateway = Arc::new(self);
        let key = get(keys::get).put(keys::put).delete(keys::delete);
        let mut api = Router::new()
            .route("/v1/keys", get(listing::list))
            .route("/v1/ring", get(ring::ring))
            .route("/v1/peers/{peer}", get(ring::inspect))
            .route("/v1/testnet/{action}", post(ring::control))
            .route(
                "/metrics",
                get(async |State(gateway): Shared| metrics::page(&gateway.metrics, &gateway.node)),
            );
        // A key may be empty, or have slashes in it.
        for (path, handlers) in [
            ("/v1/keys/", key),
            ("/v1/trace/", get(ring::trace)),
            ("/v1/watch/", get(watch::watch)),
        ] {
            api = api.route(path, handlers.clone()).route(&format!("{path}{{*key}}"), handlers);
        }
        let router = api
            .route_layer(middleware::from_fn_with_state(gateway.clone(), guard))
            .merge(site::routes())
            .route("/healthz", get(health))
            .route("/readyz", get(ready))
            .fallback(async || {
                Problem::new(StatusCode::NOT_FOUND, "no such path; /openapi.json lists them")
            })
            .method_not_allowed_fallback(async || {
                Problem::new(StatusCode::METHOD_NOT_ALLOWED, "this path does not take that method")
            })
            .with_state(gateway);
        connections::serve(listener, router, stopping, stop).await;
    }
}

async fn guard(State(gateway): Shared, request: Request, next: Next) -> Result<Response, Problem> {
    let credentials = request
        .headers()
        .get(header::AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.split_once(' '));
    // Hashes compare in constant time.
    if !credentials.is_some_and(|(scheme, token)| {
        scheme.eq_ignore_ascii_case("bearer")
            && blake3::hash(token.trim().as_bytes()) == gateway.token
    }) {
        return Err(Problem::new(
            StatusCode::UNAUTHORIZED,
            "send `Authorization: Bearer TOKEN`; `chordial token` prints the token",
        ));
    }
    let timer = gateway.metrics.start(&request);
    let mut response = next.run(request).await;
    gateway.metrics.finish(timer, response.status());
    // Whatever a stored value holds, no browser may run it or keep it.
    for (name, value) in [
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CONTENT_SECURITY_POLICY, "sandbox"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    Ok(response)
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
