//! The time that a host's disk and processor take.

use std::time::Duration;

use chordial_core::{Batch, DiskError, Id, Read, Record};
use rand::RngExt;

use super::{Event, World};
use crate::{Handicap, Host};

/// A disk reads this many bytes at a time.
const BLOCK: usize = 4 << 10;
/// How soon a hung disk or a frozen process notices that it has been let go.
const HUNG_POLL: Duration = Duration::from_millis(250);

impl World {
    /// The state of the host's hardware, to be changed at will. What is under way ends as planned.
    pub fn handicap(&mut self, host: Host) -> &mut Handicap {
        &mut self.machines[host.0].handicap
    }

    pub(super) fn start_write(&mut self, host: Host, batch: Batch) {
        self.machines[host.0].writing = Some(batch);
        let time = self.disk_time(host) + self.machines[host.0].handicap.sync_delay;
        self.schedule(time, host, Event::Synced);
    }

    /// It sees the disk as it is now, and so misses whatever is written while it takes its time.
    pub(super) fn start_read(&mut self, host: Host, read: Read) {
        let records = self.machines[host.0].folder.read(&read);
        let bytes: usize = records.iter().map(|(_, record)| record.as_ref().len()).sum();
        let blocks = (read.ranges.len() + bytes / BLOCK) as u32;
        let time = self.disk_time(host) / 4 + self.machines[host.0].handicap.read_delay * blocks;
        self.schedule(time, host, Event::Read(Box::new((read, records))));
    }

    fn disk_time(&mut self, host: Host) -> Duration {
        let mean = self.machines[host.0].spec.disk.expect("only a host with a disk uses one");
        mean.mul_f64(self.rng.sample(rand_distr::Exp1))
    }

    pub(super) fn finish_write(&mut self, host: Host) {
        let machine = &mut self.machines[host.0];
        let batch = machine.writing.take().expect("a write was under way");
        machine.folder.write(batch, machine.process.release);
        self.with(host, |core, now| core.on_synced(now));
    }

    pub(super) fn finish_read(&mut self, host: Host, read: &Read, records: Vec<(Id, Record)>) {
        let fails = self.handicap(host).fails_reads;
        let result = if fails { Err(DiskError::Io("a read failed".into())) } else { Ok(records) };
        self.with(host, |core, now| core.on_read(now, read, result));
    }

    /// Gives `event` back if the host can take it now, and else has it come again when it can.
    pub(super) fn unless_held_up(&mut self, host: Host, event: Event) -> Option<Event> {
        let machine = &mut self.machines[host.0];
        let Handicap { hung_until, work, .. } = machine.handicap;
        let (until, event) = match event {
            _ if machine.paused_until == Duration::MAX => (self.now + HUNG_POLL, event),
            _ if machine.paused_until > self.now => (machine.paused_until, event),
            Event::Synced | Event::Read(_) if hung_until > self.now => {
                (hung_until.min(self.now + HUNG_POLL), event)
            }
            Event::Worked(event) => return Some(*event),
            _ if work.is_zero() && machine.busy_until <= self.now => return Some(event),
            _ => {
                machine.busy_until = machine.busy_until.max(self.now) + work;
                (machine.busy_until, Event::Worked(Box::new(event)))
            }
        };
        self.schedule(until - self.now, host, event);
        None
    }
}
