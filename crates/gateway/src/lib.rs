//! The HTTP API, the metrics and the dashboard of a Chordial node.
//!
//! Every request but those for health and for the dashboard's own files needs the token, in a
//! header. There are no cookies and no CORS headers, so no other web page can use the API.

mod connections;
mod error;
mod keys;
mod metrics;
mod ring;
mod site;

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

pub use self::ring::{Action, Controls};
use self::{error::Problem, metrics::Metrics};

/// The most requests with a body, and the most watches, that are open at one time.
const MAX_UPLOADS: usize = 256;
const MAX_WATCHES: usize = 1024;

/// Serves one node over HTTP.
pub struct Gateway {
    node: Node,
    token: blake3::Hash,
    controls: Option<Controls>,
    metrics: Metrics,
    uploads: Semaphore,
    watches: Arc<Semaphore>,
}

type Shared = State<Arc<Gateway>>;

impl Gateway {
    /// A gateway to `node` for whoever has `token`.
    pub fn new(node: Node, token: &str) -> Gateway {
        let uploads = Semaphore::new(MAX_UPLOADS);
        let watches = Arc::new(Semaphore::new(MAX_WATCHES));
        Gateway {
            node,
            token: blake3::hash(token.as_bytes()),
            controls: None,
            metrics: Metrics::default(),
            uploads,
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
        let gateway = Arc::new(self);
        let key = get(keys::get).put(keys::put).delete(keys::delete);
        let mut api = Router::new()
            .route("/v1/keys", get(keys::list))
            .route("/v1/ring", get(ring::ring))
            .route("/v1/peers/{peer}", get(ring::inspect))
            .route("/v1/testnet/{action}", post(ring::control))
            .route("/metrics", get(metrics::get));
        // A key may be empty, or have slashes in it.
        for (path, handlers) in
            [("/v1/keys/", key), ("/v1/trace/", get(ring::trace)), ("/v1/watch/", get(keys::watch))]
        {
            api = api.route(path, handlers.clone()).route(&format!("{path}{{*key}}"), handlers);
        }
        let router = api
            .route_layer(middleware::from_fn_with_state(gateway.clone(), guard))
            .merge(site::routes())
            .route("/healthz", get("ok\n"))
            .route("/readyz", get(ready))
            .fallback(async || {
                Problem::new(StatusCode::NOT_FOUND, "no such path; /openapi.json lists them")
            })
            .method_not_allowed_fallback(async || {
                Problem::new(StatusCode::METHOD_NOT_ALLOWED, "this path does not take that method")
            })
            .with_state(gateway);
        connections::serve(listener, router).await;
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

async fn ready(State(gateway): Shared) -> (StatusCode, &'static str) {
    if gateway.node.is_ready() {
        (StatusCode::OK, "ready\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "not ready\n")
    }
}
