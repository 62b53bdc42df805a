//! A ring of real nodes inside one process, for your own tests.

use std::time::Duration;

use futures::future::try_join_all;

pub use chordial_core::{Slowness, placement::deal};

pub use crate::transport::{
    frame::reframe,
    shaping::{Carried, Line},
};
use crate::{Builder, Member, Node, Result, ring::Ring};

const PATIENCE: Duration = Duration::from_secs(60);

/// Nodes on loopback that hold their data in memory, named `p0`, `p1` and so on. They end with it.
///
/// ```
/// # #[tokio::main] async fn main() -> chordial::Result<()> {
/// let mut ring = chordial::testing::TestRing::start(5).await?;
/// ring.node(0).put("key", "value").await?;
/// ring.kill(0).await;
/// assert_eq!(ring.node(1).get("key").await?.unwrap().value, "value");
/// # Ok(()) }
/// ```
pub struct TestRing {
    builder: Builder,
    nodes: Vec<Option<Node>>,
}

impl TestRing {
    /// Starts `peers` nodes, and waits until they have settled.
    pub async fn start(peers: usize) -> Result<TestRing> {
        let settings =
            crate::Settings { repair_delay: Duration::from_millis(500), ..Default::default() };
        TestRing::start_with(Node::builder().settings(settings), peers).await
    }

    /// The same, with each node made from `builder`.
    pub async fn start_with(builder: Builder, peers: usize) -> Result<TestRing> {
        let builder = builder.obey_faults();
        let founder = builder.clone().name("p0").start().await?;
        let mut ring = TestRing { builder, nodes: vec![Some(founder)] };
        ring.add(peers.saturating_sub(1)).await?;
        ring.settle().await?;
        Ok(ring)
    }

    /// The node with this number.
    ///
    /// # Panics
    ///
    /// If there is none, or it was killed or has left.
    pub fn node(&self, number: usize) -> &Node {
        self.nodes[number].as_ref().expect("that node was killed or has left")
    }

    /// The nodes that are running.
    pub fn nodes(&self) -> impl Iterator<Item = &Node> + Clone {
        self.nodes.iter().flatten()
    }

    fn any(&self) -> Result<&Node> {
        self.nodes().next().ok_or(crate::Error::Stopped)
    }

    /// Starts `count` more nodes at once, and returns when they have joined.
    pub async fn add(&mut self, count: usize) -> Result<()> {
        let builder = self.builder.clone().join(self.any()?.ticket());
        let joins = (self.nodes.len()..)
            .take(count)
            .map(|number| builder.clone().name(format!("p{number}")).start());
        self.nodes.extend(try_join_all(joins).await?.into_iter().map(Some));
        Ok(())
    }

    /// A client of the ring.
    pub async fn client(&self) -> Result<Node> {
        Node::builder().client(self.any()?.ticket()).start().await
    }

    /// Waits until the running nodes form one settled ring.
    pub async fn settle(&self) -> Result<Ring> {
        let whole = |ring: &Ring| {
            ring.is_settled() && ring.peers().len() - ring.missing().len() == self.nodes().count()
        };
        self.any()?.wait_until(PATIENCE, whole).await
    }

    /// Makes a node hand over its ranges and leave.
    pub async fn leave(&mut self, number: usize) -> Result<()> {
        self.node(number).leave().await?;
        self.nodes[number] = None;
        Ok(())
    }

    /// Ends a node as a crash would.
    pub async fn kill(&mut self, number: usize) {
        self.node(number).abort().await;
        self.nodes[number] = None;
    }

    /// Cuts these nodes off from the others, until [`TestRing::heal`].
    pub async fn split(&self, numbers: &[usize]) -> Result<()> {
        let inside: Vec<Member> =
            numbers.iter().map(|&number| self.node(number).member()).collect();
        let outside: Vec<Member> =
            self.nodes().map(Node::member).filter(|member| !inside.contains(member)).collect();
        for node in self.nodes() {
            let own = node.member();
            node.cut_off(&own, if inside.contains(&own) { &outside } else { &inside }).await?;
        }
        Ok(())
    }

    /// Ends a split.
    pub async fn heal(&self) -> Result<()> {
        self.split(&[]).await
    }
}

impl Drop for TestRing {
    fn drop(&mut self) {
        for node in self.nodes() {
            node.caller().driver().end(Ok(()));
        }
    }
}
