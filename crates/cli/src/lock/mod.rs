//! The `lock` command: runs another command for as long as a lock is held.

pub mod job;
pub mod watchdog;

use std::{
    ffi::OsString,
    os::unix::{ffi::OsStrExt, process::ExitStatusExt},
    process::ExitStatus,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use chordial::{Election, Lock, Node};
use clap::Args;
use nix::sys::signal::Signal;
use tokio::process::Command;

use self::{job::Job, watchdog::Watchdog};
use crate::{
    exit::{self, Exited, Failed, Partly},
    output,
    signals::Signals,
};

/// The share of the TTL that a command has to end after SIGTERM. The lock is reported lost an eighth of
/// the TTL early, and clocks may drift by a tenth.
const GRACE: f64 = 0.02;

const QUIET_WAIT: Duration = Duration::from_secs(1);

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

pub async fn run(args: LockArgs, node: &Node) -> Result<()> {
    let mut signals = Signals::catch()?;
    let ran = async {
        // Its arguments may hold secrets, so they stay out of the ring.
        let value = args.value.as_ref().unwrap_or(&args.command[0]);
        let election = node.election(args.name.as_bytes());
        let lock = tokio::select! {
            lock = election.campaign(value.as_bytes()).ttl(args.ttl) => lock.context("the command was not run")?,
            never = explain_wait(&election) => never,
            _ = signals.stop() => bail!(Failed("interrupted; the command was not run".into())),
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
    if status.signal() == Some(Signal::SIGINT as i32) {
        // A shell goes on with its script unless we die of it too.
        signal_hook::low_level::emulate_default_handler(Signal::SIGINT as i32)?;
    }
    match status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)) {
        0 => Ok(()),
        code => bail!(Exited(code as u8)),
    }
}

/// A contender waits through outages, which would otherwise look like a lock that is taken.
async fn explain_wait<T>(election: &Election) -> T {
    tokio::time::sleep(QUIET_WAIT).await;
    if let Err(error) = election.leader().await {
        output::note(&format!("still waiting: {}", exit::message(&error.into())));
    }
    std::future::pending().await
}

async fn supervise(args: &LockArgs, lock: &Lock, signals: &mut Signals) -> Result<ExitStatus> {
    let grace = args.ttl.mul_f64(GRACE);
    let mut watchdog = Watchdog::start()?;
    let mut job = Job::prepare(&args.command, lock.fence())?;
    let _the_guard_finds_that_out_too = watchdog.allow(job.group(), lock.time_left() + grace).await;
    job.release().await?;
    let ended = tokio::select! {
        biased;
        () = watchdog.guard(job.group(), || lock.time_left(), grace) => Err("the command was stopped, because the process that guards it has ended"),
        () = lock.lost() => Err("the lock was lost, so the command was stopped: it could not be renewed in time, or its key was deleted"),
        status = job.run(signals, args.ttl, || lock.is_held()) => Ok(status?),
    };
    if ended.is_err() {
        job.end(grace).await?;
    }
    watchdog.dismiss().await?;
    ended.map_err(|why| Partly(why.into()).into())
}

fn this_program() -> std::io::Result<Command> {
    // This works even if an upgrade has replaced our file.
    let is_our_own = cfg!(target_os = "linux") && crate::PROGRAM.get().is_none();
    Ok(Command::new(if is_our_own { "/proc/self/exe".into() } else { crate::program()? }))
}
