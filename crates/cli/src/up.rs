//! The flags that say what kind of ring to start, as a testnet or in the lab.

use std::time::Duration;

use anyhow::{Result, ensure};
use chordial::Settings;
use chordial_testnet::Options;
use clap::Args;

use crate::settings::RingSettings;

#[derive(Args, Clone)]
pub struct UpArgs {
    /// How many peers [default: 8]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..=10_000))]
    peers: Option<u16>,
    /// Number the ids from 0 to 2^M - 1, as the paper does, and name each peer after its one id
    #[arg(long, value_name = "M")]
    bits: Option<u32>,
    /// Put the peers at these ids, such as 1,8,14
    #[arg(long, value_delimiter = ',', conflicts_with = "peers")]
    ids: Vec<u32>,
    /// Decides the peers' positions, and in the lab all else too [default: 1]
    #[arg(long)]
    seed: Option<u64>,
    /// Keep everything in memory
    #[arg(long)]
    memory: bool,
    /// Deal the peers into these zones, such as a,b,c
    #[arg(long, value_delimiter = ',')]
    zones: Vec<String>,
    /// The round trip between any two peers, such as 80ms
    #[arg(long, value_parser = humantime::parse_duration, value_name = "DURATION")]
    latency: Option<Duration>,
    /// The most links that each peer keeps [default: 512]
    #[arg(long, value_name = "N")]
    max_links: Option<usize>,
    #[command(flatten)]
    ring: RingSettings,
}

impl UpArgs {
    /// `base` with whatever was given here.
    pub fn over(&self, base: Options) -> Result<Options> {
        let (peers, ids) = match self.peers {
            Some(peers) => (peers.into(), Vec::new()),
            None if self.ids.is_empty() => (base.peers, base.ids),
            None => (self.ids.len(), self.ids.clone()),
        };
        let enough = ids.iter().max().map(|last| last.max(&1).ilog2() + 1);
        let bits = self.bits.or(base.settings.bits).or(enough);
        let positions = if bits.is_some() { 1 } else { base.settings.positions };
        let settings = self.ring.over(Settings { bits, positions, ..base.settings });
        ensure!(
            bits.is_none() || settings.positions == 1,
            "with --bits or --ids a peer has one position; leave out --positions"
        );
        Ok(Options {
            peers,
            ids,
            settings,
            seed: self.seed.unwrap_or(base.seed),
            memory: self.memory || base.memory,
            zones: if self.zones.is_empty() { base.zones } else { self.zones.clone() },
            latency: self.latency.unwrap_or(base.latency),
            max_links: self.max_links.or(base.max_links),
            otlp: base.otlp,
        })
    }
}
