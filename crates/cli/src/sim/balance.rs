//! `sim balance`.

use anyhow::{Result, ensure};
use chordial_sim::balance;
use serde_json::{Value, json};

use super::{common::Common, results::Plot};
use crate::output::{self, Out};

pub fn run(common: &Common, keys: Option<u32>, churn: bool, out: &Out) -> Result<()> {
    let settings = common.settings()?;
    let mut lines = Vec::new();
    let mut rows = Vec::new();
    for peers in common.sizes(100) {
        ensure!(peers >= 2, "--peers must be 2 or more");
        let bar = output::progress_bar(peers as u64, "peers joined");
        let keys = keys.map_or((2000 * peers).min(500_000), |keys| keys as usize);
        let balance = balance::run(common.seed, settings, peers, keys, churn, &mut |joined| {
            bar.set_position(joined as u64);
        });
        drop(bar);
        for figures in &balance.schemes {
            let Value::Object(fields) = json!(figures) else { unreachable!("a struct") };
            rows.push([("peers".to_owned(), json!(peers))].into_iter().chain(fields).collect());
        }
        if !out.json {
            output::note(&format!(
                "{peers} peers: the fullest has {:.3} times the mean share of the ring",
                balance.peak_to_mean
            ));
            if let Some(churned) = &balance.churned {
                output::note(&format!(
                    "  {:.3} after every peer was replaced, {:.3} after a quarter left, {:.3} after a rebalance that moved {} positions",
                    churned.after_replacing_all,
                    churned.after_a_quarter_left,
                    churned.after_rebalance,
                    churned.positions_moved
                ));
            }
        }
        lines.push(json!(balance));
    }
    common.results(out).print(
        &lines,
        &rows,
        Plot { x: "peers", y: &["peak_keys"], split_by: Some("scheme") },
    )
}
