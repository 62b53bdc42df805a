//! Accepts HTTP connections. `axum::serve` would take any number and keep them for ever, and so
//! let anyone use up the descriptors that the ring needs.

use std::time::Duration;

use axum::{Router, serve::Listener};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{net::TcpListener, task::JoinSet};

const MAX_CONNECTIONS: usize = 4096;
/// How long a connection may go without sending the whole head of a request.
const HEAD_TIMEOUT: Duration = Duration::from_secs(15);
/// It also limits the head of a request.
const MAX_BUFFER: usize = 128 << 10;

pub(crate) async fn serve(mut listener: TcpListener, router: Router) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(MAX_BUFFER);
    let mut connections = JoinSet::new();
    loop {
        let (stream, _) = Listener::accept(&mut listener).await;
        while connections.try_join_next().is_some() {}
        if connections.len() < MAX_CONNECTIONS && stream.set_nodelay(true).is_ok() {
            let service = TowerToHyperService::new(router.clone());
            connections.spawn(http.serve_connection(TokioIo::new(stream), service));
        }
    }
}
