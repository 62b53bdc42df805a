//! Keeps an API to those who have its token.

use axum::{
    Router,
    extract::{Request, State},
    http::{HeaderValue, StatusCode, header},
    middleware::{self, Next},
    response::Response,
};

use crate::{error::Problem, site};

/// `api` for whoever has the `token`, beside the `open` routes and the dashboard's files.
pub(crate) fn guarded(api: Router, token: blake3::Hash, open: Router) -> Router {
    api.route_layer(middleware::from_fn_with_state(token, guard))
        .merge(site::routes())
        .merge(open)
        .fallback(async || {
            Problem::new(StatusCode::NOT_FOUND, "no such path; /openapi.json lists them")
        })
        .method_not_allowed_fallback(async || {
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, "this path does not take that method")
        })
}

async fn guard(
    State(expected): State<blake3::Hash>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let credentials = request
        .headers()
        .get(header::AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.split_once(' '));
    // Hashes compare in constant time.
    if !credentials.is_some_and(|(scheme, token)| {
        scheme.eq_ignore_ascii_case("bearer") && blake3::hash(token.trim().as_bytes()) == expected
    }) {
        return Err(Problem::new(
            StatusCode::UNAUTHORIZED,
            "send `Authorization: Bearer TOKEN`; `chordial token` prints the token",
        ));
    }
    let mut response = next.run(request).await;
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
