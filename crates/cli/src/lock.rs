//! The `lock` command: runs another command for as long as a lock is held.

use std::{
    ffi::OsString,
    io::{self, IsTerminal},
    os::unix::{ffi::OsStrExt, process::ExitStatusExt},
    process::{ExitStatus, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use chordial::{Lock, Node};
use clap::Args;
use nix::{
    sys::signal::{SigSet, Signal, killpg},
    unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp},
};
use tokio::process::{Child, Command};

use crate::{
    exit::{Exited, Failed, Partly},
    output,
    signals::Signals,
};

/// The share of the TTL that a command has to end after SIGTERM. The lock is reported lost an eighth of
/// the TTL early, and clocks may drift by a tenth.
const GRACE: f64 = 0.02;

#[derive(Args)]
#[command(
    after_help = "The command gets CHORDIAL_FENCE, a number that is greater for each later holder. \
    The exit code is the command's, or 4 if it was stopped because the lock was lost. \
    With --timeout, waiting for the lock is given up after that long."
)]
pub struct LockArgs {
    /// The lock's name
    name: OsString,
    /// How long the next in line waits if this process is killed
    #[arg(long, default_value = "10s", value_parser = humantime::parse_duration, value_name = "DURATION")]
    ttl: Duration,
    /// What `chordial leader` shows while the lock is held [default: the command]
    #[arg(long)]
    value: Option<OsString>,
    /// The command and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

pub async fn run(args: LockArgs, node: &Node, patience: Option<Duration>) -> Result<()> {
    let mut signals = Signals::catch()?;
    let ran = async {
        // Its arguments may hold secrets, so they stay out of the ring.
        let value = args.value.as_ref().unwrap_or(&args.command[0]);
        let campaign = node.election(args.name.as_bytes()).campaign(value.as_bytes()).ttl(args.ttl);
        let lock = tokio::select! {
            lock = campaign => lock?,
            () = tokio::time::sleep(patience.unwrap_or(Duration::MAX)) => bail!(Failed("the lock was not free in time; the command was not run".into())),
            () = signals.stop() => bail!(Failed("interrupted; the command was not run".into())),
        };
        let status = supervise(&args, &lock, &mut signals).await?;
        if let Err(error) = lock.release().await {
            output::note(&format!("the lock is left to expire: {error}"));
        }
        Ok(status)
    };
    let ran: Result<ExitStatus> = ran.await;
    // That gives up a place in the queue, too.
    let _ = node.stop().await;
    let status = ran?;
    match status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)) {
        0 => Ok(()),
        code => bail!(Exited(code as u8)),
    }
}

async fn supervise(args: &LockArgs, lock: &Lock, signals: &mut Signals) -> Result<ExitStatus> {
    let job = Job::new()?;
    let mut command = Command::new(&args.command[0]);
    command.args(&args.command[1..]).env("CHORDIAL_FENCE", lock.fence().to_string());
    let spawned = command.process_group(job.group.as_raw()).spawn();
    let mut child = spawned.with_context(|| format!("cannot run {}", args.command[0].display()))?;
    loop {
        tokio::select! {
            biased;
            status = child.wait() => return job.dismiss().await.and(status).map_err(Into::into),
            () = lock.lost() => break,
            () = signals.stop() => job.signal(Signal::SIGTERM),
        }
    }
    job.signal(Signal::SIGTERM);
    let _ = tokio::time::timeout(args.ttl.mul_f64(GRACE), child.wait()).await;
    job.signal(Signal::SIGKILL);
    child.wait().await?;
    bail!(Partly("the lock could not be renewed in time, so the command was stopped".into()))
}

/// A process group for the command and all that it starts.
///
/// Its first member is a watchdog, which kills the group when our end of its pipe closes. So the command
/// does not outlive the lock even if this process is killed.
struct Job {
    group: Pid,
    watchdog: Child,
    has_the_terminal: bool,
}

impl Job {
    fn new() -> io::Result<Job> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", "trap '' HUP INT QUIT TERM TSTP; read _; kill -KILL 0"]);
        let watchdog = shell
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        let group = Pid::from_raw(watchdog.id().expect("it has just started") as i32);
        let is_in_front = io::stdin().is_terminal() && tcgetpgrp(io::stdin()) == Ok(getpgrp());
        let has_the_terminal = is_in_front && tcsetpgrp(io::stdin(), group).is_ok();
        Ok(Job { group, watchdog, has_the_terminal })
    }

    fn signal(&self, signal: Signal) {
        let _ended_already = killpg(self.group, signal);
    }

    /// The command has ended by itself, so what it has left running is left alone.
    async fn dismiss(mut self) -> io::Result<()> {
        self.watchdog.kill().await
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        // Taking the terminal back from the background would otherwise suspend us.
        if self.has_the_terminal && SigSet::from(Signal::SIGTTOU).thread_block().is_ok() {
            let _ = tcsetpgrp(io::stdin(), getpgrp());
        }
    }
}
