//! The clients of a chaos run, and the record of all that they saw.

use std::{collections::BTreeMap, time::Duration};

use chordial_core::{
    Condition, Epoch, Failure, Id, Op, Outcome, Output, Range, Record, RequestId, Stored, Timeout,
    Write, report::Detail,
};
use itertools::Itertools;
use rand::{RngExt, seq::IndexedRandom};

use super::{
    faults::Faults,
    forgotten,
    groups::Groups,
    key::{Key, name, state},
    setup::{MAX_DRIFT, PATIENCE},
    stale::StaleReads,
    verdict::{Tally, Violation},
    watchers::Watchers,
};
use crate::{
    Host, HostSpec, World,
    history::{self, Effect, Operation, State},
};

const TIMEOUT: Duration = Duration::from_secs(5);
const LONGEST_TTL: Duration = Duration::from_secs(2);
/// A stale read takes a write on one side of a split and then a read on the other. So clients do
/// not all wait for the side that cannot answer: they go on, and send only the odd read there.
const STALLED_AFTER: Duration = Duration::from_millis(300);
/// The checker's work doubles with each open write to a key.
const MAX_ABANDONED_WRITES: usize = 3;
const MAX_ABANDONED_READS: usize = 40;
/// Keys that are only ever deleted. Such a write changes no record, so no summary shows it.
const VACANT_KEYS: usize = 24;

struct Open {
    key: usize,
    start: Duration,
    /// Nothing for a read.
    write: Option<Effect>,
    ttl: Option<Duration>,
    /// The key's fence when it started.
    fence: Epoch,
}

pub(super) struct Workload {
    keys: Vec<Key>,
    by_id: BTreeMap<Id, usize>,
    /// The keys in use; the others are written once, and so must survive every handoff untouched.
    busy_keys: usize,
    /// The chance that a tick deletes one of the vacant keys, which come last.
    vain_deletes: f64,
    clients: usize,
    reads: f64,
    /// The share of writes that are puts.
    puts: f64,
    /// A host that is no peer.
    outsider: Host,
    must_succeed: bool,
    open: BTreeMap<(Host, RequestId), Open>,
    watchers: Watchers,
    groups: Option<Groups>,
    stale_reads: Option<StaleReads>,
    values: u64,
    tally: Tally,
}

impl Workload {
    pub fn new(world: &mut World, must_succeed: bool) -> Workload {
        let outsider = world.add(HostSpec::client());
        world.introduce(outsider, &world.members());
        let busy_keys = *[1, 4, 16, 48].choose(&mut world.rng).expect("counts");
        let resting_keys = *[0, 20, 200].choose(&mut world.rng).expect("counts");
        let all = 0..busy_keys + resting_keys + VACANT_KEYS;
        let mut workload = Workload {
            keys: all.clone().map(|_| Key::default()).collect(),
            by_id: all.map(|key| (Id::of(&name(key)), key)).collect(),
            busy_keys,
            vain_deletes: *[0.0, 0.2].choose(&mut world.rng).expect("chances"),
            puts: *[0.8, 0.8, 0.3].choose(&mut world.rng).expect("shares"),
            clients: world.rng.random_range(2..=(4 + busy_keys).min(16)),
            reads: *[0.3, 0.6, 0.97].choose(&mut world.rng).expect("shares"),
            outsider,
            must_succeed,
            open: BTreeMap::new(),
            watchers: Watchers::default(),
            groups: None,
            stale_reads: None,
            values: 0,
            tally: Tally::default(),
        };
        for key in busy_keys..busy_keys + resting_keys {
            workload.write(world, outsider, key, true, None, None);
        }
        workload
    }

    pub fn add_groups(&mut self, world: &mut World, seed: u64) -> Result<(), Violation> {
        self.groups = Some(Groups::new(world, self.outsider, seed)?);
        Ok(())
    }

    pub fn add_stale_reads(&mut self) {
        self.stale_reads = Some(StaleReads::default());
    }

    pub fn stop_groups(&mut self) {
        if let Some(groups) = &mut self.groups {
            groups.stop_writing();
        }
    }

    pub fn is_idle(&self) -> bool {
        self.open.is_empty() && self.stale_reads.as_ref().is_none_or(StaleReads::is_idle)
    }

    /// Call this between a host's death and its restart.
    fn bury(&mut self, world: &World) -> Result<(), Violation> {
        let orphaned: Vec<_> =
            self.open.extract_if(.., |&(host, _), _| !world.is_running(host)).collect();
        orphaned
            .into_iter()
            .try_for_each(|(_, open)| self.record(world.now(), open, Err(Failure::Unknown)))?;
        self.watchers.drop_dead(world);
        if let Some(reads) = &mut self.stale_reads {
            reads.bury(world);
        }
        if let Some(groups) = &mut self.groups {
            groups.bury(world);
        }
        Ok(())
    }

