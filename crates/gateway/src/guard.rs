//! Keeps an API to those who have a token.

use axum::{
    Router,
    extract::{Request, State},
    http::{HeaderValue, StatusCode, header},
    middleware::{self, Next},
    response::Response,
};
use chordial::{Error, Node, failures};

use crate::{error::Problem, site};

#[derive(Clone)]
pub(crate) struct Tokens {
    /// That of the server's own token, which has all rights.
    pub own: blake3::Hash,
    /// The node whose ring's tokens are taken too. Its handle for the token goes with the request.
    pub of_ring: Option<Node>,
}

/// `api` for whoever has one of the `tokens`, beside the `open` routes and the dashboard's files.
pub(crate) fn guarded(api: Router, tokens: Tokens, open: Router) -> Router {
    api.route_layer(middleware::from_fn_with_state(tokens, guard))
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
    State(tokens): State<Tokens>,
    mut request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let credentials = request
        .headers()
        .get(header::AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.split_once(' '));
    let unauthorized = || {
        Problem::new(
            StatusCode::UNAUTHORIZED,
            "send `Authorization: Bearer TOKEN` with a token that has not been revoked; `chordial token` prints one",
        )
    };
    let (_, token) = credentials
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .ok_or_else(unauthorized)?;
    // Hashes compare in constant time.
    if blake3::hash(token.trim().as_bytes()) != tokens.own {
        let token = token.trim().to_owned();
        match tokens.of_ring.ok_or_else(unauthorized)?.with_token(&token).await {
            Ok(node) => request.extensions_mut().insert(node),
            Err(Error::Denied(_)) => return Err(unauthorized()),
            Err(error) => return Err(error.into()),
        };
    }
    let mut response = failures::track(next.run(request)).await;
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
