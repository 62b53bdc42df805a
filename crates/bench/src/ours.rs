//! Chordial as a contender, with default settings and through its public API.

use anyhow::Result;
use chordial::{Node, testing::TestRing};

use crate::load::{Contender, KEYS, key, value};

pub struct Chordial {
    pub nodes: Vec<Node>,
    _ring: Option<TestRing>,
}

impl Chordial {
    pub async fn start(peers: usize) -> Result<Chordial> {
        let ring = TestRing::start_with(Node::builder(), peers).await?;
        Chordial { nodes: ring.nodes().cloned().collect(), _ring: Some(ring) }.filled().await
    }

    pub async fn over(nodes: Vec<Node>) -> Result<Chordial> {
        Chordial { nodes, _ring: None }.filled().await
    }

    async fn filled(self) -> Result<Chordial> {
        let puts =
            self.nodes[0].put_many((0..KEYS).map(|number| (key(number), value(number)))).await;
        puts.into_iter().try_for_each(|put| put.map(drop))?;
        Ok(self)
    }
}

impl Contender for Chordial {
    fn nodes(&self) -> usize {
        self.nodes.len()
    }

    async fn get(&self, node: usize, number: u64) -> bool {
        matches!(self.nodes[node].get(key(number)).await, Ok(Some(entry)) if entry.value == value(number)[..])
    }

    async fn put(&self, node: usize, number: u64) -> bool {
        self.nodes[node].put(key(number), value(number)).await.is_ok()
    }
}
