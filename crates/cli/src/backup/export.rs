//! Writes every key and value.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    path::Path,
};

use anyhow::{Context, Result, bail};
use chordial::{Node, json::insert_bytes};
use futures::TryStreamExt;
use serde::Serialize;
use serde_json::{Map, json};

use super::lines::Mark;
use crate::{
    exit::Failed,
    output::{self, Out},
    signals::Signals,
};

const BUFFER: usize = 1 << 16;

pub async fn run(node: &Node, path: Option<&Path>, out: &Out) -> Result<()> {
    let Some(path) = path else { return write_entries(node, output::Stream).await.map(drop) };
    if path == "-" {
        return write_backup(node, output::Stream).await.map(drop);
    }
    let cannot_write = |error: anyhow::Error| match error.downcast::<io::Error>() {
        Ok(cause) => Failed(format!("cannot write {}: {cause}", path.display())).into(),
        Err(other) => other,
    };
    if path.exists() && !path.is_file() {
        // A pipe or a device must not be replaced, and may well be our standard output.
        let backup = async { write_backup(node, File::create(path)?).await };
        return backup.await.map(drop).map_err(cannot_write);
    }
    let mut signals = Signals::catch()?;
    let keys = tokio::select! {
        keys = replace_file(node, path) => keys.map_err(cannot_write)?,
        () = signals.stop() => bail!(Failed(format!("interrupted; {} is unchanged", path.display()))),
    };
    out.print(&json!({ "exported": keys }), || format!("exported {keys} keys"))
}

/// Whatever happens, `path` has either what it had before or the whole backup.
async fn replace_file(node: &Node, path: &Path) -> Result<u64> {
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let folder = path.parent().expect("the root is no file");
    let draft = tempfile::Builder::new().prefix(".chordial-export-").tempfile_in(folder)?;
    let keys = write_backup(node, draft.as_file()).await?;
    draft.as_file().sync_all()?;
    draft.persist(&path).map_err(io::Error::from)?;
    File::open(folder)?.sync_all()?;
    Ok(keys)
}

/// The entries, between two marks that let `import` tell whether it has them all.
async fn write_backup(node: &Node, mut to: impl Write) -> Result<u64> {
    write_line(&mut to, &Mark::Begin {})?;
    let keys = write_entries(node, &mut to).await?;
    write_line(&mut to, &Mark::End { keys })?;
    to.flush()?;
    Ok(keys)
}

async fn write_entries(node: &Node, to: impl Write) -> Result<u64> {
    let mut to = BufWriter::with_capacity(BUFFER, to);
    let mut entries = node.entries("");
    let mut keys = 0;
    let mut conflicts = 0;
    while let Some(entry) = entries.try_next().await.context("the export is incomplete")? {
        let mut line = Map::new();
        insert_bytes(&mut line, "key", &entry.key);
        insert_bytes(&mut line, "value", &entry.value);
        line.extend(entry.ttl.map(|ttl| {
            ("ttl".into(), format!("{}ms", ttl.as_micros().div_ceil(1000).max(1)).into())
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
