//! Runs the contenders in turn, each alone on the machine, and reports the ratios.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, ensure};
use clap::Args;
use plotters::prelude::*;
use serde_json::json;

use crate::{
    echo::Echo,
    kad::Kad,
    load::{Round, median, round},
    opendht::OpenDht,
    ours::Chordial,
};

const OURS: &str = "Chordial";
const ECHO: &str = "bare echo";
const KAD: [&str; 2] = ["kad, 3 copies", "kad, 20 copies"];
const OPENDHT: &str = "OpenDHT";

#[derive(Args)]
pub struct Options {
    /// Nodes of each kind
    #[arg(long, default_value_t = 16, value_parser = clap::value_parser!(u16).range(2..))]
    peers: u16,
    /// How often to run each contender; medians are reported
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Seconds for each measurement
    #[arg(long, default_value_t = 2)]
    seconds: u64,
    /// Run only the contenders with one of these words in their names
    #[arg(long, value_delimiter = ',')]
    only: Vec<String>,
    /// Print a line of JSON for each run, and one with the ratios
    #[arg(long)]
    json: bool,
    /// Draw the rates
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
}

type Results = BTreeMap<&'static str, Vec<Round>>;

pub async fn run(options: Options) -> Result<()> {
    let peers = usize::from(options.peers);
    let time = Duration::from_secs(options.seconds);
    let wanted = |name: &&str| {
        options.only.is_empty() || options.only.iter().any(|word| name.contains(word))
    };
    let opendht = if wanted(&OPENDHT) { OpenDht::build().await? } else { None };
    let mut results = Results::new();
    for _ in 0..options.rounds {
        for name in [OURS, KAD[0], KAD[1], ECHO, OPENDHT].into_iter().filter(wanted) {
            let measured = match (name, &opendht) {
                (OURS, _) => round(Chordial::start(peers).await?, time).await,
                (ECHO, _) => round(Echo::start(peers).await?, time).await,
                (OPENDHT, Some(opendht)) => opendht.round(peers, time).await?,
                (OPENDHT, None) => continue,
                _ => {
                    round(Kad::start(peers, if name == KAD[0] { 3 } else { 20 }).await?, time).await
                }
            };
            let Round { get, put, single_get, single_put } = measured;
            let failed = get.failed + put.failed + single_get.failed + single_put.failed;
            ensure!(name != OURS || failed == 0, "{failed} of Chordial's requests failed");
            if options.json {
                println!("{}", json!({ "contender": name, "peers": peers, "round": measured }));
            } else {
                println!(
                    "{name:15} {:>8.0} gets/s {:>8.0} puts/s   alone: get {:>6.0} µs, put {:>6.0} µs   {failed} failed",
                    get.per_second, put.per_second, single_get.median_us, single_put.median_us
                );
            }
            results.entry(name).or_default().push(measured);
            // Lets the last contender's connections close before the next is timed.
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }
    let ratios = ratios(&results);
    if options.json {
        println!("{}", json!(ratios));
    } else {
        for (name, ratio) in &ratios {
            println!("{name:28} {ratio:.2}");
        }
    }
    options.plot.iter().try_for_each(|path| draw(path, peers, &results))
}

/// How many times better Chordial does than the best of each kind of rival, as a median over
/// rounds.
fn ratios(results: &Results) -> BTreeMap<&'static str, f64> {
    type Score = fn(&Round) -> f64;
    let (get, put): (Score, Score) = (|round| round.get.per_second, |round| round.put.per_second);
    let comparisons: [(_, &[&str], Score); 8] = [
        ("get_vs_kad", &KAD, get),
        ("get_vs_kad_3_copies", &KAD[..1], get),
        ("put_vs_kad", &KAD, put),
        ("get_vs_echo", &[ECHO], get),
        ("get_vs_opendht", &[OPENDHT], get),
        ("put_vs_opendht", &[OPENDHT], put),
        ("get_latency_vs_kad", &KAD, |round| 1.0 / round.single_get.median_us),
        ("put_latency_vs_kad", &KAD, |round| 1.0 / round.single_put.median_us),
    ];
    let ratio = |rivals: &[&str], score: Score| {
        let rounds = results.get(OURS).into_iter().flatten().enumerate();
        let best = |index: usize| {
            rivals
                .iter()
                .filter_map(|rival| Some(score(&results.get(rival)?[index])))
                .reduce(f64::max)
        };
        median(rounds.filter_map(|(index, ours)| Some(score(ours) / best(index)?)))
    };
    comparisons
        .into_iter()
        .map(|(name, rivals, score)| (name, ratio(rivals, score)))
        .filter(|(_, ratio)| !ratio.is_nan())
        .collect()
}

fn draw(path: &Path, peers: usize, results: &Results) -> Result<()> {
    let rate = |name: &str, of: fn(&Round) -> f64| Some(median(results.get(name)?.iter().map(of)));
    let gets = [ECHO, OURS, KAD[1], KAD[0], OPENDHT]
        .map(|name| (name, "get", rate(name, |round| round.get.per_second)));
    let puts = [OURS, KAD[1], KAD[0], OPENDHT]
        .map(|name| (name, "put", rate(name, |round| round.put.per_second)));
    let bars: Vec<_> = gets
        .into_iter()
        .chain(puts)
        .filter_map(|(name, op, rate)| Some((name, op, rate?)))
        .collect();
    let most = bars.iter().map(|bar| bar.2).fold(1.0, f64::max);

    let area = SVGBackend::new(path, (720, 50 + 30 * bars.len() as u32)).into_drawing_area();
    let font = ("sans-serif", 17).into_text_style(&area);
    area.fill(&WHITE)?;
    area.draw_text(&format!("Requests a second at {peers} peers"), &font, (10, 12))?;
    for (top, (name, op, rate)) in (42..).step_by(30).zip(bars) {
        let end = 170 + (470.0 * rate / most) as i32;
        let colour = if name == OURS { RGBColor(194, 65, 12) } else { RGBColor(148, 163, 184) };
        area.draw_text(
            &if name == ECHO { name.into() } else { format!("{op}: {name}") },
            &font,
            (10, top + 5),
        )?;
        area.draw(&Rectangle::new([(170, top), (end, top + 22)], colour.filled()))?;
        area.draw_text(&format!("{rate:.0}"), &font, (end + 6, top + 5))?;
    }
    Ok(area.present()?)
}
