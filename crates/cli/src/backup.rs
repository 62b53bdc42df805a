//! Import and export, as JSON Lines.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use chordial::{MAX_KEY, MAX_VALUE, Node, Text, json::insert_bytes};
use clap::Subcommand;
use futures::TryStreamExt;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::{
    args::Global,
    connect,
    output::{self, Out},
};

/// The longest value, with every byte escaped, and room for the rest.
const MAX_LINE: u64 = 7 * MAX_VALUE as u64;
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

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"an object such as {"key": "k", "value": "v"}"#)]
struct Line {
    key: Option<String>,
    key_base64: Option<String>,
    value: Option<String>,
    value_base64: Option<String>,
    ttl: Option<Value>,
}

struct Item {
    key: Vec<u8>,
    value: Vec<u8>,
    ttl: Option<Duration>,
}

fn parse(line: &[u8]) -> Result<Item> {
    ensure!(
        line.starts_with(b"{"),
        r#"expected one object a line, such as {{"key": "k", "value": "v"}}"#
    );
    ensure!(!line.contains(&b'\r'), "lines must end in LF or CRLF, and this one has a bare CR");
    let line: Line = serde_json::from_slice(line)
        .map_err(|error| anyhow!(error.to_string().replace(" at line 1 ", " at ")))?;
    let ttl = line.ttl.map(|ttl| match &ttl {
        Value::String(text) => Ok(humantime::parse_duration(text.trim())?),
        _ => Ok::<_, anyhow::Error>(Duration::try_from_secs_f64(
            ttl.as_f64().context(r#"expected seconds, or a duration such as "30s""#)?,
        )?),
    });
    let ttl = ttl.transpose().context("ttl")?;
    ensure!(
        ttl != Some(Duration::ZERO),
        "a ttl must be above zero; leave it out for a key that never expires"
    );
    Ok(Item {
        key: field("key", line.key, line.key_base64, MAX_KEY)?,
        value: field("value", line.value, line.value_base64, MAX_VALUE)?,
        ttl,
    })
}

fn field(
    name: &str,
    text: Option<String>,
    base64: Option<String>,
    limit: usize,
) -> Result<Vec<u8>> {
    let bytes = match (text, base64) {
        (Some(text), None) => text.into_bytes(),
        (None, Some(base64)) => data_encoding::BASE64_MIME_PERMISSIVE
            .decode(base64.as_bytes())
            .with_context(|| format!("{name}_base64"))?,
        _ => bail!("give exactly one of \"{name}\" and \"{name}_base64\""),
    };
    ensure!(bytes.len() <= limit, "the {name} has {} bytes; the limit is {limit}", bytes.len());
    Ok(bytes)
}

fn items(mut file: &File) -> Result<impl Iterator<Item = Result<Item>>> {
    file.rewind()?;
    let (mut reader, mut line, mut number) =
        (BufReader::with_capacity(1 << 16, connect::decoded(file)), Vec::new(), 0);
    Ok(std::iter::from_fn(move || {
        loop {
            (number, _) = (number + 1, line.clear());
            let item = match reader.by_ref().take(MAX_LINE).read_until(b'\n', &mut line) {
                Ok(0) => return None,
                Ok(length) if length as u64 == MAX_LINE => {
                    Err(anyhow!("it is longer than any key and value could be"))
                }
                Ok(_) if line.trim_ascii().is_empty() => continue,
                Ok(_) => parse(line.trim_ascii()),
                Err(error) => Err(error.into()),
            };
            return Some(item.with_context(|| format!("line {number}")));
        }
    }))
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

    let (node, progress) = (global.connect().await?, output::progress_bar(count, "importing"));
    let mut items = items(&file)?.peekable();
    while items.peek().is_some() {
        let (mut batch, mut lines, mut bytes) = (HashMap::new(), 0, 0);
        while lines < BATCH_KEYS
            && bytes < BATCH_BYTES
            && let Some(Item { key, value, ttl }) = items.next().transpose()?
        {
            (lines, bytes) = (lines + 1, bytes + value.len());
            batch.insert(key, (value, ttl));
        }
        let results = node
            .write_many(batch.iter().map(|(key, (value, ttl))| node.put(key, value).ttl(*ttl)))
            .await;
        for (result, key) in results.into_iter().zip(batch.keys()) {
            result.with_context(|| {
                format!("the import stopped part-way, after {} lines, and can safely be run again; key {}", progress.position(), Text(key))
            })?;
        }
        progress.inc(lines as u64);
    }
    drop(progress);
    out.print(&json!({ "imported": count }), || format!("imported {count} keys"))
}

async fn export(node: &Node) -> Result<()> {
    let (mut entries, mut stdout, mut conflicts) =
        (node.entries(""), BufWriter::with_capacity(1 << 16, io::stdout()), 0);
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
