//! Putting questions to a world, and running it until they are answered.

use std::time::Duration;

use chordial_core::{
    Answer, Condition, Failure, Id, Marks, Op, Outcome, Output, Presence, Query, Range, Record,
    Stored, Timeout, Write,
    report::Detail,
    survey::{Fault, Restart, Survey},
};
use rand::seq::IteratorRandom;

use super::World;
use crate::Host;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

impl World {
    /// Runs until `pick` takes an output, for at most `patience`. Other outputs are kept.
    pub fn wait_for<T>(
        &mut self,
        patience: Duration,
        mut pick: impl FnMut(Host, &Output) -> Option<T>,
    ) -> Option<T> {
        let limit = self.now + patience;
        let mut seen = 0;
        loop {
            while let Some((host, output)) = self.outputs.get(seen) {
                if let Some(picked) = pick(*host, output) {
                    self.outputs.remove(seen);
                    return Some(picked);
                }
                seen += 1;
            }
            if !self.step(limit) {
                return None;
            }
        }
    }

    /// The reports of all running peers, clients left out.
    pub fn survey(&self, detail: Detail) -> Survey {
        let cores = self.machines.iter().flat_map(|machine| &machine.core);
        let reports = cores.map(|core| core.report(detail));
        Survey::new(
            self.settings,
            reports.filter(|report| {
                report.routing.placing
                    || report.presence == Presence::Sick
                    || !report.routing.neighbourhoods.is_empty()
            }),
        )
    }

    /// The records that a running `host` has, in memory or on its disk.
    pub fn records(&self, host: Host) -> Vec<Record> {
        let mut records = Vec::new();
        let mut rest = Some(Range::ALL);
        while let Some((range, core)) = rest.zip(self.core(host)) {
            let page = core.local_page(range);
            let folder = &self.machines[host.0].folder.records;
            let on_disk = page.on_disk.iter().flat_map(|part| folder.range(part.ids()));
            records.extend(on_disk.map(|(_, record)| record.clone()).chain(page.in_memory));
            rest = range.after(page.covered.last());
        }
        records.retain(|record| !record.is_tombstone());
        records
    }

    /// The rare branches that any process has taken.
    pub fn marks(&self) -> Marks {
        let running = self.machines.iter().flat_map(|machine| &machine.core);
        running.fold(self.marks, |marks, core| marks | core.marks())
    }

    /// Panics if an invariant of any running core is broken.
    pub fn assert_invariants(&self) {
        for machine in &self.machines {
            if let Ok(core) = &machine.core {
                core.assert_invariants(&machine.folder.records);
            }
        }
    }

    /// Runs until the ring is settled, or returns one of its faults after `patience`.
    pub fn settle(&mut self, patience: Duration) -> Result<Survey, Fault> {
        let start = self.now;
        let limit = self.now + patience;
        loop {
            let survey = self.survey(Detail::Ranges);
            let Some(fault) = survey.faults().next() else { return Ok(survey) };
            if self.now >= limit {
                return Err(fault);
            }
            self.run_for(Duration::from_millis(50).max((self.now - start) / 8));
        }
    }

    /// Does what `chordial forget --missing` does when only the `reachable` hosts answer.
    pub fn forget_missing(&mut self, reachable: &[Host]) -> Vec<Restart> {
        let reports = self.survey(Detail::Ranges).reports.into_values();
        let answers = reports.filter(|report| reachable.contains(&report.peer.into()));
        let survey = Survey::new(self.settings, answers);
        let restarts = survey.restarts(&survey.missing(), true);
        for &host in reachable {
            let peer = self.peer(host);
            let own = restarts.iter().filter(|restart| restart.source == peer);
            let restart = Query::Restart(own.map(|own| (own.range, own.latest)).collect());
            for query in [Query::Dismiss(survey.missing().into_iter().collect()), restart] {
                self.with(host, |core, now| core.query(now, peer, query, REQUEST_TIMEOUT));
            }
        }
        restarts
    }

    /// Some running member.
    pub fn any_member(&mut self) -> Host {
        self.members().into_iter().choose(&mut self.rng).expect("the ring has a member")
    }

    /// Makes a request at `host`, and runs until it ends.
    pub fn request(&mut self, host: Host, key: &[u8], op: Op) -> Result<Outcome, Failure> {
        self.request_at(host, Id::of(key), op)
    }

    /// The same for any id.
    pub fn request_at(&mut self, host: Host, target: Id, op: Op) -> Result<Outcome, Failure> {
        let id = self.with(host, |core, now| {
            core.request(now, target, op, Timeout::Elastic(REQUEST_TIMEOUT))
        });
        let ended = self.wait_for(100 * REQUEST_TIMEOUT, |at, output| match output {
            Output::Done(done, result) if at == host && Some(*done) == id => Some(result.clone()),
            _ => None,
        });
        ended.expect("every request ends by its deadline")
    }

    /// Writes `value`, or deletes with none, and returns the number of copies.
    pub fn write(
        &mut self,
        host: Host,
        key: &[u8],
        value: Option<&[u8]>,
    ) -> Result<usize, Failure> {
        let stored = value.map(|value| Stored { record: Record::new(key, value), ttl: None });
        match self.request(host, key, Op::Write(Write::new(stored, Condition::Always)))? {
            Outcome::Written { copies, .. } => Ok(copies),
            other => panic!("a write ended in {other:?}"),
        }
    }

    /// Reads the record of `key`.
    pub fn get(&mut self, host: Host, key: &[u8]) -> Result<Option<Record>, Failure> {
        match self.request(host, key, Op::Get)? {
            Outcome::Value(stored) => Ok(stored.map(|stored| stored.record)),
            other => panic!("a get ended in {other:?}"),
        }
    }

    /// Has `host` put `query` to itself.
    pub fn query(&mut self, host: Host, query: Query) -> Option<Answer> {
        let peer = self.peer(host);
        let id = self.with(host, |core, now| core.query(now, peer, query, REQUEST_TIMEOUT))?;
        self.wait_for(REQUEST_TIMEOUT, |at, output| match output {
            Output::Answered(answered, answer) if at == host && *answered == id => answer.clone(),
            _ => None,
        })
    }
}
