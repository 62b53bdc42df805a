//! Accepts HTTP connections, and lets them finish at the end. `axum::serve` would take any number
//! and keep them for ever, and so let anyone use up the descriptors that the ring needs.

use std::{pin::pin, time::Duration};

use axum::{
    Router,
    http::{HeaderValue, header},
    middleware::map_response,
    response::Response,
    serve::Listener,
};
use futures::FutureExt;
use hyper::{
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
    time::timeout,
};
use tokio_io_timeout::TimeoutStream;

use crate::socket::Socket;

const MAX_CONNECTIONS: usize = 4096;
/// How long a connection may go without sending the whole head of a request.
const HEAD_TIMEOUT: Duration = Duration::from_secs(15);
/// How long a client may go without reading, while its answer takes up the budget.
const WRITE_TIMEOUT: Duration = Duration::from_secs(60);
/// It also limits the head of a request.
const MAX_BUFFER: usize = 128 << 10;
/// At a stop, a connection that looks idle may have a request on its way. That one is still
/// answered, and its answer closes the connection, so that a busy client never sees it cut.
const LAST_CALL: Duration = Duration::from_secs(1);
/// How long requests may take to finish at a stop: longer than the node's own timeout.
const STOP_TIMEOUT: Duration = Duration::from_secs(15);

/// Whether the gateway has been told to stop.
#[derive(Clone, Default)]
pub(crate) struct Stopping(watch::Sender<bool>);

impl Stopping {
    pub async fn begun(self) {
        let _ = self.0.subscribe().wait_for(|&stopping| stopping).await;
    }

    fn close_after(&self, mut response: Response) -> Response {
        if *self.0.borrow() {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }
}

pub(crate) async fn serve(
    mut listener: TcpListener,
    router: Router,
    stopping: Stopping,
    stop: impl Future<Output = ()>,
) {
    let closer = stopping.clone();
    let router = router
        .layer(map_response(move |response| std::future::ready(closer.close_after(response))));
    let mut connections = JoinSet::new();
    let mut take = |stream: TcpStream| {
        while connections.try_join_next().is_some() {}
        if connections.len() < MAX_CONNECTIONS && stream.set_nodelay(true).is_ok() {
            connections.spawn(converse(stream, router.clone(), stopping.clone()));
        }
    };
    let mut stop = pin!(stop);
    loop {
        tokio::select! {
            (stream, _) = Listener::accept(&mut listener) => take(stream),
            () = &mut stop => break,
        }
    }
    stopping.0.send_replace(true);
    // The system has accepted these for us, and would reset them.
    let accept = || tokio::task::unconstrained(listener.accept()).now_or_never()?.ok();
    for (stream, _) in std::iter::from_fn(accept).take(MAX_CONNECTIONS) {
        take(stream);
    }
    drop(listener);
    let _ = timeout(STOP_TIMEOUT, async { while connections.join_next().await.is_some() {} }).await;
}

async fn converse(stream: TcpStream, router: Router, stopping: Stopping) {
    let socket = Socket::new(stream);
    let mut stream = TimeoutStream::new(socket.clone());
    stream.set_write_timeout(Some(WRITE_TIMEOUT));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(MAX_BUFFER);
    // Otherwise hyper may copy a body, and the copy would be outside the budget.
    http.writev(true);
    let io = TokioIo::new(Box::pin(stream));
    let router = TowerToHyperService::new(router);
    let service = service_fn(move |mut request| {
        request.extensions_mut().insert(socket.clone());
        router.call(request)
    });
    let mut connection = pin!(http.serve_connection(io, service));
    let last_call = stopping.begun().then(|()| tokio::time::sleep(LAST_CALL));
    tokio::select! {
        biased;
        _ = connection.as_mut() => return,
        () = last_call => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}
