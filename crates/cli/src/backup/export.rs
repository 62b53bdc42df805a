//! Writes every key and value.

use std::{
    fs::File,
    future::ready,
    io::{self, BufWriter, Write},
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use chordial::{
    Bytes, Entry, Error, Node,
    json::{insert_bytes, object},
};
use futures::{Stream, StreamExt, TryStreamExt};
use serde::Serialize;
use serde_json::{Map, json};

use super::lines::Mark;
use crate::{
    exit::{Failed, Partly},
    output::{self, Out},
    signals::Signals,
};

const BUFFER: usize = 1 << 16;
const GROUPS_AT_ONCE: usize = 16;
/// A thousand years. A TTL can be so long that its milliseconds could not be read back.
const LONGEST_TTL: Duration = Duration::from_secs(1000 * 365 * 24 * 3600);

/// What is exported.
pub struct Source<'a> {
    pub node: &'a Node,
    pub group: Option<Vec<u8>>,
    pub prefix: Vec<u8>,
    pub stale: bool,
}

impl Source<'_> {
    /// Each with its group. A group's entries are those of one instant.
    fn entries(&self) -> impl Stream<Item = chordial::Result<(Option<Bytes>, Entry)>> + Unpin {
        let of_group = |name: Bytes, prefix: &[u8]| {
            let entries = self.node.group(&name).entries(prefix.to_vec());
            entries.map_ok(move |entry| (Some(name.clone()), entry))
        };
        if let Some(name) = &self.group {
            return of_group(name.clone().into(), &self.prefix).left_stream();
        }
        let plain = self.node.entries(self.prefix.clone()).map_ok(|entry| (None, entry));
        let groups = self.node.groups(self.prefix.clone());
        let grouped =
            groups.try_filter(|name| ready(!is_lock(name))).map_ok(move |name| of_group(name, b""));
        plain.chain(grouped.try_flatten_unordered(GROUPS_AT_ONCE)).right_stream()
    }

    fn stale_entries(
        &self,
    ) -> impl Stream<Item = chordial::Result<(Option<Bytes>, Entry)>> + Unpin {
        if let Some(name) = self.group.clone().map(Bytes::from) {
            let entries = self.node.group(&name).stale_entries();
            let wanted = entries.try_filter(|entry| ready(entry.key.starts_with(&self.prefix)));
            return wanted.map_ok(move |entry| (Some(name.clone()), entry)).left_stream();
        }
        let plain = self.node.stale_entries(self.prefix.clone()).map_ok(|entry| (None, entry));
        let grouped = self.node.stale_group_entries(self.prefix.clone());
        let grouped = grouped.try_filter(|(name, _)| ready(!is_lock(name)));
        plain.chain(grouped.map_ok(|(name, entry)| (Some(name), entry))).right_stream()
    }
}

/// What has been written.
struct Exported {
    keys: u64,
    /// Whether it lacks ranges of which no copy can be reached. Only a stale export goes on without them.
    has_gaps: bool,
}

impl Exported {
    fn whole(self) -> Result<u64> {
        let keys = output::count(self.keys, "key");
        let gaps = "but left out the ranges whose every copy is missing; `chordial forget --missing --dry-run` counts them";
        ensure!(!self.has_gaps, Partly(format!("exported {keys}, {gaps}")));
        Ok(self.keys)
    }
}

/// A lock's queue means nothing without the processes that stand in it.
fn is_lock(group: &[u8]) -> bool {
    group.starts_with(b"locks/")
}

pub async fn run(source: &Source<'_>, path: Option<&Path>, out: &Out) -> Result<()> {
    let Some(path) = path else {
        return write_entries(source, output::Stream).await?.whole().map(drop);
    };
    if path == "-" {
        return write_backup(source, output::Stream).await?.whole().map(drop);
    }
    let cannot_write = |error: anyhow::Error| match error.downcast::<io::Error>() {
        Ok(cause) => Failed(format!("cannot write {}: {cause}", path.display())).into(),
        Err(other) => other,
    };
    if path.exists() && !path.is_file() {
        // A pipe or a device must not be replaced, and may well be our standard output.
        let backup = async { write_backup(source, File::create(path)?).await };
        return backup.await.map_err(cannot_write)?.whole().map(drop);
    }
    let mut signals = Signals::catch()?;
    let keys = tokio::select! {
        exported = replace_file(source, path) => exported.map_err(cannot_write)?.whole()?,
        _ = signals.stop() => bail!(Failed(format!("interrupted; {} is unchanged", path.display()))),
    };
    out.print(&json!({ "exported": keys }), || format!("exported {keys} keys"))
}

/// Whatever happens, `path` has either what it had before or the whole backup.
async fn replace_file(source: &Source<'_>, path: &Path) -> Result<Exported> {
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let folder = path.parent().expect("the root is no file");
    let draft = tempfile::Builder::new().prefix(".chordial-export-").tempfile_in(folder)?;
    let exported = write_backup(source, draft.as_file()).await?;
    ensure!(
        !(exported.has_gaps && path.exists()),
        Failed(format!(
            "{} is unchanged, since it may have keys that no peer that answers has. Export to a new file",
            path.display()
        ))
    );
    draft.as_file().sync_all()?;
    draft.persist(&path).map_err(io::Error::from)?;
    File::open(folder)?.sync_all()?;
    Ok(exported)
}

/// The entries, between two marks that let `import` tell whether it has them all.
async fn write_backup(source: &Source<'_>, mut to: impl Write) -> Result<Exported> {
    write_line(&mut to, &Mark::Begin {})?;
    let exported = write_entries(source, &mut to).await?;
    write_line(&mut to, &Mark::End { keys: exported.keys, gaps: exported.has_gaps })?;
    to.flush()?;
    Ok(exported)
}

async fn write_entries(source: &Source<'_>, to: impl Write) -> Result<Exported> {
    let mut to = BufWriter::with_capacity(BUFFER, to);
    let mut entries = if source.stale {
        source.stale_entries().left_stream()
    } else {
        source.entries().right_stream()
    };
    let mut exported = Exported { keys: 0, has_gaps: false };
    let mut conflicts = 0;
    while let Some(next) = entries.next().await {
        if source.stale && matches!(next, Err(Error::RangeLost)) {
            exported.has_gaps = true;
            continue;
        }
        let (group, entry) = next.context("the export is incomplete")?;
        let mut line = group.map_or_else(Map::new, |name| object("group", &name));
        insert_bytes(&mut line, "key", &entry.key);
        insert_bytes(&mut line, "value", &entry.value);
        line.extend(entry.ttl.map(|ttl| {
            (
                "ttl".into(),
                format!("{}ms", ttl.min(LONGEST_TTL).as_micros().div_ceil(1000).max(1)).into(),
            )
        }));
        write_line(&mut to, &line)?;
        exported.keys += 1;
        conflicts += usize::from(!entry.conflicts.is_empty());
    }
    to.flush()?;
    if conflicts > 0 {
        output::note(&format!(
            "{conflicts} keys also have conflicting values, which are not exported; `get --json` shows them"
        ));
    }
    Ok(exported)
}

fn write_line(mut to: impl Write, line: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut to, line)?;
    to.write_all(b"\n")
}
