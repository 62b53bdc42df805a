//! The dashboard and the OpenAPI document, built into the binary. They hold no secret.

use axum::{Router, http::header, routing::get};

const FILES: [(&str, &str, &str); 6] = [
    ("/", "text/html; charset=utf-8", include_str!("../assets/index.html")),
    ("/dashboard.css", "text/css", include_str!("../assets/dashboard.css")),
    ("/dashboard.js", "text/javascript", include_str!("../assets/dashboard.js")),
    ("/ring.js", "text/javascript", include_str!("../assets/ring.js")),
    ("/icon.svg", "image/svg+xml", include_str!("../assets/icon.svg")),
    ("/openapi.json", "application/json", include_str!("../assets/openapi.json")),
];

pub(crate) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    FILES.into_iter().fold(Router::new(), |router, (path, kind, contents)| {
        let headers = [
            (header::CONTENT_TYPE, kind),
            (header::CONTENT_SECURITY_POLICY, "default-src 'self'; frame-ancestors 'none'"),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        ];
        router.route(path, get((headers, contents)))
    })
}
