//! The dashboard and the OpenAPI document, built into the binary. They hold no secret.

use axum::{Router, http::header, routing::get};
use include_dir::{Dir, include_dir};

static ASSETS: Dir = include_dir!("$CARGO_MANIFEST_DIR/assets");

pub(crate) fn routes() -> Router {
    ASSETS.files().fold(Router::new(), |router, file| {
        let name = file.path().to_string_lossy();
        let kind = match name.rsplit('.').next() {
            Some("html") => "text/html; charset=utf-8",
            Some("css") => "text/css",
            Some("js") => "text/javascript",
            Some("svg") => "image/svg+xml",
            Some("json") => "application/json",
            _ => return router,
        };
        let headers = [
            (header::CONTENT_TYPE, kind),
            (header::CONTENT_SECURITY_POLICY, "default-src 'self'; frame-ancestors 'none'"),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        ];
        let path = format!("/{}", name.trim_end_matches("index.html"));
        router.route(&path, get((headers, file.contents())))
    })
}
