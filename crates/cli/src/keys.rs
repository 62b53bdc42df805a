//! The commands that read and write keys.

use std::{
    ffi::OsString,
    io::{self, BufWriter, IsTerminal, Read, Write as _},
    os::unix::ffi::OsStrExt,
    time::Duration,
};

use anyhow::Result;
use chordial::{
    Bytes, Condition, Entry, MAX_VALUE, Text, Version, Written,
    simulated::{Edit, WriteOptions},
};
use clap::{Args, Subcommand};
use futures::{Stream, TryStreamExt};
use itertools::Itertools;

use crate::{
    client::{Aimed, Client, Key},
    exit::No,
    output::{self, Out},
    subject::Subject,
};

#[derive(Args, Clone)]
pub struct InGroup {
    /// In this group of keys
    #[arg(long, value_name = "GROUP")]
    pub group: Option<OsString>,
}

impl InGroup {
    fn key<'a>(&'a self, key: &'a [u8]) -> Key<'a> {
        Key { group: self.group.as_deref().map(OsStrExt::as_bytes), key }
    }
}

#[derive(Clone, Subcommand)]
pub enum Command {
    /// Set a key's value
    Put {
        #[arg(required_unless_present = "id")]
        key: Option<OsString>,
        /// The value [default: standard input]
        #[arg(allow_negative_numbers = true)]
        value: Option<OsString>,
        /// In place of a key: the made-up one that falls on this id
        #[arg(long, conflicts_with_all = ["value", "group"])]
        id: Option<String>,
        #[command(flatten)]
        within: InGroup,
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
        #[command(flatten)]
        subject: Subject,
        #[command(flatten)]
        within: InGroup,
        /// Take any copy that can be reached, even if it is out of date
        #[arg(long)]
        stale: bool,
    },
    /// Remove a key's value
    Delete {
        #[command(flatten)]
        subject: Subject,
        #[command(flatten)]
        within: InGroup,
        /// Only if the key's value has this version
        #[arg(long, value_name = "VERSION")]
        if_version: Option<Version>,
    },

    /// Renew a key's TTL. Its version stays, and no watcher is woken
    Touch {
        #[command(flatten)]
        subject: Subject,
        #[command(flatten)]
        within: InGroup,
        /// Delete the key after this long from now, such as 30s
        #[arg(long, value_parser = humantime::parse_duration, value_name = "DURATION")]
        ttl: Duration,
        /// Only if the key's value has this version
        #[arg(long, value_name = "VERSION")]
        if_version: Option<Version>,
    },
    /// List keys: those of a group in order and at one instant, or else those in no group
    Keys {
        /// Only those that start with this
        prefix: Option<OsString>,
        #[command(flatten)]
        within: InGroup,
    },
    /// Show a key's owner and replicas
    Lookup {
        #[command(flatten)]
        subject: Subject,
        #[command(flatten)]
        within: InGroup,
    },
}

impl Command {
    pub fn reads_standard_input(&self) -> bool {
        matches!(self, Command::Put { key: None, .. } | Command::Put { id: None, value: None, .. })
    }

    pub async fn run(self, client: &Aimed<impl Client>, out: &Out) -> Result<()> {
        let notation = client.settings().notation();
        match self {
            Command::Put { key, value, id, within, ttl, if_absent, if_version } => {
                // With an id, the first word is the value.
                let (key, value) = if id.is_some() { (None, key) } else { (key, value) };
                let key = Subject { key, id }.key(notation)?;
                let value = value.map_or_else(read_value, |value| Ok(value.as_bytes().to_vec()))?;
                let condition = if if_absent { Condition::Absent } else { condition(if_version) };
                let written = client
                    .write(within.key(&key), Edit::Put(&value), WriteOptions { ttl, condition })
                    .await?;
                print_written(written, "stored", out)
            }
            Command::Touch { subject, within, ttl, if_version } => {
                let options = WriteOptions { ttl: Some(ttl), condition: condition(if_version) };
                let written =
                    client.write(within.key(&subject.key(notation)?), Edit::Touch, options).await?;
                print_written(written, "renewed", out)
            }
            Command::Delete { subject, within, if_version } => {
                let options = WriteOptions { ttl: None, condition: condition(if_version) };
                print_written(
                    client
                        .write(within.key(&subject.key(notation)?), Edit::Delete, options)
                        .await?,
                    "deleted",
                    out,
                )
            }
            Command::Get { subject, within, stale } => {
                let key = subject.key(notation)?;
                let entry = client.get(within.key(&key), stale).await?;
                print_value(&entry.ok_or_else(|| No(format!("not found: {}", Text(&key))))?, out)
            }
            Command::Keys { prefix, within } => {
                print_keys(
                    client.keys(within.key(prefix.unwrap_or_default().as_bytes())),
                    "key",
                    out,
                )
                .await
            }
            Command::Lookup { subject, within } => {
                let found = client.lookup(within.key(&subject.key(notation)?)).await?;
                out.in_notation(notation).print(&found, || {
                    format!("owner {}, replicas {}", found.owner, output::list(&found.replicas))
                })
            }
        }
    }
}

pub async fn print_keys(
    mut keys: impl Stream<Item = chordial::Result<Bytes>> + Unpin,
    field: &str,
    out: &Out,
) -> Result<()> {
    if out.is_capturing() {
        let mut keys: Vec<Bytes> = keys.try_collect().await?;
        keys.sort();
        let objects = keys.iter().map(|key| chordial::json::object(field, key)).collect_vec();
        return out.print(&objects, || keys.iter().map(|key| Text(key)).join("\n"));
    }
    let mut stdout = BufWriter::new(output::Stream);
    while let Some(key) = keys.try_next().await? {
        if out.json {
            writeln!(stdout, "{}", serde_json::Value::from(chordial::json::object(field, &key)))?;
        } else {
            writeln!(stdout, "{}", Text(&key))?;
        }
    }
    Ok(stdout.flush()?)
}

fn condition(if_version: Option<Version>) -> Condition {
    if_version.map_or(Condition::Always, Condition::Version)
}

/// One byte past the limit is enough to be refused, however much more there is.
pub fn read_value() -> io::Result<Vec<u8>> {
    if io::stdin().is_terminal() {
        output::note("reading the value from standard input; end it with Ctrl-D");
    }
    let mut value = Vec::new();
    io::stdin().take(MAX_VALUE as u64 + 1).read_to_end(&mut value)?;
    Ok(value)
}

pub fn print_written(written: Written, verb: &str, out: &Out) -> Result<()> {
    let copies = if written.copies == 1 { "copy" } else { "copies" };
    out.print(&written, || {
        format!("{verb}: {} {copies}, version {}", written.copies, written.version)
    })
}

fn print_value(entry: &Entry, out: &Out) -> Result<()> {
    if !out.json && !entry.conflicts.is_empty() {
        out.note("the other side of a split ring gave this key another value; --json shows it, and the next put clears it",
        );
    }
    if out.json || out.is_capturing() || io::stdout().is_terminal() {
        return out.print(entry, || {
            output::harmless(entry.value.strip_suffix(b"\n").unwrap_or(&entry.value))
        });
    }
    output::bytes(&entry.value);
    Ok(())
}
