//! The `watch` command.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

use anyhow::Result;
use chordial::{Change, Node, Text};

use crate::output::{self, Out};

pub async fn run(node: &Node, key: &OsStr, out: &Out) -> Result<()> {
    let mut changes = node.watch(key.as_bytes()).await?;
    let mut last: Option<Change> = None;
    while output::failure().is_none() {
        let change = changes.next().await.ok_or(chordial::Error::Stopped)?;
        let was_stale = last.as_ref().is_some_and(|last| last.stale);
        if change.stale {
            output::note("lost touch with the ring; still trying");
        } else if was_stale {
            output::note("in touch with the ring again");
        }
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
