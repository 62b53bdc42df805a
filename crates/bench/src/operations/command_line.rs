//! Through the command line, with a process for each call.

use std::{
    io::{BufReader, Write},
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result, ensure};

use super::{Bench, time, time_after};

impl Bench {
    fn spawn(&self, arguments: &[&str]) -> Result<Child> {
        let mut command = Command::new(&self.program);
        Ok(command
            .arg("--testnet")
            .arg(&self.folder)
            .args(arguments)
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

    pub(super) fn command_line(&self, operation: &str) -> Result<Option<f64>> {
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
            "touch" => time(|| run(&["touch", "one", "--ttl", "1h"], b"")),
            "group listing" => time(|| run(&["export", "--group", "group"], b"")),
            "transaction" => {
                let transaction = self.transaction()?;
                time(|| run(&["commit", "--group", "other"], &transaction))
            }
            "lock and release" => time(|| run(&["lock", "lock", "--", "true"], b"")),
            "export" => time(|| run(&["export", "--prefix", "many"], b"")),
            "import" => self
                .run(&["export", "--prefix", "many"], b"")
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
}
