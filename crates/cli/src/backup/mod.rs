//! Import and export, as JSON Lines.

mod lines;

use std::{
    collections::HashMap,
    fs::File,
    io::{self, BufReader, BufWriter, Read, Seek, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use chordial::{Node, Text, json::insert_bytes};
use clap::Subcommand;
use futures::TryStreamExt;
use serde_json::{Map, json};

use self::lines::Item;
use crate::{
    args::Global,
    connect,
    output::{self, Out},
};

const BATCH_KEYS: usize = 8192;
const BATCH_BYTES: usize = 16 << 20;

#[derive(Subcommand)]
pub enum Command {
    /// Store the keys in a JSON Lines file: {"key": "k", "value": "v"}
    ///
    /// Bytes go in key_base64 and value_base64, and a ttl is like "30s". The whole file is checked
    /// before anything is stored. Of two lines with one key, the later wins.
    Import {
        /// The file, or - for standard input
        file: PathBuf,
    },
    /// Print every key and value as JSON Lines, which `import` reads
    Export,
}

impl Command {
    pub async fn run(self, global: &Global, out: Out) -> Result<()> {
        match self {
            Command::Import { file } => import(&file, global, out).await,
            Command::Export => export(&global.connect().await?).await,
        }
    }
}

fn items(mut file: &File) -> Result<impl Iterator<Item = Result<Item>>> {
    file.rewind()?;
    Ok(lines::items(BufReader::with_capacity(1 << 16, connect::decoded(file))))
}

/// A pipe can be read only once, so it is copied to a file first.
fn open(path: &Path) -> io::Result<File> {
    let mut source: Box<dyn Read> = match path.to_str() {
        Some("-") => Box::new(io::stdin()),
        _ if path.is_file() => return File::open(path),
        _ => Box::new(File::open(path)?),
    };
    let mut copy = tempfile::tempfile()?;
    io::copy(&mut source, &mut copy)?;
    Ok(copy)
}

async fn import(path: &Path, global: &Global, out: Out) -> Result<()> {
    let file = open(path).with_context(|| format!("cannot read {}", path.display()))?;
    let count = items(&file)?.try_fold(0, |count, item| item.map(|_| count + 1));
    let count = count.with_context(|| format!("nothing was imported from {}", path.display()))?;

    let node = global.connect().await?;
    let progress = output::progress_bar(count, "importing");
    let mut items = items(&file)?.peekable();
    while items.peek().is_some() {
        let mut batch = HashMap::new();
        let mut lines = 0;
        let mut bytes = 0;
        while lines < BATCH_KEYS
            && bytes < BATCH_BYTES
            && let Some(Item { key, value, ttl }) = items.next().transpose()?
        {
            lines += 1;
            bytes += value.len();
            batch.insert(key, (value, ttl));
        }
        let results = node
            .write_many(batch.iter().map(|(key, (value, ttl))| node.put(key, value).ttl(*ttl)))
            .await;
        for (result, key) in results.into_iter().zip(batch.keys()) {
            result.with_context(|| {
                let done = progress.position();
                format!(
                    "the import stopped part-way, after {done} lines, and can safely be run \
                     again; key {}",
                    Text(key)
                )
            })?;
        }
        progress.inc(lines as u64);
    }
    drop(progress);
    out.print(&json!({ "imported": count }), || format!("imported {count} keys"))
}

async fn export(node: &Node) -> Result<()> {
    let mut entries = node.entries("");
    let mut stdout = BufWriter::with_capacity(1 << 16, io::stdout());
    let mut conflicts = 0;
    while let Some(entry) = entries.try_next().await.context("the export is incomplete")? {
        let mut line = Map::new();
        insert_bytes(&mut line, "key", &entry.key);
        insert_bytes(&mut line, "value", &entry.value);
        line.extend(entry.ttl.map(|ttl| {
            ("ttl".into(), format!("{}ms", ttl.as_micros().div_ceil(1000).max(1)).into())
        }));
        serde_json::to_writer(&mut stdout, &line).map_err(io::Error::from)?;
        stdout.write_all(b"\n")?;
        conflicts += usize::from(!entry.conflicts.is_empty());
    }
    if conflicts > 0 {
        output::note(&format!(
            "{conflicts} keys also have conflicting values, which are not exported; `get --json` shows them"
        ));
    }
    Ok(stdout.flush()?)
}
