//! The handle that applications hold, a thin face over the parts that do the work.
//! This file has a node's life, [`keys`] its data, [`operate`] its ring, and [`charter`] that ring's tickets and settings.

mod charter;
mod keys;
mod operate;

use std::{fmt, time::Duration};

use crate::{DiskTrouble, Error, Member, Result, Settings, Ticket, api::caller::Caller, timings};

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
    caller: Caller,
}

impl Node {
    pub(crate) fn new(caller: Caller) -> Node {
        Node { caller }
    }

    pub(crate) fn caller(&self) -> &Caller {
        &self.caller
    }

    /// A handle whose calls give up after `timeout`, come what may. By default they do after 10
    /// seconds and a few round trips in which a slow link has not got them any further.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Node {
        Node::new(self.caller.with_timeout(timeout))
    }

    /// A handle whose requests and lookups start at `peer`, as if they were made there.
    #[must_use]
    pub fn via(&self, peer: Member) -> Node {
        Node::new(self.caller.through(peer))
    }

    /// A handle whose requests continue the trace of this W3C `traceparent`, if the node has
    /// [tracing](crate::Builder::tracing).
    #[must_use]
    pub fn with_traceparent(&self, traceparent: &str) -> Node {
        Node::new(self.caller.with_traceparent(traceparent))
    }

    /// The settings of its ring. A client knows only those in its ticket; [`Node::ring`] has the current ones.
    pub fn settings(&self) -> Settings {
        self.caller.driver().settings()
    }

    /// This node, as other peers know it.
    pub fn member(&self) -> Member {
        self.caller.driver().me()
    }

    /// A ticket to this node's ring, with its own addresses and those of some other peers. It has the rights of
    /// the one that the node came with.
    pub fn ticket(&self) -> Ticket {
        self.caller.driver().ticket()
    }

    /// Whether this peer has joined, and holds all the data that it should.
    pub fn is_ready(&self) -> bool {
        self.caller.driver().is_ready()
    }

    /// What is wrong with this peer's disk, if it hangs or is far slower than the other peers'. The
    /// peer then steps down, if the ring can do without it, and returns when the disk is well.
    pub fn disk_trouble(&self) -> Option<DiskTrouble> {
        self.caller.driver().disk_trouble()
    }

    /// Waits until this node has its place in the ring. Requests made earlier wait too.
    pub async fn joined(&self) -> Result<()> {
        self.caller.driver().joined().await
    }

    /// Hands all of this peer's ranges to others and gives up its positions, then ends the node.
    /// The last peer refuses with [`Error::LastPeer`], and goes on serving. One whose disk hangs
    /// fails with [`Error::HungDisk`], and goes on leaving if the disk answers again.
    pub async fn leave(&self) -> Result<()> {
        let driver = self.caller.driver();
        tokio::select! {
            refused = driver.leave() => match refused {
                Ok(()) => Err(Error::LastPeer),
                Err(_) => self.ended().await,
            },
            () = driver.stalled() => Err(Error::HungDisk(self.member())),
        }
    }

    /// Ends the node without a failed request. A peer with a data folder keeps its data and its
    /// positions, to be back soon. A peer without one leaves; if it is the last, its data is gone.
    /// Its announcements and locks are released first.
    pub async fn stop(&self) -> Result<()> {
        self.caller.closing.send_replace(true);
        let _expire_otherwise =
            tokio::time::timeout(timings::RELEASE, self.caller.closing.closed()).await;
        self.caller.driver().stop();
        self.ended().await
    }

    /// [Stops](Node::stop) the node once `signal` comes. The future does not keep it running, and ends when it has.
    pub fn stop_on<F: Future>(&self, signal: F) -> impl Future<Output = ()> + use<F> {
        let node = Node::new(self.caller.detached());
        async move {
            tokio::select! {
                _ = signal => drop(node.stop().await),
                () = node.caller.driver().over() => {}
            }
        }
    }

    /// Ends the node at once, as a crash would.
    pub async fn abort(&self) {
        self.caller.driver().end(Ok(()));
        let _ = self.ended().await;
    }

    /// The error that calls fail with once the node has ended, as when a watch ends.
    pub fn why_ended(&self) -> Error {
        self.caller.driver().why_ended()
    }

    /// Waits until the node has ended, for whatever reason, and has let go of its ports and folder.
    /// If a failure ended it, the first caller gets that.
    pub async fn ended(&self) -> Result<()> {
        self.caller.driver().released().await
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Node").field(&self.member()).finish()
    }
}
