//! Tells whether this peer's disk is sick: hung, or far slower than those of its neighbours.
//!
//! A write waits for every replica, so one such disk holds up all the ranges that it is in. Only
//! its own peer can tell, since that still answers pings. Peers put their disks' delays in their
//! pings, and each judges its own by the others': if all are slow, none is sick.

use std::time::Duration;

use crate::{Time, Timings, time::Alarm};

/// A sick disk takes this many times as long as most of the others.
const FAR_SLOWER: u32 = 8;
/// The bytes a second that any well disk writes. A large batch is allowed the time for them.
const SLOWEST_RATE: f64 = (8 << 20) as f64;
/// Each relapse doubles the time that a disk must be well for, up to this many times.
const MAX_DOUBLINGS: u32 = 5;
/// A disk that has been well for this many times its longest probation starts afresh.
const FORGIVEN_AFTER: u32 = 4;

/// What is wrong with a disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DiskTrouble {
    /// How long it takes, or has taken so far, to answer.
    pub delay: Duration,
    /// The same for most of the other peers' disks, if there are any.
    pub others: Option<Duration>,
}

impl std::fmt::Display for DiskTrouble {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the disk takes {:.1?} or more to answer", self.delay)?;
        self.others.map_or(Ok(()), |others| write!(f, ", and the other peers' take {others:.1?}"))
    }
}

#[derive(Default)]
pub(crate) struct DiskHealth {
    /// When the batch that is being written should have had its bytes out.
    writing_since: Option<Time>,
    /// Since when the next batch has been ready. The disk thread has other calls that can hang.
    ready_since: Option<Time>,
    last_delay: Duration,
    last_synced: Time,
    /// The latest finding, if the disk counts as sick.
    sickness: Option<DiskTrouble>,
    /// Since when every look has contradicted that.
    in_doubt_since: Option<Time>,
    relapses: u32,
    recovered: Option<Time>,
    /// The peer has returned because it was needed, and does not step down again before this.
    pub stays_until: Time,
    pub next_look: Alarm,
}

impl DiskHealth {
    pub fn on_batch_ready(&mut self, now: Time) {
        self.ready_since.get_or_insert(now);
    }

    pub fn on_batch(&mut self, now: Time, bytes: usize) {
        let began = self.ready_since.take().unwrap_or(now);
        self.writing_since = Some(began + Duration::from_secs_f64(bytes as f64 / SLOWEST_RATE));
    }

    pub fn on_synced(&mut self, now: Time) {
        self.last_delay = self.writing_since.take().map_or(Duration::ZERO, |since| now - since);
        self.last_synced = now;
    }

    /// The time of the last write, or the age of the oldest write or read that is under way.
    pub fn delay(&self, now: Time, reading_since: Option<Time>) -> Duration {
        let ages = [self.ready_since, self.writing_since, reading_since]
            .into_iter()
            .flatten()
            .map(|since| now - since);
        ages.fold(self.last_delay, Duration::max)
    }

    /// Whether the disk has been idle for so long that its delay says little.
    pub fn is_untested(&self, now: Time, timings: &Timings) -> bool {
        self.writing_since.is_none() && now - self.last_synced >= timings.disk_test
    }

    pub fn sickness(&self) -> Option<DiskTrouble> {
        self.sickness
    }

    /// Takes one look at our `delay` and those of the `others`.
    pub fn judge(
        &mut self,
        now: Time,
        timings: &Timings,
        delay: Duration,
        mut others: Vec<Duration>,
    ) {
        others.sort();
        let others = others.get(others.len() / 2).copied();
        let is_far_slower = others.is_some_and(|others| delay / FAR_SLOWER > others);
        let finding =
            (delay > timings.disk_slow && is_far_slower).then_some(DiskTrouble { delay, others });
        if finding.is_some() == self.sickness.is_some() {
            self.sickness = finding;
            self.in_doubt_since = None;
            return;
        }
        let doublings = if finding.is_some() { 0 } else { self.relapses.min(MAX_DOUBLINGS) };
        if now - *self.in_doubt_since.get_or_insert(now) < timings.disk_verdict * (1 << doublings) {
            return;
        }
        self.sickness = finding;
        self.in_doubt_since = None;
        if finding.is_none() {
            self.recovered = Some(now);
        } else {
            let memory = timings.disk_verdict * (FORGIVEN_AFTER << MAX_DOUBLINGS);
            let is_relapse = self.recovered.is_some_and(|then| now - then < memory);
            self.relapses = if is_relapse { self.relapses + 1 } else { 0 };
        }
    }
}
