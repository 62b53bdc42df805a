//! Synced writes beside etcd's: a process for each member, and one client in this one.

use std::{collections::BTreeMap, path::Path, time::Duration};

use anyhow::{Result, ensure};
use chordial_testnet::{Options, Testnet};
use serde_json::json;

use crate::{
    etcd::Etcd,
    load::{Round, Sample, median, round},
    ours::Chordial,
};

const ROUNDS: usize = 3;
const TIME: Duration = Duration::from_secs(3);

type Figure = fn(&Round) -> Sample;
const FIGURES: [(&str, Figure); 4] = [
    ("get", |round| round.get),
    ("single_get", |round| round.single_get),
    ("put", |round| round.put),
    ("single_put", |round| round.single_put),
];

async fn ours(program: &Path, peers: usize) -> Result<Round> {
    let testnet = Testnet::temporary(program, &Options { peers, ..Options::default() }).await?;
    Ok(round(Chordial::over(vec![testnet.client().await?]).await?, TIME).await)
}

/// The median over the rounds of each figure's `measure`, which is given the round's number.
fn medians(measure: impl Fn(Figure, usize) -> f64) -> BTreeMap<&'static str, f64> {
    FIGURES
        .map(|(name, figure)| (name, median((0..ROUNDS).map(|round| measure(figure, round)))))
        .into()
}

pub async fn run(program: &Path) -> Result<()> {
    let (mut three, mut eight, mut etcd) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        three.push(ours(program, 3).await?);
        if let Some(members) = Etcd::start().await? {
            etcd.push(round(members, TIME).await);
        }
        eight.push(ours(program, 8).await?);
    }
    for round in [&three, &eight, &etcd].into_iter().flatten() {
        ensure!(FIGURES.iter().all(|(_, figure)| figure(round).failed == 0), "a request failed");
    }
    let rates = |rounds: &[Round]| medians(|figure, round| figure(&rounds[round]).per_second);
    let ratios = |these: &[Round], those: &[Round]| {
        medians(|figure, round| figure(&these[round]).per_second / figure(&those[round]).per_second)
    };
    let has_etcd = !etcd.is_empty();
    let result = json!({
        "three_peers": rates(&three),
        "eight_peers": rates(&eight),
        "etcd": has_etcd.then(|| rates(&etcd)),
        "three_over_etcd": has_etcd.then(|| ratios(&three, &etcd)),
        "eight_over_three": ratios(&eight, &three),
    });
    println!("{result}");
    Ok(())
}
