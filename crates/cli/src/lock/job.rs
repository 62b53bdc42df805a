//! A command and all that it starts, in a process group of their own, with job control as a shell has it.

use std::{
    ffi::OsString, fs::File, io, os::unix::process::CommandExt, process::ExitStatus, time::Duration,
};

use anyhow::Context;
use chordial::Fence;
use nix::{
    sys::signal::{SigSet, Signal, killpg},
    unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp},
};
use rustix::process::{WaitId, WaitIdOptions, waitid};
use tokio::{
    process::Child,
    signal::unix::{SignalKind, signal},
    time::{sleep, timeout},
};

use crate::signals::Signals;

const POLL: Duration = Duration::from_millis(20);

pub struct Job {
    child: Child,
    group: Pid,
    terminal: Option<File>,
}

/// What the job's process does first.
pub fn become_when_released(command: &[OsString]) -> anyhow::Result<()> {
    nix::sys::signal::raise(Signal::SIGSTOP)?;
    let failure = std::process::Command::new(&command[0]).args(&command[1..]).exec();
    Err(failure).with_context(|| format!("cannot run {}", command[0].display()))
}

impl Job {
    /// The command does not run until it is [released](Job::release), so that a watchdog can first learn its group.
    pub fn prepare(command: &[OsString], fence: Fence) -> io::Result<Job> {
        let mut job = super::this_program()?;
        job.args(["job", "--"]).args(command).env("CHORDIAL_FENCE", fence.to_string());
        let child = job.process_group(0).spawn()?;
        let group = Pid::from_raw(child.id().expect("it has just started") as i32);
        Ok(Job { child, group, terminal: File::open("/dev/tty").ok() })
    }

    pub fn group(&self) -> Pid {
        self.group
    }

    pub async fn release(&self) -> io::Result<()> {
        let job = rustix::process::Pid::from_raw(self.group.as_raw()).expect("it is positive");
        let held = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        tokio::task::spawn_blocking(move || {
            rustix::io::retry_on_intr(|| waitid(WaitId::Pid(job), held).map(drop))
        })
        .await??;
        self.signal(Signal::SIGCONT);
        Ok(())
    }

    /// Waits for the command, and passes signals on to it. What it leaves running is left alone, unless it
    /// was told to stop: then that has `patience` to do so too.
    pub async fn run(
        &mut self,
        signals: &mut Signals,
        patience: Duration,
        may_run: impl Fn() -> bool,
    ) -> io::Result<ExitStatus> {
        let mut children = signal(SignalKind::child())?;
        let mut suspends = signal(SignalKind::from_raw(Signal::SIGTSTP as i32))?;
        let mut was_told = false;
        let status = loop {
            if let Some(cause) = self.stopped_by() {
                self.follow_stop(cause).await;
                if may_run() {
                    self.signal(Signal::SIGCONT);
                }
            }
            tokio::select! {
                status = self.child.wait() => break status?,
                told = signals.stop() => {
                    was_told = true;
                    self.tell(told);
                }
                _ = suspends.recv() => self.signal(Signal::SIGTSTP),
                _ = children.recv() => {}
            }
        };
        if was_told {
            self.kill_after(patience).await;
        }
        Ok(status)
    }

    /// Asks the group to stop, and makes it after `grace`.
    pub async fn end(&mut self, grace: Duration) -> io::Result<()> {
        self.tell(Signal::SIGTERM);
        self.kill_after(grace).await;
        self.child.wait().await.map(drop)
    }

    async fn kill_after(&mut self, patience: Duration) {
        let all_gone = async {
            let _ = self.child.wait().await;
            while killpg(self.group, None).is_ok() {
                sleep(POLL).await;
            }
        };
        if timeout(patience, all_gone).await.is_err() {
            self.signal(Signal::SIGKILL);
        }
    }

    /// A process that is stopped would not act on `signal`.
    fn tell(&self, signal: Signal) {
        self.signal(signal);
        self.signal(Signal::SIGCONT);
    }

    fn signal(&self, signal: Signal) {
        let _ended_already = killpg(self.group, signal);
    }

    /// Why the command has just stopped, if a terminal has to do with that.
    fn stopped_by(&self) -> Option<Signal> {
        let command = WaitId::Pid(rustix::process::Pid::from_raw(self.group.as_raw())?);
        let status = waitid(command, WaitIdOptions::STOPPED | WaitIdOptions::NOHANG).ok()??;
        Signal::try_from(status.stopping_signal()?).ok().filter(|&cause| cause != Signal::SIGSTOP)
    }

    /// The command gets the terminal only once it needs it, so that the rest of a pipeline can have it. If it
    /// was suspended or we are in the background, we stop too, until our shell resumes us.
    async fn follow_stop(&self, cause: Signal) {
        if cause == Signal::SIGTSTP || !self.pass_terminal(getpgrp(), self.group) {
            self.pass_terminal(self.group, getpgrp());
            let _ = match self.terminal {
                Some(_) => killpg(getpgrp(), Signal::SIGSTOP),
                None => nix::sys::signal::raise(Signal::SIGSTOP),
            };
            // The signal may reach another thread first.
            sleep(POLL).await;
        }
    }

    fn pass_terminal(&self, from: Pid, to: Pid) -> bool {
        // Taking it back from the background would otherwise suspend us.
        self.terminal.as_ref().is_some_and(|terminal| {
            tcgetpgrp(terminal) == Ok(from)
                && SigSet::from(Signal::SIGTTOU).thread_block().is_ok()
                && tcsetpgrp(terminal, to).is_ok()
        })
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.pass_terminal(self.group, getpgrp());
    }
}
