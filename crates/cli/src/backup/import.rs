//! Checks a file, and then stores its keys.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, BufReader, Read, Seek},
    path::Path,
};

use anyhow::{Context, Result};
use chordial::{Error, Node, Text};
use serde_json::json;

use super::lines::{self, Item};
use crate::{
    exit::Partly,
    files,
    global::Global,
    output::{self, Out},
};

const BATCH_KEYS: usize = 8192;
const BATCH_BYTES: usize = 16 << 20;

/// What became of the lines so far. A line that a later one overrides shares that one's fate.
#[derive(Default)]
struct Tally {
    stored: u64,
    unknown: u64,
}

pub async fn run(path: &Path, global: &Global, out: &Out) -> Result<()> {
    let file = open(path).with_context(|| format!("cannot read {}", path.display()))?;
    let nothing = || format!("nothing was imported from {}", path.display());
    let count = items(&file)?.try_fold(0, |count, item| item.map(|_| count + 1));
    let count = count.with_context(nothing)?;
    if count == 0 {
        output::note(&format!("{} holds no keys; is that what you expected?", path.display()));
    }

    let node = global.connect().await?;
    let mut tally = Tally::default();
    let ended = store(&node, items(&file)?, count, &mut tally).await;
    let Tally { stored, unknown } = tally;
    if stored + unknown == 0 {
        ended.with_context(nothing)?;
    } else {
        ended.with_context(|| {
            let perhaps =
                if unknown > 0 { format!(" and perhaps {unknown} more") } else { "".into() };
            Partly(format!(
                "the import stopped part-way, with {stored} of {count} lines stored{perhaps}. They \
                 need not be the first ones, so run it again with the whole file, which is safe"
            ))
        })?;
    }
    out.print(&json!({ "imported": stored }), || format!("imported {stored} keys"))
}

fn items(mut file: &File) -> Result<impl Iterator<Item = Result<Item>>> {
    file.rewind()?;
    Ok(lines::items(BufReader::with_capacity(1 << 16, files::decoded(file))))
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

/// Stops after the first batch in which a put fails.
async fn store(
    node: &Node,
    items: impl Iterator<Item = Result<Item>>,
    count: u64,
    tally: &mut Tally,
) -> Result<()> {
    let progress = output::progress_bar(count, "importing");
    let mut items = items.peekable();
    while items.peek().is_some() {
        let batch = next_batch(&mut items)?;
        let groups: Vec<_> = batch
            .iter()
            .map(|(item, _)| item.group.as_ref().map(|name| node.group(name)))
            .collect();
        let puts = batch.iter().zip(&groups).map(|((Item { key, value, ttl, .. }, _), group)| {
            group
                .as_ref()
                .map_or_else(|| node.put(key, value), |group| group.put(key, value))
                .ttl(*ttl)
        });
        let mut failure = None;
        for (result, (item, lines)) in node.write_many(puts).await.into_iter().zip(&batch) {
            match &result {
                Ok(_) => tally.stored += lines,
                Err(Error::OutcomeUnknown) => tally.unknown += lines,
                Err(_) => {}
            }
            failure = failure.or(result.err().map(|error| (error, &item.key)));
        }
        if let Some((error, key)) = failure {
            return Err(error).context(format!("key {}", Text(key)));
        }
        progress.set_position(tally.stored);
    }
    Ok(())
}

/// The last item for each key, with the number of lines that it stands for.
fn next_batch(items: &mut impl Iterator<Item = Result<Item>>) -> Result<Vec<(Item, u64)>> {
    let mut batch: HashMap<_, (Item, u64)> = HashMap::new();
    let mut bytes = 0;
    while batch.len() < BATCH_KEYS
        && bytes < BATCH_BYTES
        && let Some(item) = items.next().transpose()?
    {
        bytes += item.value.len();
        let name = (item.group.clone(), item.key.clone());
        let earlier = batch.get(&name).map_or(0, |(_, lines)| *lines);
        batch.insert(name, (item, earlier + 1));
    }
    Ok(batch.into_values().collect())
}
