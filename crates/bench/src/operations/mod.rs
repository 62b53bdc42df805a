//! Times every operation through every interface that has it, one call at a time, on a testnet
//! with data folders. Prints a Markdown table of median milliseconds.

mod command_line;
mod http;
mod library;
mod python;

use std::{
    io::BufRead,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use chordial::Node;
use chordial_testnet::{Options, Testnet};
use serde_json::json;
use tokio::runtime::Handle;

use crate::load::median;

/// The size of a value, and how many keys the operations on many keys take.
const SIZES: [(usize, usize); 3] = [(100, 10_000), (64 << 10, 500), (4 << 20, 8)];
const OPERATIONS: [&str; 15] = [
    "get",
    "put",
    "delete",
    "conditional put",
    "touch",
    "batch put",
    "batch get",
    "listing",
    "group listing",
    "transaction",
    "lock and release",
    "watch",
    "routed request",
    "import",
    "export",
];
type Interface = fn(&Bench, &str) -> Result<Option<f64>>;
const INTERFACES: [(&str, Interface); 4] = [
    ("Library", Bench::library),
    ("Python", Bench::python),
    ("HTTP", Bench::http),
    ("Command line", Bench::command_line),
];
const TIME_EACH: Duration = Duration::from_millis(400);

struct Bench {
    runtime: Handle,
    node: Node,
    program: PathBuf,
    folder: PathBuf,
    agent: ureq::Agent,
    url: String,
    authorization: String,
    value: Vec<u8>,
    keys: Vec<String>,
}

/// The median time of `timed`, with `prepare` run before each call and off the clock.
fn time_after<T>(
    mut prepare: impl FnMut() -> Result<T>,
    mut timed: impl FnMut(T) -> Result<()>,
) -> Result<Option<f64>> {
    let start = Instant::now();
    let mut times = Vec::new();
    while times.len() < 3 || start.elapsed() < TIME_EACH {
        let prepared = prepare()?;
        let begun = Instant::now();
        timed(prepared)?;
        times.push(1000.0 * begun.elapsed().as_secs_f64());
    }
    Ok(Some(median(times)))
}

fn time(mut timed: impl FnMut() -> Result<()>) -> Result<Option<f64>> {
    time_after(|| Ok(()), |()| timed())
}

impl Bench {
    fn wait<T>(&self, call: impl IntoFuture<Output = chordial::Result<T>>) -> Result<T> {
        Ok(self.runtime.block_on(call.into_future())?)
    }

    /// Sets the key that single operations use, and returns its version.
    fn reset(&self) -> Result<String> {
        Ok(self.wait(self.node.put("one", &self.value))?.version.to_string())
    }

    /// A put and a delete, as JSON.
    fn transaction(&self) -> Result<Vec<u8>> {
        let put = json!({ "key": "a", "value": str::from_utf8(&self.value)? });
        Ok(serde_json::to_vec(&json!({ "put": [put], "delete": [{ "key": "b" }] }))?)
    }

    /// From the start of a put until the next line that is not blank.
    fn time_watch(&self, lines: impl BufRead) -> Result<Option<f64>> {
        let mut lines = lines.lines().filter(|line| !line.as_ref().is_ok_and(String::is_empty));
        lines.next().context("the watch ended")??;
        time(|| {
            self.reset().and_then(|_| Ok(lines.next().context("the watch ended")?.map(drop)?))
        })
    }

    /// For each operation, its time through each interface.
    fn measure(&self) -> Result<Vec<Vec<Option<f64>>>> {
        let group = self.node.group("group");
        self.wait(futures::future::try_join_all(
            self.keys.iter().map(|key| group.put(key, &self.value).into_future()),
        ))?;
        let all = |operation| {
            let through = |(name, interface): (&str, Interface)| {
                self.reset()?;
                interface(self, operation).with_context(|| format!("{operation}: {name}"))
            };
            INTERFACES.into_iter().map(through).collect()
        };
        OPERATIONS.into_iter().map(all).collect()
    }
}

pub async fn run(program: PathBuf) -> Result<()> {
    let mut by_size = Vec::new();
    for (size, count) in SIZES {
        let testnet = Testnet::temporary(&program, &Options::default()).await?;
        let status = testnet.status().await?;
        let bench = Bench {
            runtime: Handle::current(),
            node: testnet.client().await?,
            program: program.clone(),
            folder: testnet.folder().to_owned(),
            agent: ureq::Agent::config_builder().proxy(None).build().into(),
            url: status.peers[0].http.clone().context("p0 runs")?,
            authorization: format!("Bearer {}", status.token),
            value: (0..size).map(|_| rand::random_range(b'a'..=b'z')).collect(),
            keys: (0..count).map(|number| format!("many {number}")).collect(),
        };
        by_size.push(tokio::task::spawn_blocking(move || bench.measure()).await??);
        let logs: String = testnet
            .logs(&[""; 0])?
            .into_iter()
            .map(|(_, log)| std::fs::read_to_string(log))
            .collect::<Result<_, _>>()?;
        ensure!(
            !logs.contains("does not answer"),
            "a peer was suspected with values of {size} bytes"
        );
    }
    println!("| | {} |\n|---|---|---|---|---|", INTERFACES.map(|(name, _)| name).join(" | "));
    for (row, operation) in OPERATIONS.into_iter().enumerate() {
        let cell = |column: usize| {
            let times = by_size.iter().filter_map(|times| times[row][column]);
            let times = times
                .map(|ms| format!("{ms:.*}", if ms < 1.0 { 2 } else { usize::from(ms < 10.0) }));
            times.collect::<Vec<_>>().join(", ")
        };
        println!("| {operation} | {} |", [0, 1, 2, 3].map(cell).join(" | "));
    }
    Ok(())
}
