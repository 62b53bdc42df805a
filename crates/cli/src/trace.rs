//! The `trace` command.

use std::{ffi::OsString, os::unix::ffi::OsStrExt, path::PathBuf};

use anyhow::{Context, Result};
use chordial::{Node, Trace, ring::State};
use clap::Args;
use futures::{StreamExt, TryStreamExt, stream};
use rand::seq::IndexedRandom;
use serde_json::json;

use crate::{
    global::Global,
    output::{self, Out},
    svg,
};

const AT_ONCE: usize = 16;
const BAR_WIDTH: usize = 40;

#[derive(Args)]
pub struct TraceArgs {
    #[arg(required_unless_present = "sample")]
    key: Option<OsString>,
    /// Let the starting peer use its cache, as requests do
    #[arg(long)]
    warm: bool,
    /// Also draw the lookup on the ring
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// Trace this many random keys from random peers, and show a histogram of their hops
    #[arg(long, value_name = "N", conflicts_with_all = ["key", "svg"])]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    sample: Option<u32>,
}

async fn trace(node: &Node, key: &[u8], warm: bool) -> chordial::Result<Trace> {
    if warm { node.trace_warm(key).await } else { node.trace(key).await }
}

pub async fn run(args: TraceArgs, global: &Global, out: Out) -> Result<()> {
    let node = global.connect().await?;
    let Some(key) = args.key else {
        return sample(&node, args.sample.unwrap_or(1), args.warm, global.via.is_none(), out).await;
    };
    let trace = trace(&node, key.as_bytes(), args.warm).await?;
    if let Some(path) = args.svg {
        let drawing = svg::draw(&node.ring().await?, &trace, key.as_bytes());
        std::fs::write(&path, drawing)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    out.print(&trace, || &trace)
}

async fn sample(node: &Node, count: u32, warm: bool, from_anywhere: bool, out: Out) -> Result<()> {
    let mut peers = node.ring().await?.peers();
    peers.retain(|peer| from_anywhere && peer.state == State::Up);
    let progress = output::progress_bar(count.into(), "tracing");
    let one = async |_| {
        let start = peers
            .choose(&mut rand::rng())
            .map_or(node.clone(), |peer| node.via(peer.member.clone()));
        trace(&start, &rand::random::<[u8; 16]>(), warm).await
    };
    let mut traces = stream::iter(0..count).map(one).buffer_unordered(AT_ONCE);
    let mut by_hops = Vec::new();
    while let Some(trace) = traces.try_next().await? {
        by_hops.resize(by_hops.len().max(trace.hops.len() + 1), 0);
        by_hops[trace.hops.len()] += 1;
        progress.inc(1);
    }
    progress.finish_and_clear();

    let mean = by_hops.iter().enumerate().map(|(hops, count)| hops * count).sum::<usize>() as f64
        / f64::from(count);
    out.print(&json!({ "lookups": count, "mean_hops": mean, "by_hops": by_hops }), || {
        let most = by_hops.iter().copied().max().unwrap_or(1);
        let row = |(hops, &count): (usize, &usize)| {
            vec![
                hops.to_string(),
                count.to_string(),
                "█".repeat((count * BAR_WIDTH).div_ceil(most)),
            ]
        };
        format!(
            "{}\nmean {mean:.2} hops",
            output::table(&["hops", "lookups", ""], by_hops.iter().enumerate().map(row))
        )
    })
}
