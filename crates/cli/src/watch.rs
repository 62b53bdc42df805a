//! The `watch` command.

use std::{
    ffi::OsString,
    io::{BufWriter, Write},
    os::unix::ffi::OsStrExt,
};

use anyhow::Result;
use chordial::{Change, GroupWatch, Node, Text, Watch, json};
use clap::Args;
use futures::StreamExt;

use crate::{
    keys::InGroup,
    output::{self, Out},
};

#[derive(Args)]
pub struct WatchArgs {
    /// The key [default with --group: all of the group's]
    #[arg(required_unless_present = "group")]
    key: Option<OsString>,
    #[command(flatten)]
    within: InGroup,
    /// Only the group's keys that start with this
    #[arg(long, requires = "group", conflicts_with = "key")]
    prefix: Option<OsString>,
}

pub async fn run(args: WatchArgs, node: &Node, out: &Out) -> Result<()> {
    let group = args.within.group.map(|name| node.group(name.as_bytes()));
    match (group, args.key) {
        (Some(group), None) => {
            of_group(
                group.watch_prefix(args.prefix.unwrap_or_default().as_bytes()).await?,
                node,
                out,
            )
            .await
        }
        (Some(group), Some(key)) => of_key(group.watch_key(key.as_bytes()).await?, node, out).await,
        (None, key) => {
            of_key(node.watch(key.unwrap_or_default().as_bytes()).await?, node, out).await
        }
    }
}

fn note_touch(was_stale: bool, is_stale: bool) {
    if is_stale {
        output::note("lost touch with the ring; still trying");
    } else if was_stale {
        output::note("in touch with the ring again");
    }
}

async fn of_group(watch: GroupWatch, node: &Node, out: &Out) -> Result<()> {
    let mut changes = watch.into_changes();
    let mut stdout = BufWriter::new(output::Stream);
    let (mut was_stale, mut was_part) = (false, false);
    loop {
        let change = changes.next().await.ok_or_else(|| node.why_ended())?;
        note_touch(std::mem::replace(&mut was_stale, change.stale), change.stale);
        if out.json {
            json::changed_keys(&change).try_for_each(|line| writeln!(stdout, "{line}"))?;
        } else {
            if change.missed && !was_part {
                writeln!(stdout, "(changes were missed; they add up to this)")?;
            }
            change
                .deleted
                .iter()
                .try_for_each(|key| writeln!(stdout, "{}\t(no value)", Text(key)))?;
            change
                .put
                .iter()
                .try_for_each(|new| writeln!(stdout, "{}\t{}", Text(&new.key), Text(&new.value)))?;
        }
        was_part = change.more;
        stdout.flush()?;
    }
}

async fn of_key(mut changes: Watch, node: &Node, out: &Out) -> Result<()> {
    let mut last: Option<Change> = None;
    while output::failure().is_none() {
        let change = changes.next().await.ok_or_else(|| node.why_ended())?;
        let was_stale = last.as_ref().is_some_and(|last| last.stale);
        note_touch(was_stale, change.stale);
        let is_repeat =
            (change.stale || was_stale) && last.is_some_and(|last| last.entry == change.entry);
        if out.json || !is_repeat {
            out.print(&change, || describe(&change))?;
        }
        last = Some(change);
    }
    Ok(())
}

fn describe(change: &Change) -> String {
    let state =
        change.entry.as_ref().map_or("(no value)".into(), |entry| Text(&entry.value).to_string());
    if change.missed { format!("(changes were missed)\n{state}") } else { state }
}
