//! A node's HTTP gateway, and the order in which the two stop.

use std::time::Duration;

use chordial::Node;
use chordial_gateway::Gateway;
use futures::FutureExt;
use tokio::{net::TcpListener, sync::oneshot, task::JoinSet};

/// How long requests have the node to themselves at a stop. A supervisor's patience is short, and
/// a slow client must not use up the time in which the node hands its ranges over.
const HEAD_START: Duration = Duration::from_secs(5);

/// The default one serves nothing.
#[derive(Default)]
pub struct Http {
    /// Dropping it tells the gateway to stop.
    running: Option<oneshot::Sender<()>>,
    task: JoinSet<()>,
}

impl Http {
    pub fn serve(node: &Node, token: &str, listener: TcpListener) -> Http {
        let (running, stop) = oneshot::channel();
        let gateway = Gateway::new(node.clone(), token).serve_until(listener, stop.map(drop));
        Http { running: Some(running), task: JoinSet::from_iter([gateway]) }
    }

    /// Takes no more requests, and waits for those that it has.
    pub async fn stop(&mut self) {
        self.running = None;
        self.task.join_next().await;
    }

    /// Lets the requests finish, and then runs `stop_node`.
    pub async fn stop_before<T>(&mut self, stop_node: impl Future<Output = T>) -> T {
        let _ = tokio::time::timeout(HEAD_START, self.stop()).await;
        let stopped = stop_node.await;
        self.stop().await;
        stopped
    }
}
