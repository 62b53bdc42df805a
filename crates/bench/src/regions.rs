//! Chordial beside libp2p-kad on a ring that spans three regions.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use chordial::Node;
use futures::{StreamExt, future::try_join_all};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::{
    kad::Kad,
    load::{Contender, IN_FLIGHT, Op, measure},
    ours::Chordial,
    swarm::{self, Place},
};

const PEERS: usize = 15;
const TIME: Duration = Duration::from_secs(8);

/// Each region is a zone, as an operator would have it.
async fn ours(places: &[Place], swarms: &mut JoinSet<usize>) -> Result<Chordial> {
    let mut nodes: Vec<Node> = Vec::new();
    for &place in places {
        let Place::Region(region) = place else { unreachable!("all are in regions") };
        let mut builder = Node::builder().zone(region.to_string());
        if let Some(founder) = nodes.first() {
            builder = builder.join(founder.ticket());
        }
        let mut node = None;
        let attach = |key: &_| {
            builder.attach(key).map(|attached| {
                node = Some(attached.0);
                attached.1
            })
        };
        let (swarm, _) = swarm::listening(place, |key| Ok(attach(key)?)).await?;
        swarms.spawn(swarm.count());
        nodes.push(node.context("it was attached")?);
    }
    try_join_all(nodes.iter().map(Node::joined)).await?;
    nodes[0].settled(Duration::from_secs(300)).await?;
    Chordial::over(nodes).await
}

/// The median milliseconds of gets and of puts.
async fn medians(contender: impl Contender) -> Result<Value> {
    let contender = Arc::new(contender);
    measure(&contender, Op::Get, IN_FLIGHT, TIME).await;
    let get = measure(&contender, Op::Get, IN_FLIGHT, TIME).await;
    let put = measure(&contender, Op::Put, IN_FLIGHT, TIME).await;
    ensure!(get.failed + put.failed == 0, "a request failed");
    Ok(json!({ "get_ms": get.median_us / 1000.0, "put_ms": put.median_us / 1000.0 }))
}

pub async fn run() -> Result<()> {
    let places: Vec<_> = (0..PEERS).map(|number| Place::Region(number % 3)).collect();
    let mut swarms = JoinSet::new();
    let chordial = medians(ours(&places, &mut swarms).await?).await?;
    drop(swarms);
    let kad = medians(Kad::start_at(&places, 3).await?).await?;
    println!("{}", json!({ "chordial": chordial, "kad": kad }));
    Ok(())
}
