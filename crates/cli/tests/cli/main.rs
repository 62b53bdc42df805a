//! The `chordial` binary, and rings of its real processes.
//!
//! The ignored tests need more than a Rust toolchain, or take long. Each says what.

mod backup;
mod charter;
mod commands;
#[cfg(target_os = "linux")]
mod disks;
mod endurance;
mod fleet;
mod founding;
mod groups;
mod hosts;
mod lab;
mod links;
mod load;
mod logs;
mod machine;
mod namespace;
mod nat;
mod node;
mod otlp;
mod processes;
mod recovery;
mod scripts;
#[cfg(target_os = "linux")]
mod stopping;
#[cfg(target_os = "linux")]
mod streams;

use std::{
    ffi::OsStr,
    io::Write,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use chordial_testnet::{Options, Testnet};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

const PROGRAM: &str = env!("CARGO_BIN_EXE_chordial");
const PATIENCE: Duration = Duration::from_secs(120);

async fn testnet(peers: usize) -> Testnet {
    Testnet::temporary(PROGRAM, &Options { peers, ..Options::default() }).await.unwrap()
}

fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "still waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

fn sh(script: &str) {
    assert!(Command::new("sh").args(["-ec", script]).status().unwrap().success(), "{script}");
}

/// So that it changes nothing on this machine, an ignored `test` runs itself again in a namespace.
fn is_in_own_namespace(kind: &str, test: &str) -> bool {
    const INSIDE: &str = "CHORDIAL_TEST_OWN_NAMESPACE";
    let inside = std::env::var_os(INSIDE).is_some();
    if !inside {
        let mut again = Command::new("unshare");
        again.arg(kind).arg(std::env::current_exe().unwrap()).args([
            "--ignored",
            "--nocapture",
            test,
        ]);
        assert!(again.env(INSIDE, "1").status().unwrap().success());
    }
    inside
}

/// A process that ends with this value.
struct Running(Child);

impl Running {
    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

/// A user with an empty home folder. Their default testnet ends with them.
struct User {
    home: TempDir,
}

#[derive(Debug)]
struct Ran {
    code: i32,
    out: Vec<u8>,
    err: String,
}

impl User {
    fn new() -> User {
        User { home: TempDir::new().unwrap() }
    }

    fn with_testnet(flags: &str) -> User {
        let user = User::new();
        user.ok(&format!("testnet up {flags}"));
        user
    }

    fn command(&self, words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
        let mut command = Command::new(PROGRAM);
        command.args(words).env_clear().env("HOME", self.home.path()).current_dir(self.home.path());
        command
    }

    /// Like [`User::command`], started by another program such as `env`.
    fn command_through(&self, starter: &[&str], line: &str) -> Command {
        let mut command = Command::new(starter[0]);
        command.args(&starter[1..]).arg(PROGRAM).args(line.split_whitespace());
        command.env_clear().env("HOME", self.home.path()).current_dir(self.home.path());
        command
    }

    fn spawn(&self, line: &str) -> Running {
        Running(
            self.command(line.split_whitespace())
                .stdout(Stdio::piped())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        )
    }

    fn run_with(&self, words: impl IntoIterator<Item = impl AsRef<OsStr>>, input: &[u8]) -> Ran {
        let mut child = self
            .command(words)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        // It may refuse before it has read everything.
        let _ = child.stdin.take().unwrap().write_all(input);
        let output = child.wait_with_output().unwrap();
        Ran {
            code: output.status.code().unwrap(),
            out: output.stdout,
            err: String::from_utf8(output.stderr).unwrap(),
        }
    }

    fn run(&self, line: &str) -> Ran {
        self.run_with(line.split_whitespace(), b"")
    }

    fn ok(&self, line: &str) -> String {
        let ran = self.run(line);
        assert_eq!(ran.code, 0, "{line}: {}", ran.err);
        String::from_utf8(ran.out).unwrap()
    }

    fn json(&self, line: &str) -> Value {
        serde_json::from_str(self.ok(&format!("{line} --json")).lines().last().unwrap()).unwrap()
    }

    #[track_caller]
    fn fails(&self, line: &str, code: i32, with: &str) {
        let ran = self.run(line);
        assert!(ran.code == code && ran.err.contains(with), "{line}: {ran:?}");
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.home.path().join(name), contents).unwrap();
    }
}

impl Drop for User {
    fn drop(&mut self) {
        self.run("testnet down");
    }
}
