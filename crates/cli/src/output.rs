//! Results go to standard output; notes and progress to standard error.
//!
//! A result that cannot be printed stops no command: a check still gives its verdict, and what was
//! to be done after printing is done. The failure is kept for the exit code.

use std::{
    fmt::Display,
    io::{self, Write},
    sync::{Arc, Mutex, MutexGuard, OnceLock},
    time::Duration,
};

use anyhow::Result;
use chordial::{Node, Notation, Text};
use comfy_table::{CellAlignment, Table, presets};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use itertools::Itertools;
use serde::Serialize;
use serde_json::Value;

/// How standard output first failed.
static FAILURE: OnceLock<io::ErrorKind> = OnceLock::new();

pub fn failure() -> Option<io::ErrorKind> {
    FAILURE.get().copied()
}

/// Standard output for a command that does nothing but print, and so should stop when that fails.
pub struct Stream;

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        io::stdout().write_all(bytes).inspect_err(keep_failure).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush().inspect_err(keep_failure)
    }
}

fn keep_failure(error: &io::Error) {
    // A reader that has seen enough is no news.
    if FAILURE.set(error.kind()).is_ok() && error.kind() != io::ErrorKind::BrokenPipe {
        note(&format!("error: cannot write to standard output: {error}"));
    }
}

/// Where results go, and in what form.
#[derive(Clone, Default)]
pub struct Out {
    pub json: bool,
    /// That of the ring that the results are about.
    pub notation: Notation,
    /// If set, they go here in both forms, and nothing is printed.
    capture: Option<Arc<Mutex<Captured>>>,
}

/// All that one command has put out.
#[derive(Clone, Default)]
pub struct Captured {
    pub lines: Vec<String>,
    pub notes: Vec<String>,
    /// With its ids in hex. A table is an array.
    pub result: Value,
}

impl Out {
    pub fn printing(json: bool) -> Out {
        Out { json, ..Out::default() }
    }

    pub fn capturing() -> Out {
        Out { capture: Some(Arc::default()), ..Out::default() }
    }

    pub fn in_notation(&self, notation: Notation) -> Out {
        Out { notation, ..self.clone() }
    }

    fn captured(&self) -> Option<MutexGuard<'_, Captured>> {
        self.capture.as_ref().map(|capture| capture.lock().expect("no holder panics"))
    }

    pub fn is_capturing(&self) -> bool {
        self.capture.is_some()
    }

    pub fn take_captured(&self) -> Captured {
        self.captured().map(|mut captured| std::mem::take(&mut *captured)).unwrap_or_default()
    }

    /// Prints one result, as JSON or as `text`.
    pub fn print<T: Display>(&self, json: &impl Serialize, text: impl FnOnce() -> T) -> Result<()> {
        match self.captured() {
            Some(mut captured) => {
                captured.result = serde_json::to_value(json)?;
                captured.lines.push(text().to_string());
            }
            None if self.json => {
                let mut value = serde_json::to_value(json)?;
                number_ids(&mut value, self.notation, false);
                line(value);
            }
            None => line(text()),
        }
        Ok(())
    }

    /// Prints `items` as a line of JSON each, or as a table.
    pub fn table<T: Serialize, const N: usize>(
        &self,
        items: &[T],
        header: [&str; N],
        row: impl Fn(&T) -> [String; N],
    ) -> Result<()> {
        if self.json {
            return items.iter().try_for_each(|item| self.print(item, || ""));
        }
        self.print(&items, || table(&header, items.iter().map(|item| row(item).into())))
    }

    pub fn note(&self, text: &str) {
        match self.captured() {
            Some(mut captured) => captured.notes.push(harmless(text.as_bytes())),
            None => note(text),
        }
    }
}

