//! The commands that read and write keys.

use std::{
    ffi::OsString,
    io::{self, BufWriter, IsTerminal, Read, Write as _},
    os::unix::ffi::OsStrExt,
    time::Duration,
};

use anyhow::Result;
use chordial::{Change, Condition, Entry, MAX_VALUE, Node, Text, Version, Write};
use clap::Subcommand;
use futures::TryStreamExt;

use crate::{
    exit::No,
    global::Global,
    output::{self, Out},
};

#[derive(Subcommand)]
pub enum Command {
    /// Set a key's value
    Put {
        key: OsString,
        /// The value [default: standard input]
        #[arg(allow_negative_numbers = true)]
        value: Option<OsString>,
        /// Delete the key after this long, such as 30s
        #[arg(long, value_parser = humantime::parse_duration, value_name = "DURATION")]
        ttl: Option<Duration>,
        /// Only if the key has no value
        #[arg(long, conflicts_with = "if_version")]
        if_absent: bool,
        /// Only if the key's value has this version
        #[arg(long, value_name = "VERSION")]
        if_version: Option<Version>,
    },
    /// Print a key's value
    Get {
        key: OsString,
        /// Take any copy that can be reached, even if it is out of date
        #[arg(long)]
        stale: bool,
    },
    /// Remove a key's value
    Delete {
        key: OsString,
        /// Only if the key's value has this version
        #[arg(long, value_name = "VERSION")]
        if_version: Option<Version>,
    },
    /// Print a key's value, and then each change
    Watch { key: OsString },
    /// List keys, in no particular order
    Keys {
        /// Only those that start with this
        prefix: Option<OsString>,
    },
    /// Show a key's owner and replicas
    Lookup { key: OsString },
}

impl Command {
    pub async fn run(self, global: &Global, out: Out) -> Result<()> {
        let node = global.connect().await?;
        match self {
            Command::Put { key, value, ttl, if_absent, if_version } => {
                let value = value.map_or_else(read_value, |value| Ok(value.as_bytes().to_vec()))?;
                let condition = if if_absent { Condition::Absent } else { condition(if_version) };
                write(node.put(key.as_bytes(), value).ttl(ttl).condition(condition), "stored", out)
                    .await
            }
            Command::Delete { key, if_version } => {
                write(node.delete(key.as_bytes()).condition(condition(if_version)), "deleted", out)
                    .await
            }
            Command::Get { key, stale } => {
                let key = key.as_bytes();
                let entry = if stale { node.get_stale(key).await? } else { node.get(key).await? };
                print_value(&entry.ok_or_else(|| No(format!("not found: {}", Text(key))))?, out)
            }
            Command::Watch { key } => watch(&node, key.as_bytes(), out).await,
            Command::Keys { prefix } => {
                let mut keys = node.keys(prefix.unwrap_or_default().as_bytes().to_vec());
                let mut stdout = BufWriter::new(output::Stream);
                while let Some(key) = keys.try_next().await? {
                    if out.json {
                        writeln!(stdout, "{}", chordial::json::key(&key))?;
                    } else {
                        writeln!(stdout, "{}", Text(&key))?;
                    }
                }
                Ok(stdout.flush()?)
            }
            Command::Lookup { key } => {
                let found = node.lookup(key.as_bytes()).await?;
                out.print(&found, || {
                    format!("owner {}, replicas {}", found.owner, output::list(&found.replicas))
                })
            }
        }
    }
}

async fn watch(node: &Node, key: &[u8], out: Out) -> Result<()> {
    let mut changes = node.watch(key).await?;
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

fn condition(if_version: Option<Version>) -> Condition {
    if_version.map_or(Condition::Always, Condition::Version)
}

/// One byte past the limit is enough to be refused, however much more there is.
fn read_value() -> io::Result<Vec<u8>> {
    if io::stdin().is_terminal() {
        output::note("reading the value from standard input; end it with Ctrl-D");
    }
    let mut value = Vec::new();
    io::stdin().take(MAX_VALUE as u64 + 1).read_to_end(&mut value)?;
    Ok(value)
}

async fn write(write: Write<'_>, verb: &str, out: Out) -> Result<()> {
    let written = write.await?;
    let copies = if written.copies == 1 { "copy" } else { "copies" };
    out.print(&written, || {
        format!("{verb}: {} {copies}, version {}", written.copies, written.version)
    })
}

fn print_value(entry: &Entry, out: Out) -> Result<()> {
    if !out.json && !entry.conflicts.is_empty() {
        output::note(
            "the other side of a split ring gave this key another value; --json shows it, and the next put clears it",
        );
    }
    if out.json || io::stdout().is_terminal() {
        return out.print(entry, || {
            output::harmless(entry.value.strip_suffix(b"\n").unwrap_or(&entry.value))
        });
    }
    output::bytes(&entry.value);
    Ok(())
}

fn describe(change: &Change) -> String {
    let state =
        change.entry.as_ref().map_or("(no value)".into(), |entry| Text(&entry.value).to_string());
    if change.missed { format!("(changes were missed)\n{state}") } else { state }
}
