//! Chordial as a contender, with default settings and through its public API.

use std::time::Duration;

use anyhow::Result;
use chordial::{Node, testing::TestRing};
use tempfile::TempDir;

use crate::load::{Contender, KEYS, key, value};

pub struct Chordial {
    pub nodes: Vec<Node>,
    _ring: Option<TestRing>,
}

/// A settled ring of `peers` in this process, and the folder that has their data.
pub async fn on_disk(peers: usize) -> Result<(Vec<Node>, TempDir)> {
    // Not the system's temporary folder, which may be in memory.
    let folder = tempfile::tempdir_in(".")?;
    let builder = |number: usize| Node::builder().data(folder.path().join(number.to_string()));
    let mut nodes = vec![builder(0).start().await?];
    for number in 1..peers {
        nodes.push(builder(number).join(nodes[0].ticket()).start().await?);
    }
    nodes[0].settled(Duration::from_secs(60)).await?;
    Ok((nodes, folder))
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
