//! The commands for groups as a whole, announcements and elections.

use std::{
    ffi::OsString,
    io::{self, IsTerminal, Read},
    os::unix::ffi::{OsStrExt, OsStringExt},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use chordial::{Announcement, Node, Text, json::Commit};
use clap::Subcommand;
use futures::StreamExt;
use serde_json::json;

use crate::{
    exit::No,
    files,
    keys::{print_keys, print_written, read_value},
    output::{self, Out},
    signals::Signals,
};

#[derive(Subcommand)]
pub enum Command {
    /// List the groups that have keys, in no particular order
    Groups {
        /// Only those whose names start with this
        prefix: Option<OsString>,
    },
    /// Make one transaction in a group, given as JSON on standard input
    ///
    /// {"if": [{"key": "a", "version": "V"}, {"key": "b", "exists": false}],
    /// "put": [{"key": "b", "value": "1", "ttl": "30s"}], "delete": [{"key": "a"}]}
    Commit {
        /// The group
        #[arg(long)]
        group: OsString,
    },
    /// Keep a key of a group set until this command is stopped
    Announce {
        key: OsString,
        /// The value [default: standard input]
        #[arg(allow_negative_numbers = true)]
        value: Option<OsString>,
        /// The group
        #[arg(long)]
        group: OsString,
        /// How long the key outlives a crash
        #[arg(long, default_value = "10s", value_parser = humantime::parse_duration, value_name = "DURATION")]
        ttl: Duration,
    },
    /// Print who holds a lock, which is to lead its election
    Leader {
        name: OsString,
        /// Go on, and print each new leader
        #[arg(long)]
        watch: bool,
    },
}

impl Command {
    pub async fn run(self, node: &Node, out: &Out) -> Result<()> {
        match self {
            Command::Groups { prefix } => {
                print_keys(node.groups(prefix.unwrap_or_default().into_vec()), "group", out).await
            }
            Command::Commit { group } => {
                let commit = read_commit().context("nothing was committed")?;
                print_written(commit.make(&node.group(group.as_bytes())).await?, "committed", out)
            }
            Command::Announce { key, value, group, ttl } => {
                let value = value.map_or_else(read_value, |value| Ok(value.into_vec()))?;
                let mut signals = Signals::catch()?;
                let announce = node.group(group.as_bytes()).announce(key.as_bytes(), value);
                let mut announcement = announce.ttl(ttl).await?;
                tokio::select! {
                    failed = report(&mut announcement, out) => failed?,
                    _ = signals.stop() => {}
                }
                tokio::select! {
                    withdrawn = announcement.withdraw() => Ok(withdrawn?),
                    () = signals.insist() => Ok(()),
                }
            }
            Command::Leader { name, watch } => leader(node, name.as_bytes(), watch, out).await,
        }
    }
}

fn read_commit() -> Result<Commit> {
    if io::stdin().is_terminal() {
        output::note("reading the transaction from standard input; end it with Ctrl-D");
    }
    let mut text = Vec::new();
    files::decoded(io::stdin()).take(Commit::MAX_TEXT as u64 + 1).read_to_end(&mut text)?;
    ensure!(text.len() <= Commit::MAX_TEXT, chordial::Error::TransactionTooLarge);
    Ok(serde_json::from_slice(&text)?)
}

async fn report(announcement: &mut Announcement, out: &Out) -> Result<()> {
    loop {
        out.print(&json!({ "live": true }), || "announced")?;
        announcement.lapsed().await;
        out.print(&json!({ "live": false }), || "lapsed; trying to announce it again")?;
        announcement.live().await?;
    }
}

async fn leader(node: &Node, name: &[u8], goes_on: bool, out: &Out) -> Result<()> {
    let election = node.election(name);
    let describe = |leader: &chordial::Leader| {
        let doubt = if leader.stale { "\t(out of touch with the ring)" } else { "" };
        format!("{}\tfence {}{doubt}", Text(&leader.value), leader.fence)
    };
    if !goes_on {
        let leader =
            election.leader().await?.ok_or_else(|| No(format!("nobody holds {}", Text(name))))?;
        return out.print(&leader, || describe(&leader));
    }
    let mut leaders = election.watch().await?;
    while output::failure().is_none() {
        match leaders.next().await.ok_or_else(|| node.why_ended())? {
            Some(leader) => out.print(&leader, || describe(&leader))?,
            None => out.print(&json!({ "value": null, "fence": null }), || "(nobody)")?,
        }
    }
    Ok(())
}
