//! Times every operation through every interface that has it, one call at a time, on a testnet
//! with data folders. Prints a Markdown table of median milliseconds.

use std::{
    io::{BufRead, BufReader, Write},
    path::PathBuf,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use chordial::Node;
use chordial_testnet::{Options, Testnet};
use futures::TryStreamExt;
use tokio::runtime::Handle;

use crate::load::median;

/// The size of a value, and how many keys the operations on many keys take.
const SIZES: [(usize, usize); 3] = [(100, 10_000), (64 << 10, 500), (4 << 20, 8)];
const OPERATIONS: [&str; 11] = [
    "get",
    "put",
    "delete",
    "conditional put",
    "batch put",
    "batch get",
    "listing",
    "watch",
    "routed request",
    "import",
    "export",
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

    /// From the start of a put until the next line that is not blank.
    fn time_watch(&self, lines: impl BufRead) -> Result<Option<f64>> {
        let mut lines = lines.lines().filter(|line| !line.as_ref().is_ok_and(String::is_empty));
        lines.next().context("the watch ended")??;
        time(|| {
            self.reset().and_then(|_| Ok(lines.next().context("the watch ended")?.map(drop)?))
        })
    }

    fn library(&self, operation: &str) -> Result<Option<f64>> {
        let Bench { node, value, keys, .. } = self;
        match operation {
            "get" => time(|| self.wait(node.get("one"))?.map(drop).context("no value")),
            "put" => time(|| self.reset().map(drop)),
            "delete" => time_after(|| self.reset(), |_| self.wait(node.delete("one")).map(drop)),
            "conditional put" => time_after(
                || Ok(self.reset()?.parse()?),
                |old| self.wait(node.put("one", value).if_version(old)).map(drop),
            ),
            "batch put" => time(|| {
                self.wait(async {
                    node.put_many(keys.iter().map(|key| (key, value)))
                        .await
                        .into_iter()
                        .try_for_each(|put| put.map(drop))
                })
            }),
            "batch get" => time(|| {
                self.wait(async {
                    node.get_many(keys).await.into_iter().try_for_each(|get| get.map(drop))
                })
            }),
            "listing" => time(|| self.wait(node.keys("many").try_collect::<Vec<_>>()).map(drop)),
            "watch" => {
                let mut watch = self.wait(node.watch("one"))?;
                self.runtime.block_on(watch.next());
                time(|| {
                    self.reset().and_then(|_| {
                        self.runtime.block_on(watch.next()).map(drop).context("the watch ended")
                    })
                })
            }
            "routed request" => self.time_calls(),
            _ => Ok(None),
        }
    }

    /// Only an application answers calls, so they get a ring of their own.
    fn time_calls(&self) -> Result<Option<f64>> {
        let owner = self.wait(Node::builder().start())?;
        let client = self.wait(Node::builder().client(owner.ticket()).start())?;
        let mut calls = owner.calls();
        self.runtime.spawn(async move {
            while let Some(call) = calls.next().await {
                call.answer("done").expect("a short answer");
            }
        });
        time(|| self.wait(client.call("one", self.value.clone())).map(drop))
    }

    fn spawn(&self, arguments: &[&str]) -> Result<Child> {
        let mut command = Command::new(&self.program);
        Ok(command
            .args(arguments)
            .arg("--testnet")
            .arg(&self.folder)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?)
    }

    fn run(&self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        let mut child = self.spawn(arguments)?;
        child.stdin.take().context("it is piped")?.write_all(input)?;
        let output = child.wait_with_output()?;
        ensure!(output.status.success(), "{arguments:?} failed");
        Ok(output.stdout)
    }

    fn command_line(&self, operation: &str) -> Result<Option<f64>> {
        let run = |arguments: &[&str], input: &[u8]| self.run(arguments, input).map(drop);
        match operation {
            "get" => time(|| run(&["get", "one"], b"")),
            "put" => time(|| run(&["put", "one"], &self.value)),
            "delete" => time_after(|| self.reset(), |_| run(&["delete", "one"], b"")),
            "conditional put" => time_after(
                || self.reset(),
                |old| run(&["put", "one", "--if-version", &old], &self.value),
            ),
            "listing" => time(|| run(&["keys", "many"], b"")),
            "export" => time(|| run(&["export"], b"")),
            "import" => self
                .run(&["export"], b"")
                .and_then(|backup| time(|| run(&["import", "-"], &backup))),
            "watch" => {
                let mut child = self.spawn(&["watch", "one", "--json"])?;
                let timed =
                    self.time_watch(BufReader::new(child.stdout.take().context("it is piped")?));
                child.kill().and_then(|()| child.wait())?;
                timed
            }
            _ => Ok(None),
        }
    }

    fn send(
        &self,
        method: &str,
        path: &str,
        if_match: Option<String>,
        body: &[u8],
    ) -> Result<impl std::io::Read + use<>> {
        let request =
            ureq::http::Request::builder().method(method).uri(format!("{}/v1/{path}", self.url));
        let request = if_match
            .into_iter()
            .fold(request, |request, version| request.header("if-match", version));
        Ok(self
            .agent
            .run(request.header("authorization", &self.authorization).body(body)?)?
            .into_body()
            .into_reader())
    }

    fn http(&self, operation: &str) -> Result<Option<f64>> {
        let send = |method, path, if_match, body| {
            Ok(std::io::copy(&mut self.send(method, path, if_match, body)?, &mut std::io::sink())
                .map(drop)?)
        };
        match operation {
            "get" => time(|| send("GET", "keys/one", None, &[])),
            "put" => time(|| send("PUT", "keys/one", None, &self.value)),
            "delete" => time_after(|| self.reset(), |_| send("DELETE", "keys/one", None, &[])),
            "conditional put" => {
                time_after(|| self.reset(), |old| send("PUT", "keys/one", Some(old), &self.value))
            }
            "listing" => time(|| send("GET", "keys?prefix=many", None, &[])),
            "watch" => self.time_watch(BufReader::new(self.send("GET", "watch/one", None, &[])?)),
            _ => Ok(None),
        }
    }

    /// For each operation, its time through each interface.
    fn measure(&self) -> Result<Vec<[Option<f64>; 3]>> {
        let through = |operation, interface: fn(&Bench, &str) -> _| {
            self.reset().and_then(|_| interface(self, operation))
        };
        let all = |operation| {
            Ok([
                through(operation, Bench::library)?,
                through(operation, Bench::command_line)?,
                through(operation, Bench::http)?,
            ])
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
    println!("| Operation | Through | 100 B | 64 KiB | 4 MiB |\n|---|---|--:|--:|--:|");
    for (row, operation) in OPERATIONS.into_iter().enumerate() {
        for (column, interface) in ["library", "command line", "HTTP"].into_iter().enumerate() {
            let times = by_size.iter().map(|times| {
                times[row][column].map(|ms| format!("{ms:.*}", if ms < 10.0 { 2 } else { 0 }))
            });
            if let Some(times) = times.collect::<Option<Vec<_>>>() {
                println!("| {operation} | {interface} | {} |", times.join(" | "));
            }
        }
    }
    Ok(())
}