/// Replaces the hex ids in `value` with their numbers, if the ring has any.
fn number_ids(value: &mut Value, notation: Notation, is_an_id: bool) {
    const IDS: [&str; 9] =
        ["key_id", "position", "positions", "target", "from", "range", "ranges", "stale", "lost"];
    match value {
        Value::String(hex) if is_an_id && hex.len() == 32 => {
            let id = Notation::default().parse(hex).ok();
            if let Some(number) = id.and_then(|id| notation.number(id)) {
                *value = number.into();
            }
        }
        Value::Array(items) => {
            for item in items {
                number_ids(item, notation, is_an_id);
            }
        }
        Value::Object(fields) => {
            for (name, field) in fields {
                number_ids(field, notation, IDS.contains(&name.as_str()));
            }
        }
        _ => {}
    }
}

/// Columns that start with a digit or a dash throughout are set to the right.
pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let rows: Vec<_> = rows.into_iter().collect();
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(&rows);
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        if rows.iter().all(|row| row[index].starts_with(|c: char| c.is_ascii_digit() || c == '-')) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

pub fn line(text: impl Display) {
    bytes(format!("{text}\n").as_bytes());
}

pub fn bytes(bytes: &[u8]) {
    if failure().is_none() {
        let _kept = Stream.write_all(bytes).and_then(|()| Stream.flush());
    }
}

/// `text` with nothing in it that could act on a terminal, but for line breaks and tabs.
pub fn harmless(text: &[u8]) -> String {
    let pieces = text.utf8_chunks().flat_map(|chunk| {
        let shown = |c: char| {
            if c.is_control() && !matches!(c, '\n' | '\t') {
                c.escape_debug().to_string()
            } else {
                c.into()
            }
        };
        chunk.valid().chars().map(shown).chain([Text(chunk.invalid()).to_string()])
    });
    pieces.collect()
}

pub fn note(text: &str) {
    let _ = writeln!(io::stderr(), "{}", harmless(text.as_bytes()));
}

pub fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().iec().to_string()
}

/// As in "1 key" and "2 keys".
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().join(", ")
}

/// Shown only on a terminal, and gone once it is dropped.
pub fn progress_bar(length: u64, what: impl Into<String>) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {pos}/{len}, {eta} left")
        .expect("a valid template");
    ProgressBar::new(length)
        .with_style(style)
        .with_message(what.into())
        .with_finish(ProgressFinish::AndClear)
}

/// Runs `work`, and shows the ring's transfers meanwhile.
pub async fn with_transfers<T>(node: &Node, work: impl Future<Output = T>) -> T {
    let show = async {
        let mut was_blocked = false;
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let Ok(ring) = node.ring().await else { continue };
            if let Some(text) = transfers(&ring) {
                note(&text);
            }
            if !was_blocked && ring.is_blocked() {
                note(&format!("ranges are blocked, so this may wait for {}", list(ring.missing())));
            }
            was_blocked = ring.is_blocked();
        }
    };
    tokio::select! {
        result = work => result,
        never = show => never,
    }
}

/// What is being copied and how long that will take, if anything is.
pub fn transfers(ring: &chordial::ring::Ring) -> Option<String> {
    let peers = ring.peers();
    let all = || peers.iter().flat_map(|peer| &peer.transfers);
    all().next()?;
    let (sent, total) =
        all().fold((0, 0), |sum, transfer| (sum.0 + transfer.sent, sum.1 + transfer.total));
    let seconds = peers.iter().filter_map(|peer| {
        let left: u64 = peer.transfers.iter().map(|transfer| transfer.total - transfer.sent).sum();
        Some(left.div_ceil(peer.transfer_rate?.max(1)))
    });
    let left = seconds.max().map(|seconds| {
        format!(", about {} left", humantime::format_duration(Duration::from_secs(seconds)))
    });
    let to = list(all().map(|transfer| transfer.to.to_string()).sorted().dedup());
    Some(format!(
        "copying {} ranges to {to}: {} of {}{}",
        all().count(),
        size(sent),
        size(total),
        left.unwrap_or_default()
    ))
}
