//! Writes every key and value.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use chordial::{
    Bytes, Entry, Node,
    json::{insert_bytes, object},
};
use futures::{Stream, StreamExt, TryStreamExt};
use serde::Serialize;
use serde_json::{Map, json};

use super::lines::Mark;
use crate::{
    exit::Failed,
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
        let of_group = |name: Bytes| {
            self.node
                .group(&name)
                .entries(self.prefix.clone())
                .map_ok(move |entry| (Some(name.clone()), entry))
        };
        if let Some(name) = &self.group {
            return of_group(name.clone().into()).left_stream();
        }
        let groups = self.node.groups("").try_filter(|name| std::future::ready(!is_lock(name)));
        let plain = self.node.entries(self.prefix.clone()).map_ok(|entry| (None, entry));
        plain.chain(groups.map_ok(of_group).try_flatten_unordered(GROUPS_AT_ONCE)).right_stream()
    }

    fn stale_entries(
        &self,
    ) -> impl Stream<Item = chordial::Result<(Option<Bytes>, Entry)>> + Unpin {
        let plain = self.group.is_none().then(|| self.node.stale_entries(self.prefix.clone()));
        let grouped = self
            .node
            .stale_group_entries(self.group.clone().unwrap_or_default())
            .try_filter(|(name, entry)| {
                let is_wanted = self.group.as_ref().map_or(!is_lock(name), |group| group == name);
                std::future::ready(is_wanted && entry.key.starts_with(&self.prefix))
            });
        let plain = futures::stream::iter(plain).flatten().map_ok(|entry| (None, entry));
        plain.chain(grouped.map_ok(|(name, entry)| (Some(name), entry)))
    }
}

/// A lock's queue means nothing without the processes that stand in it.
fn is_lock(group: &[u8]) -> bool {
    group.starts_with(b"locks/")
}

pub async fn run(source: &Source<'_>, path: Option<&Path>, out: &Out) -> Result<()> {
    let Some(path) = path else { return write_entries(source, output::Stream).await.map(drop) };
    if path == "-" {
        return write_backup(source, output::Stream).await.map(drop);
    }
    let cannot_write = |error: anyhow::Error| match error.downcast::<io::Error>() {
        Ok(cause) => Failed(format!("cannot write {}: {cause}", path.display())).into(),
        Err(other) => other,
    };
    if path.exists() && !path.is_file() {
        // A pipe or a device must not be replaced, and may well be our standard output.
        let backup = async { write_backup(source, File::create(path)?).await };
        return backup.await.map(drop).map_err(cannot_write);
    }
    let mut signals = Signals::catch()?;
    let keys = tokio::select! {
        keys = replace_file(source, path) => keys.map_err(cannot_write)?,
        _ = signals.stop() => bail!(Failed(format!("interrupted; {} is unchanged", path.display()))),
    };
    out.print(&json!({ "exported": keys }), || format!("exported {keys} keys"))
}

/// Whatever happens, `path` has either what it had before or the whole backup.
async fn replace_file(source: &Source<'_>, path: &Path) -> Result<u64> {
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let folder = path.parent().expect("the root is no file");
    let draft = tempfile::Builder::new().prefix(".chordial-export-").tempfile_in(folder)?;
    let keys = write_backup(source, draft.as_file()).await?;
    draft.as_file().sync_all()?;
    draft.persist(&path).map_err(io::Error::from)?;
    File::open(folder)?.sync_all()?;
    Ok(keys)
}

/// The entries, between two marks that let `import` tell whether it has them all.
async fn write_backup(source: &Source<'_>, mut to: impl Write) -> Result<u64> {
    write_line(&mut to, &Mark::Begin {})?;
    let keys = write_entries(source, &mut to).await?;
    write_line(&mut to, &Mark::End { keys })?;
    to.flush()?;
    Ok(keys)
}

async fn write_entries(source: &Source<'_>, to: impl Write) -> Result<u64> {
    let mut to = BufWriter::with_capacity(BUFFER, to);
    let mut entries = if source.stale {
        source.stale_entries().left_stream()
    } else {
        source.entries().right_stream()
    };
    let mut keys = 0;
    let mut conflicts = 0;
    while let Some((group, entry)) = entries.try_next().await.context("the export is incomplete")? {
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
        keys += 1;
        conflicts += usize::from(!entry.conflicts.is_empty());
    }
    to.flush()?;
    if conflicts > 0 {
        output::note(&format!(
            "{conflicts} keys also have conflicting values, which are not exported; `get --json` shows them"
        ));
    }
    Ok(keys)
}

fn write_line(mut to: impl Write, line: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut to, line)?;
    to.write_all(b"\n")
}
