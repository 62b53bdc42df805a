//! A process that kills a job when `chordial lock` cannot, because that has been killed or suspended.
//!
//! Each line on its standard input has the job's process group, and until when that may run.

use std::{io, process::Stdio, sync::mpsc, time::Duration};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use rustix::time::{ClockId, clock_gettime};
use tokio::{io::AsyncWriteExt, process::Child};

pub struct Watchdog(Child);

/// The same in every process.
fn now() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().expect("it is not negative")
}

impl Watchdog {
    pub fn start() -> io::Result<Watchdog> {
        let mut command = super::this_program()?;
        command.arg("watchdog").stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        command.process_group(0).spawn().map(Watchdog)
    }

    /// Lets `job` run for this `time`. It fails if the watchdog has ended.
    pub async fn allow(&mut self, job: Pid, time: Duration) -> io::Result<()> {
        let pipe = self.0.stdin.as_mut().expect("it is piped");
        pipe.write_all(format!("{job} {}\n", (now() + time).as_millis()).as_bytes()).await
    }

    /// Lets `job` run for its `time_left` and some `grace`, again and again. It returns if the watchdog has ended.
    pub async fn guard(&mut self, job: Pid, time_left: impl Fn() -> Duration, grace: Duration) {
        while self.allow(job, time_left() + grace).await.is_ok() {
            tokio::time::sleep(grace).await;
        }
    }

    pub async fn dismiss(mut self) -> io::Result<()> {
        self.0.kill().await
    }
}

/// What the watchdog's process does.
pub fn run() {
    let parse = |line: String| {
        let (job, deadline) = line.split_once(' ')?;
        Some((
            Pid::from_raw(job.parse().ok().filter(|&job| job > 1)?),
            Duration::from_millis(deadline.parse().ok()?),
        ))
    };
    let (sender, orders) = mpsc::sync_channel(0);
    std::thread::spawn(move || {
        io::stdin()
            .lines()
            .map_while(|line| parse(line.ok()?))
            .try_for_each(|order| sender.send(order))
    });
    let Ok((job, mut deadline)) = orders.recv() else { return };
    while let Ok((_, later)) = orders.recv_timeout(deadline.saturating_sub(now())) {
        deadline = later;
    }
    let _ended_already = killpg(job, Signal::SIGKILL);
}
