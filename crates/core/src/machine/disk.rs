//! What passes between the core and its disk, and what a peer does when that disk is sick.

use super::Core;
use crate::{
    Batch, DiskError, DiskTrouble, Id, Mark, Output, Presence, Read, Record, Slot, Time,
    membership::Phase, replication::Env,
};

impl Core {
    /// The writes to put on disk next. No more come until [`Core::on_synced`].
    pub fn take_batch(&mut self, now: Time) -> Option<Batch> {
        if !self.store.has_batch() {
            return None;
        }
        self.life.on_batch(&mut self.store);
        self.witness.save(&mut self.store);
        let batch = self.store.take_batch(now)?;
        self.disk_health.on_batch(now, batch.bytes());
        Some(batch)
    }

    /// Whether [`Core::take_batch`] has something.
    pub fn has_batch(&self) -> bool {
        self.store.has_batch()
    }

    /// The last batch is on disk.
    pub fn on_synced(&mut self, now: Time) {
        self.io.now = now;
        self.store.on_synced();
        self.disk_health.on_synced(now);
        if self.life.is_over(&self.store) {
            return self.io.emit(Output::Outdated);
        }
        self.life.on_synced(&mut self.io);
        self.io.outbox.extend(self.withheld.take());
        self.replication.on_synced(env!(self));
        self.settle();
        self.store.evict(|range| self.replication.in_use(range));
    }

    /// The disk has answered an [`Output::Read`] with all its records in those ranges.
    pub fn on_read(
        &mut self,
        now: Time,
        read: &Read,
        records: Result<Vec<(Id, Record)>, DiskError>,
    ) {
        self.io.now = now;
        match records {
            Ok(records) => self.store.fill(&read.ranges, records),
            Err(error) => return self.store.fail(error),
        }
        self.replication.on_read(env!(self), read);
        // Whoever waited has its turn before anything is evicted.
        self.settle();
        self.store.evict(|range| self.replication.in_use(range));
    }

    /// The read error that has stopped this core, so that it serves nothing damaged.
    pub fn failure(&self) -> Option<&DiskError> {
        self.store.failure()
    }

    /// What is wrong with the disk, if it is sick. One that hangs is so whatever the others do.
    pub fn disk_trouble(&self, now: Time) -> Option<DiskTrouble> {
        let delay = self.disk_health.delay(now, self.replication.reading_since());
        let hangs = delay > self.io.timings.disk_hung;
        self.disk_health.sickness().or(hangs.then_some(DiskTrouble { delay, others: None }))
    }

    /// How long the disk takes to answer, if that is long enough to slow requests down.
    pub fn slow_disk(&self, now: Time) -> Option<std::time::Duration> {
        Some(self.disk_health.delay(now, self.replication.reading_since()))
            .filter(|&delay| delay > self.io.timings.disk_slow)
    }

    /// Refuses puts while this peer stores `bytes` of keys and values or more.
    pub fn set_capacity(&mut self, bytes: u64) {
        self.store.capacity = bytes;
    }

    /// Notes how much of its disk this peer uses, for its reports.
    pub fn set_disk_use(&mut self, bytes: u64) {
        self.store.disk_use = bytes;
    }

    /// Keeps, or with `None` erases, a row of the transport's own.
    pub fn save_for_transport(&mut self, number: u64, row: Option<Vec<u8>>) {
        self.store
            .save_all(Batch { rows: [(Slot::Transport(number), row)].into(), ..Batch::default() });
    }

    pub(super) fn look_at_disk(&mut self) {
        let (now, timings) = (self.io.now, &self.io.timings);
        self.disk_health.next_look.set(now + timings.disk_look);
        if self.store.has_batch() {
            self.disk_health.on_batch_ready(now);
        }
        let delay = self.disk_health.delay(now, self.replication.reading_since());
        self.liveness.set_disk_delay(delay);
        let is_suspect = delay > timings.disk_slow || self.disk_health.sickness().is_some();
        // Another peer's slow disk may be ours too, and it is about to compare the two.
        let is_compared = self.liveness.take_slowest_disk() > timings.disk_slow;
        if (is_suspect || is_compared) && self.disk_health.is_untested(now, timings) {
            self.store.save_uptime(now);
        }
        let peers = if is_suspect { self.replication.peers() } else { Default::default() };
        let others = peers.iter().filter_map(|&peer| self.liveness.disk_delay(peer)).collect();
        self.disk_health.judge(now, timings, delay, others);
        for peer in peers {
            self.io.probe(peer);
        }

        // A slow replica is better than none.
        let can_be_spared = |_: &_| self.replication.can_spare(self.io.me, &self.liveness);
        match (self.disk_health.sickness().filter(can_be_spared), &self.membership.phase) {
            (Some(trouble), Phase::Member)
                if !self.is_placing() && self.disk_health.stays_until <= now =>
            {
                self.step_down(trouble);
            }
            (None, Phase::SteppedDown { profile }) => {
                tracing::info!("returning to the ring, since the disk is well again or is needed");
                let profile = profile.clone();
                // At random, since two peers that step down together each find that they are needed.
                self.disk_health.stays_until = self.io.about(self.io.timings.disk_verdict);
                self.membership.phase = Phase::Member;
                self.return_to_ring(&profile);
            }
            // A disk that is only slow gets through its leave, and that is the cure for it.
            (Some(trouble), Phase::Leaving { is_stalled: false, .. })
                if trouble.delay > self.io.timings.disk_hung
                    && self.disk_health.stays_until <= now =>
            {
                tracing::warn!("stepping down, and unable to leave: {trouble}");
                self.set_stalled(true);
            }
            (trouble, Phase::Leaving { is_stalled: true, .. })
                if trouble.is_none_or(|trouble| trouble.delay <= self.io.timings.disk_hung) =>
            {
                tracing::info!("leaving again, since the disk answers or is needed");
                self.disk_health.stays_until = self.io.about(self.io.timings.disk_verdict);
                self.set_stalled(false);
            }
            _ => {}
        }
    }

    /// The others then treat this peer as if it had crashed. It goes on as a client.
    fn step_down(&mut self, trouble: DiskTrouble) {
        let Some(profile) = self.chord.ring().own().cloned() else { return };
        tracing::warn!("stepping down: {trouble}");
        self.io.mark(Mark::SteppedDown);
        self.membership.phase = Phase::SteppedDown { profile };
        self.withdraw(Presence::Sick);
    }
}