    pub fn tick(&mut self, world: &mut World, victim: Option<Host>) -> Result<(), Violation> {
        self.bury(world)?;
        let mut hosts = world.members();
        // A second copy of a peer has no clients of its own.
        hosts.retain(|&host| !world.is_paused(host) && host == world.peer(host).into());
        hosts.push(self.outsider);
        if let Some(groups) = &mut self.groups {
            groups.tick(world, &hosts);
        }
        if let Some(reads) = &mut self.stale_reads {
            reads.tick(world, &hosts, self.keys.len());
        }
        if world.rng.random_bool(self.vain_deletes) {
            // The other clients of a host in trouble soon all wait. This one does not.
            let host = victim.filter(|victim| hosts.contains(victim)).unwrap_or(self.outsider);
            let key = self.keys.len() - world.rng.random_range(1..=VACANT_KEYS);
            self.write(world, host, key, false, None, None);
        }

        let busy = self.open.iter().filter(|(_, open)| open.key < self.busy_keys);
        let (stalled, moving): (Vec<_>, Vec<_>) =
            busy.partition(|(_, open)| world.now() - open.start > STALLED_AFTER);
        let stalled_writes = stalled.iter().filter(|(_, open)| open.write.is_some()).count();
        let stalled_reads = stalled.len() - stalled_writes;
        let waiting = moving.len()
            + stalled_writes.saturating_sub(MAX_ABANDONED_WRITES)
            + stalled_reads.saturating_sub(MAX_ABANDONED_READS);
        let stalled_hosts: Vec<Host> = stalled.iter().map(|&(&(host, _), _)| host).collect();
        for _ in 0..self.clients.saturating_sub(waiting).min(2) {
            let host = *hosts.choose(&mut world.rng).expect("the outsider at least");
            let key = world.rng.random_range(0..self.busy_keys);
            if !stalled_hosts.contains(&host) {
                self.start(world, host, key);
            } else if world.rng.random_bool(0.1) {
                self.read(world, host, key);
            }
        }
        Ok(())
    }

    fn read(&mut self, world: &mut World, host: Host, key: usize) {
        let open =
            Open { key, start: world.now(), write: None, ttl: None, fence: self.keys[key].fence };
        self.submit(world, host, Op::Get, open);
    }

    fn start(&mut self, world: &mut World, host: Host, key: usize) {
        let rng = &mut world.rng;
        if rng.random_bool(0.002) {
            return self.watchers.start(world, host, key);
        }
        if rng.random_bool(self.reads) {
            return self.read(world, host, key);
        }
        let latest =
            self.keys[key].versions.last_key_value().map(|(&version, &state)| (version, state));
        let condition = match latest {
            Some((version, state @ Some(_))) if rng.random_bool(0.3) => {
                Some((Condition::Version(version), state))
            }
            _ => rng.random_bool(0.1).then_some((Condition::Absent, None)),
        };
        let put = rng.random_bool(self.puts);
        let ttl = (put && rng.random_bool(0.1)).then(|| LONGEST_TTL.mul_f64(rng.random()));
        self.write(world, host, key, put, condition, ttl);
    }

    fn write(
        &mut self,
        world: &mut World,
        host: Host,
        key: usize,
        put: bool,
        condition: Option<(Condition, State)>,
        ttl: Option<Duration>,
    ) {
        self.values += 1;
        let mut value = self.values.to_le_bytes().to_vec();
        value.resize(if world.rng.random_bool(0.01) { 70_000 } else { 8 }, 0);
        let stored = put.then(|| Stored { record: Record::new(&name(key), &value), ttl });
        self.keys[key].offered.extend(put.then_some(self.values));
        let (condition, from) = condition.unzip();
        let write = Some(Effect::Write { from, to: put.then_some(self.values) });
        let op = Op::Write(Write::new(stored, condition.unwrap_or_default()));
        let open = Open { key, start: world.now(), write, ttl, fence: self.keys[key].fence };
        self.submit(world, host, op, open);
    }

    fn submit(&mut self, world: &mut World, host: Host, op: Op, open: Open) {
        let id = world.with(host, |core, now| {
            core.request(now, Id::of(&name(open.key)), op, Timeout::Elastic(TIMEOUT))
        });
        self.open.insert((host, id.expect("clients run on live hosts")), open);
    }

    pub fn collect(&mut self, world: &mut World, faults: &mut Faults) -> Result<(), Violation> {
        while let Some((host, output)) = world.outputs.pop_front() {
            faults.on_output(world, host, &output);
            if let Output::Done(_, Ok(Outcome::Written { copies: 1, .. })) = output {
                faults.every_write_had_two_copies = false;
            }
            let output = match &mut self.groups {
                Some(groups) => groups.apps.take(host, output),
                None => Some(output),
            };
            let output = match &mut self.stale_reads {
                Some(reads) => output.and_then(|output| reads.take(host, output)),
                None => output,
            };
            let Some(output) = output else { continue };
            match output {
                Output::Gained(range, epoch) => self.on_gained(range, epoch),
                Output::Done(id, result) => match self.open.remove(&(host, id)) {
                    Some(open) => self.record(world.now(), open, result)?,
                    None => self.watchers.end(host, id),
                },
                Output::Changed(watch, update) => {
                    self.watchers.on_update(world.now(), host, watch, update);
                }
                Output::Departed | Output::Outdated => self.bury(world)?,
                _ => {}
            }
        }
        if let Some(groups) = &mut self.groups {
            groups.apps.run(world);
        }
        Ok(())
    }

