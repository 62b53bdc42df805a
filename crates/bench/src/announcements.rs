//! Whether many short announcements hold while their ring changes.

use std::{path::Path, time::Duration};

use anyhow::Result;
use chordial_testnet::{Options, PeerSpec, Testnet};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use serde_json::json;

use crate::load::IN_FLIGHT;

const COUNT: usize = 10_000;
const TTL: Duration = Duration::from_secs(5);
const JOINS: u32 = 3;

pub async fn run(program: &Path, seconds: u64) -> Result<()> {
    let testnet = Testnet::temporary(program, &Options { peers: 4, ..Options::default() }).await?;
    let group = testnet.client().await?.group("announced");
    let announce =
        |number: usize| group.announce(number.to_string(), "10.0.0.1:80").ttl(TTL).into_future();
    let mut announcements: Vec<_> =
        stream::iter(0..COUNT).map(announce).buffered(IN_FLIGHT).try_collect().await?;
    let before = group.list("").await?;

    let spell = Duration::from_secs(seconds) / (JOINS + 2);
    for _ in 0..JOINS {
        tokio::time::sleep(spell).await;
        testnet.add(1, &PeerSpec::default()).await?;
    }
    tokio::time::sleep(spell).await;
    testnet.kill(&[&group.lookup().await?.owner.name]).await?;
    tokio::time::sleep(spell).await;

    // A key that had expired would be back with another version.
    let unchanged =
        group.list("").await?.iter().zip(&before).filter(|(now, then)| now == then).count();
    let lapsed = announcements
        .iter_mut()
        .filter_map(|announcement| announcement.lapsed().now_or_never())
        .count();
    println!("{}", json!({ "announced": before.len(), "unchanged": unchanged, "lapsed": lapsed }));
    Ok(())
}
