//! Checks a file, and then stores its keys.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek},
    path::Path,
};

use anyhow::{Context, Result};
use chordial::{Error, Node, Text};
use futures::future::{join, join_all};
use itertools::Itertools;
use serde_json::json;

use super::lines::{self, Item, Items};
use crate::{
    exit::Partly,
    files,
    global::Global,
    output::{self, Out},
};

const BATCH_KEYS: usize = 8192;
const BATCH_BYTES: usize = 16 << 20;
const TRANSACTION_KEYS: usize = 256;
const TRANSACTION_BYTES: usize = 256 << 10;

/// Items, each with the number of lines that it stands for.
type Lines = Vec<(Item, u64)>;

/// What became of the lines so far. A line that a later one overrides shares that one's fate.
#[derive(Default)]
struct Tally {
    stored: u64,
    unknown: u64,
}

pub async fn run(path: &Path, global: &Global, out: &Out) -> Result<()> {
    let file = open(path).with_context(|| format!("cannot read {}", path.display()))?;
    let nothing = || format!("nothing was imported from {}", path.display());
    let mut checked = items(&file)?;
    let count = checked.try_fold(0, |count, item| item.map(|_| count + 1));
    let count = count.with_context(nothing)?;
    if count == 0 {
        output::note(&format!("{} holds no keys; is that what you expected?", path.display()));
    }
    if checked.has_gaps {
        output::note(&format!(
            "{} was exported without the ranges whose every copy was missing; an earlier backup may have their keys",
            path.display()
        ));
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

fn items(mut file: &File) -> Result<Items<impl BufRead>> {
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
        let (plain, transactions) = sort_out(next_batch(&mut items)?);
        let puts = plain.iter().map(|(item, _)| node.put(&item.key, &item.value).ttl(item.ttl));
        let commits = transactions.iter().map(async |(name, lines)| {
            let group = node.group(name);
            let puts =
                lines.iter().map(|(item, _)| group.put(&item.key, &item.value).ttl(item.ttl));
            group.commit(puts).await
        });
        let (written, committed) = join(node.write_many(puts), join_all(commits)).await;
        let parts = plain.chunks(1).chain(transactions.iter().map(|(_, lines)| &lines[..]));
        let mut failure = None;
        for (result, part) in written.into_iter().chain(committed).zip(parts) {
            let lines: u64 = part.iter().map(|(_, lines)| lines).sum();
            match &result {
                Ok(_) => tally.stored += lines,
                Err(Error::OutcomeUnknown) => tally.unknown += lines,
                Err(_) => {}
            }
            failure = failure.or(result.err().map(|error| (error, &part[0].0.key)));
        }
        if let Some((error, key)) = failure {
            return Err(error).context(format!("key {}", Text(key)));
        }
        progress.set_position(tally.stored);
    }
    Ok(())
}

/// The items in no group, and the others as transactions. One peer takes all of a group's writes, and those one by one would be slow.
fn sort_out(batch: Lines) -> (Lines, Vec<(Vec<u8>, Lines)>) {
    let mut groups = batch.into_iter().into_group_map_by(|(item, _)| item.group.clone());
    let plain = groups.remove(&None).unwrap_or_default();
    let mut transactions = Vec::new();
    for (name, lines) in groups {
        let mut lines = lines.into_iter().peekable();
        while lines.peek().is_some() {
            let (mut part, mut bytes) = (Vec::new(), 0);
            while part.len() < TRANSACTION_KEYS
                && let Some(line) = lines.next_if(|(item, _)| {
                    bytes += item.key.len() + item.value.len();
                    part.is_empty() || bytes <= TRANSACTION_BYTES
                })
            {
                part.push(line);
            }
            transactions.push((name.clone().unwrap_or_default(), part));
        }
    }
    (plain, transactions)
}

/// The last item for each key.
fn next_batch(items: &mut impl Iterator<Item = Result<Item>>) -> Result<Lines> {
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
