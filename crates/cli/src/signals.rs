//! The signals that ask a process to stop.

use std::io;

use futures::future::OptionFuture;
use nix::sys::signal::Signal as Name;
use tokio::signal::unix::{Signal, SignalKind, signal};

pub struct Signals {
    terminate: Signal,
    interrupt: Signal,
    hangup: Option<Signal>,
}

impl Signals {
    /// From now on they no longer end the process by themselves.
    pub fn catch() -> io::Result<Signals> {
        Ok(Signals {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            hangup: hangup_would_kill().then(|| signal(SignalKind::hangup())).transpose()?,
        })
    }

    /// Waits for SIGTERM, SIGINT or SIGHUP, and returns which has come.
    pub async fn stop(&mut self) -> Name {
        tokio::select! {
            _ = self.terminate.recv() => Name::SIGTERM,
            _ = self.interrupt.recv() => Name::SIGINT,
            Some(_) = OptionFuture::from(self.hangup.as_mut().map(Signal::recv)) => Name::SIGHUP,
        }
    }

    /// Waits for SIGTERM or SIGINT. A terminal that closes sends SIGHUP twice, and means it once.
    pub async fn insist(&mut self) {
        self.hangup = None;
        self.stop().await;
    }
}

/// Under `nohup` it is ignored, and catching it would undo that. Only Linux tells safe code which
/// it is, so elsewhere it is left alone.
fn hangup_would_kill() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    // SIGHUP is the lowest bit.
    ignored
        .is_some_and(|mask| u128::from_str_radix(mask.trim(), 16).is_ok_and(|mask| mask & 1 == 0))
}