    fn on_gained(&mut self, range: Range, epoch: Epoch) {
        for (_, &key) in self.by_id.range(range.ids()) {
            self.keys[key].fence = self.keys[key].fence.max(epoch);
        }
    }

    fn record(
        &mut self,
        now: Duration,
        open: Open,
        result: Result<Outcome, Failure>,
    ) -> Result<(), Violation> {
        tracing::debug!(?now, open.key, ?open.start, ?open.write, ?open.ttl, ?result, "ended");
        let is_vacant = open.key >= self.keys.len() - VACANT_KEYS;
        let key = &mut self.keys[open.key];
        let start = open.start;
        match &result {
            Ok(_) => self.tally.succeeded += 1,
            Err(_) if self.must_succeed => return Err(Violation::Unavailable(open.key)),
            Err(Failure::Unknown) => self.tally.unknown += 1,
            Err(_) => self.tally.refused += 1,
        }
        match (result, open.write) {
            (Ok(Outcome::Value(stored)), _) => {
                key.saw(start, now, stored.map(|stored| stored.record).as_ref());
            }
            (Ok(Outcome::Unmet { current }), _) => key.unmet.push((start, now, current)),
            (Ok(Outcome::Written { version, .. }), Some(effect @ Effect::Write { to, .. })) => {
                key.versions.insert(version, to);
                key.written.insert(version, to);
                if version.epoch() < open.fence {
                    key.deposed = Some(version.epoch());
                }
                // Many deletes of a vacant key overlap, in any order, which would swamp the checker.
                if !is_vacant {
                    key.history.push(Operation { start, end: Some(now), effect });
                }
            }
            (Err(Failure::Unknown), Some(effect)) => {
                key.history.push(Operation { start, end: None, effect });
            }
            (Err(_), _) => {}
            (Ok(other), _) => panic!("a request ended in {other:?}"),
        }
        if let (Some(ttl), Some(Effect::Write { to, .. })) = (open.ttl, open.write) {
            // Expiry is a delete of just this value, at any time once it has lived long enough.
            let effect = Effect::Write { from: Some(to), to: None };
            key.history.push(Operation {
                start: start + ttl.div_f64(1.0 + MAX_DRIFT),
                end: None,
                effect,
            });
        }
        Ok(())
    }

    /// Reads every key once more in the healed ring, and judges the whole run.
    pub fn conclude(mut self, world: &mut World, faults: &mut Faults) -> Result<Tally, Violation> {
        if let Some(groups) = &mut self.groups {
            groups.pin_queue(world, self.outsider);
        }
        // Long enough for stragglers to land, every TTL to end, and every watch to be renewed.
        let quiet = world.now() + 6 * LONGEST_TTL;
        while world.step(quiet) {
            self.collect(world, faults)?;
        }
        world.settle(PATIENCE).map_err(Violation::Stuck)?;
        world.introduce(self.outsider, &faults.peers());
        let mut last = Vec::new();
        for (index, key) in self.keys.iter_mut().enumerate() {
            let start = world.now();
            let record = world
                .get(self.outsider, &name(index))
                .map_err(|_| Violation::Unavailable(index))?;
            key.saw(start, world.now(), record.as_ref());
            last.push(state(record.as_ref()));
            let restarts = faults
                .restarts
                .iter()
                .filter(|restart| restart.range.contains(Id::of(&name(index))));
            key.was_restarted = restarts.clone().next().is_some();
            if let Ok(restart) = restarts.exactly_one() {
                forgotten::check(key, restart, record.as_ref())
                    .map_err(|how| Violation::Merge(index, how))?;
            }
        }
        self.collect(world, faults)?;
        if let Some(reads) = self.stale_reads {
            reads.conclude(world, self.outsider, &self.keys, &last)?;
        }
        self.watchers.check(&mut self.keys, &last)?;
        for (index, key) in self.keys.iter_mut().enumerate().filter(|(_, key)| !key.was_restarted) {
            if let Some(epoch) = key.deposed {
                return Err(Violation::Deposed(index, epoch));
            }
            key.resolve_unmet();
            history::check(&key.history).map_err(|error| Violation::History(index, error))?;
        }

        let mut in_groups = 0;
        if let Some(groups) = self.groups {
            self.tally.in_groups = groups.conclude(world, self.outsider, &faults.restarts)?;
            let records = world.running().flat_map(|host| world.records(host));
            in_groups = records
                .filter(|record| record.group().is_some())
                .map(|record| record.id())
                .unique()
                .count();
        }

        let survey = world.survey(Detail::Full);
        if let Some(view) = survey.diverging().next() {
            return Err(Violation::Diverged(view.range));
        }
        let stored = survey.reports.values().map(|report| report.stored.keys).sum();
        let expected = ((last.iter().flatten().count() + in_groups)
            * survey.settings.replicas.min(survey.reports.len())) as u64;
        if stored != expected {
            return Err(Violation::Copies { stored, expected });
        }
        Ok(self.tally)
    }
}
