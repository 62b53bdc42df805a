//! The commands that look after a ring. Those in [`look`] also work in the lab.

mod forget;
mod inspect;
mod look;
pub mod moves;
mod settings;
pub mod tickets;

use anyhow::{Context, Result};
use chordial::{Node, ring::State};
use clap::Subcommand;
use futures::future::try_join_all;
use serde_json::json;

pub use self::look::Look;
use crate::{
    exit::Partly,
    output::{self, Out, size},
    values::Rate,
};

#[derive(Subcommand)]
pub enum Command {
    /// Make a peer hand over its ranges and exit
    Leave { peer: String },
    /// Even out the ring after departures, by moving as few positions as it can
    Rebalance,
    /// Change a running peer's weight
    Weight { peer: String, weight: f64 },
    /// Show the ring's settings, or change one
    Settings {
        #[command(subcommand)]
        change: Option<settings::Change>,
    },
    /// Limit how fast each peer copies ranges to others, until it restarts
    Throttle {
        /// Bytes a second, such as 50MiB, or "off"
        rate: Rate,
    },
}

impl Command {
    pub async fn run(self, node: &Node, out: &Out) -> Result<()> {
        match self {
            Command::Leave { peer } => {
                let peer = node.find(&peer).await?;
                let before = moves::look(node).await;
                output::with_transfers(node, node.remove(&peer)).await?;
                let moved = moves::since(node, before).await;
                moved.print(json!({ "left": peer }), format!("{peer} has left"), out)
            }
            Command::Settings { change } => settings::run(change, node, out).await,
            Command::Rebalance => {
                let before = node.ring().await?.peak_to_mean();
                let moved = output::with_transfers(node, node.rebalance()).await?;
                let after = node
                    .ring()
                    .await
                    .context(Partly(format!("{moved} positions were moved")))?
                    .peak_to_mean();
                let report = json!({
                    "positions_moved": moved,
                    "peak_to_mean_before": before,
                    "peak_to_mean": after,
                });
                out.print(&report, || {
                    format!(
                        "moved {moved} positions; the fullest peer goes from {before:.2} \
                         to {after:.2} times its share"
                    )
                })
            }
            Command::Weight { peer, weight } => {
                let peer = node.find(&peer).await?;
                node.set_weight(&peer, weight).await?;
                out.print(&json!({ "peer": peer, "weight": weight }), || {
                    format!("{peer} now has weight {weight}")
                })
            }
            Command::Throttle { rate: Rate(rate) } => {
                let mut peers = node.ring().await?.peers();
                peers.retain(|peer| peer.state != State::Missing);
                try_join_all(peers.iter().map(|peer| node.limit_transfers(&peer.member, rate)))
                    .await?;
                let limit = rate.map_or("without a limit".into(), |rate| {
                    format!("at most {} a second", size(rate))
                });
                out.print(&json!({ "peers": peers.len(), "rate": rate }), || {
                    format!("{} peers now copy {limit}", peers.len())
                })
            }
        }
    }
}
