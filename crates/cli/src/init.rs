//! The `init` command: the act of founding a ring.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use chordial::{Node, Settings};
use clap::Args;
use serde_json::json;

use crate::{global::Global, output::Out, settings::RingSettings};

#[derive(Args)]
pub struct InitArgs {
    /// Make this folder the first peer of a new ring; `node --data DIR` then runs it
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    #[command(flatten)]
    ring: RingSettings,
}

pub async fn run(InitArgs { data, ring }: InitArgs, global: &Global, out: &Out) -> Result<()> {
    let Some(folder) = data else {
        ensure!(
            !ring.is_given(),
            "ring settings go with --data; a ticket has its own, from `chordial ticket new`"
        );
        let founder = global.connect().await?.init().await?;
        return out
            .print(&json!({ "founder": founder }), || format!("{founder} has founded the ring"));
    };
    ensure!(
        global.join.is_none(),
        "give either --data, for a ring with a new ticket, or --join, for the ring of that ticket"
    );
    Node::builder().data(&folder).settings(ring.over(Settings::default())).init()?;
    let folder = folder.display().to_string();
    out.print(&json!({ "data": folder }), || {
        format!(
            "{folder} is the first peer of a new ring; run it with `chordial node --data {folder}`"
        )
    })
}
