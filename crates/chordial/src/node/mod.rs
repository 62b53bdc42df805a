//! The handle that applications hold, and a node's life from joining to ending.

use std::{fmt, sync::Arc, time::Duration};

use tokio::{
    sync::{oneshot, watch},
    task::JoinSet,
};

use crate::{
    Builder, Error, Member, Result, Ticket,
    api::Window,
    engine::{Shared, Status},
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

/// A handle to a peer or a client of a ring. Clones are cheap and share the node.
///
/// Every call may be cancelled by dropping its future; a write that has been sent may still take
/// effect. When the last handle is dropped the node [stops](Node::stop) in the background, as far
/// as the runtime lasts. To be sure that it has, call `stop` yourself.
///
/// ```
/// # #[tokio::main] async fn main() -> chordial::Result<()> {
/// let node = chordial::Node::builder().start().await?;
/// node.put("greeting", "hello").await?;
/// assert_eq!(node.get("greeting").await?.unwrap().value, "hello");
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Node {
    inner: Arc<Inner>,
    /// Nothing in the handles that the node's own tasks hold.
    _owner: Option<Arc<StopOnDrop>>,
    pub(crate) timeout: Duration,
    pub(crate) via: Option<Member>,
}

struct Inner {
    shared: Arc<Shared>,
    window: Window,
    is_client: bool,
    has_folder: bool,
    /// Whether its ports, threads and folder have been let go.
    released: watch::Sender<bool>,
}

struct StopOnDrop(Arc<Inner>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.begin_stop();
    }
}

impl Inner {
    /// Starts to leave, and returns what fires if this turns out to be the last peer.
    fn begin_leave(&self) -> oneshot::Receiver<()> {
        let (last_peer, refused) = oneshot::channel();
        self.shared.with(|engine, now| {
            if self.is_client {
                return engine.end(Ok(()));
            }
            engine.waiters.leavers.push(last_peer);
            engine.core.leave(now);
        });
        refused
    }

    fn begin_stop(&self) {
        self.shared.with(|engine, now| {
            if self.is_client || !engine.core.has_place() && !engine.is_joined() {
                engine.end(Ok(()));
                return;
            }
            engine.stopping = true;
            if self.has_folder {
                engine.core.stop(now);
            } else {
                engine.core.leave(now);
            }
        });
    }
}

impl Node {
    /// Sets up a node.
    pub fn builder() -> Builder {
        Builder::default()
    }

    pub(crate) fn new(shared: Arc<Shared>, is_client: bool, has_folder: bool) -> Node {
        let inner = Arc::new(Inner {
            shared,
            window: Window::new(),
            is_client,
            has_folder,
            released: watch::Sender::new(false),
        });
        Node {
            _owner: Some(Arc::new(StopOnDrop(inner.clone()))),
            inner,
            timeout: DEFAULT_TIMEOUT,
            via: None,
        }
    }

    /// A handle that does not keep the node running.
    pub(crate) fn detached(&self) -> Node {
        Node { _owner: None, ..self.clone() }
    }

    pub(crate) fn supervise(&self, mut tasks: JoinSet<()>) {
        let inner = self.inner.clone();
        tokio::spawn(async move {
            while let Some(task) = tasks.join_next().await {
                if task.is_err() {
                    inner.shared.with(|engine, _| engine.end(Err(Error::Stopped)));
                }
            }
            inner.shared.with(|engine, _| engine.core.close_disk());
            inner.released.send_replace(true);
        });
    }

    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.inner.shared
    }

    pub(crate) fn is_client(&self) -> bool {
        self.inner.is_client
    }

    pub(crate) fn window(&self) -> &Window {
        &self.inner.window
    }

    /// A handle whose calls give up after `timeout`, not after 10 seconds.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Node {
        Node { timeout, ..self.clone() }
    }

    /// A handle whose requests and lookups start at `peer`, as if they were made there.
    #[must_use]
    pub fn via(&self, peer: Member) -> Node {
        Node { via: Some(peer), ..self.clone() }
    }

    /// This node, as other peers know it.
    pub fn member(&self) -> Member {
        self.shared().with(|engine, _| engine.me.clone())
    }

    /// A ticket to this node's ring, with its own addresses and those of some other peers.
    pub fn ticket(&self) -> Ticket {
        self.shared().with(|engine, _| engine.ticket())
    }

    /// Whether this peer has joined, and holds all the data that it should.
    pub fn is_ready(&self) -> bool {
        self.shared().with(|engine, _| {
            engine.is_joined() && (self.inner.is_client || engine.core.is_ready())
        })
    }

    /// Waits until this node has its place in the ring. Requests made earlier wait too.
    pub async fn joined(&self) -> Result<()> {
        let reached = self.reached(Status::Joined).await;
        if reached.is_err() {
            // The failure that ended it says more.
            self.ended().await?;
        }
        reached
    }

    pub(crate) async fn reached(&self, wanted: Status) -> Result<()> {
        let mut status = self.shared().status.clone();
        let status = status.wait_for(|status| *status >= wanted).await.map(|status| *status);
        if status.is_ok_and(|status| status != Status::Ended) {
            Ok(())
        } else {
            Err(Error::Stopped)
        }
    }

    /// Hands all of this peer's ranges to others and gives up its positions, then ends the node.
    /// The last peer refuses with [`Error::LastPeer`], and goes on serving.
    pub async fn leave(&self) -> Result<()> {
        match self.inner.begin_leave().await {
            Ok(()) => Err(Error::LastPeer),
            Err(_) => self.ended().await,
        }
    }

    /// Ends the node without a failed request. A peer with a data folder keeps its data and its
    /// positions, to be back soon. A peer without one leaves; if it is the last, its data is gone.
    pub async fn stop(&self) -> Result<()> {
        self.inner.begin_stop();
        self.ended().await
    }

    /// Ends the node at once, as a crash would.
    pub async fn abort(&self) {
        self.shared().with(|engine, _| engine.end(Ok(())));
        let _ = self.ended().await;
    }

    /// Waits until the node has ended, for whatever reason, and has let go of its ports and folder.
    /// If a failure ended it, the first caller gets that.
    pub async fn ended(&self) -> Result<()> {
        let _ = self.inner.released.subscribe().wait_for(|&released| released).await;
        self.shared().with(|engine, _| engine.failure.take()).map_or(Ok(()), Err)
    }

    pub(crate) fn members(
        &self,
        peers: impl IntoIterator<Item = chordial_core::Peer>,
    ) -> Vec<Member> {
        self.shared()
            .with(|engine, _| peers.into_iter().map(|peer| engine.directory.member(peer)).collect())
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Node").field(&self.member()).finish()
    }
}
