//! The `trace` command.

use std::{ffi::OsString, os::unix::ffi::OsStrExt, path::PathBuf};

use anyhow::{Context, Result};
use chordial::{Id, ring::State, simulated::key_id};
use clap::Args;
use futures::{StreamExt, TryStreamExt, stream};

use serde_json::json;

use crate::{
    client::{Aimed, Client, Traced},
    output::{self, Out},
    subject::Subject,
    svg,
};

const AT_ONCE: usize = 16;
const BAR_WIDTH: usize = 40;

#[derive(Args, Clone)]
pub struct TraceArgs {
    #[arg(required_unless_present_any = ["sample", "id"])]
    key: Option<OsString>,
    /// In place of a key: a place on the ring, as its number or its first hex digits
    #[arg(long, conflicts_with = "key")]
    id: Option<String>,
    /// Let the starting peer use its cache, as requests do
    #[arg(long)]
    warm: bool,
    /// Then follow a real get of the key to the end
    #[arg(long, conflicts_with_all = ["warm", "put"])]
    get: bool,
    /// Then follow a real put of this value to each replica
    #[arg(long, value_name = "VALUE", conflicts_with = "warm")]
    put: Option<OsString>,
    /// Also draw the lookup on the ring
    #[arg(long, value_name = "FILE")]
    pub svg: Option<PathBuf>,
    /// Trace this many keys from peers all over the ring, and show a histogram of their hops
    #[arg(long, value_name = "N", conflicts_with_all = ["key", "id", "get", "put", "svg"])]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    sample: Option<u32>,
}

pub async fn run(args: TraceArgs, client: &Aimed<impl Client>, out: &Out) -> Result<()> {
    let TraceArgs { key, id, warm, get, put, svg, sample: count } = args;
    if let Some(count) = count {
        return sample(client, count, warm, out).await;
    }
    let notation = client.settings().notation();
    let (key, place) = match id {
        Some(id) if !warm && !get && put.is_none() => (Vec::new(), notation.parse(&id)?),
        id => {
            let key = Subject { key, id }.key(notation)?;
            let place = key_id(&key)?;
            (key, place)
        }
    };
    let traced = match &put {
        Some(value) => Traced::Put(&key, value.as_bytes()),
        None if get => Traced::Get(&key),
        None if warm => Traced::Warm(&key),
        None => Traced::Lookup(place),
    };
    let trace = client.trace(traced).await?;
    if let Some(path) = svg {
        let drawing = svg::draw(&client.ring().await?, &trace, &key);
        std::fs::write(&path, drawing)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    out.in_notation(notation).print(&trace, || &trace)
}

async fn sample<C: Client>(client: &Aimed<C>, count: u32, warm: bool, out: &Out) -> Result<()> {
    let mut peers = client.ring().await?.peers();
    peers.retain(|peer| !client.has_a_start && peer.state == State::Up);
    let progress = output::progress_bar(count.into(), "tracing");
    // Hashes pick the keys and the peers, so that a run can be repeated.
    let one = async |number: u32| {
        let key = format!("sample-{number}").into_bytes();
        let id = Id::of(&key);
        let start = match (u128::from(id) as usize).checked_rem(peers.len()) {
            Some(index) => client.via(peers[index].member.clone()),
            None => C::clone(client),
        };
        start.trace(if warm { Traced::Warm(&key) } else { Traced::Lookup(id) }).await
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
