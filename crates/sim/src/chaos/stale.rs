//! Stale reads among the faults. They may be out of date, but each ends, and none invents a value.

use std::{collections::BTreeMap, time::Duration};

use chordial_core::{Id, Op, Outcome, Output, RequestId, Timeout};
use rand::{RngExt, seq::IndexedRandom};

use super::{
    key::{Key, name, state},
    verdict::Violation,
};
use crate::{Host, World, history::State};

const TIMEOUT: Duration = Duration::from_secs(5);
/// The chance that a tick starts one.
const CHANCE: f64 = 0.1;

#[derive(Default)]
pub(super) struct StaleReads {
    /// The key of each.
    open: BTreeMap<(Host, RequestId), usize>,
    seen: Vec<(usize, State)>,
}

impl StaleReads {
    pub fn tick(&mut self, world: &mut World, hosts: &[Host], keys: usize) {
        if world.rng.random_bool(CHANCE) {
            let host = *hosts.choose(&mut world.rng).expect("the outsider at least");
            let key = world.rng.random_range(0..keys);
            let id = world.with(host, |core, now| {
                core.request(now, Id::of(&name(key)), Op::GetStale, Timeout::Elastic(TIMEOUT))
            });
            self.open.insert((host, id.expect("clients run on live hosts")), key);
        }
    }

    pub fn is_idle(&self) -> bool {
        self.open.is_empty()
    }

    pub fn bury(&mut self, world: &World) {
        self.open.retain(|&(host, _), _| world.is_running(host));
    }

    /// Gives back what is not the end of a stale read.
    pub fn take(&mut self, host: Host, output: Output) -> Option<Output> {
        let Output::Done(id, result) = &output else { return Some(output) };
        let Some(key) = self.open.remove(&(host, *id)) else { return Some(output) };
        self.seen.extend(result.as_ref().ok().map(|outcome| (key, found(outcome))));
        None
    }

    /// In the healed ring no old copy is left, so a stale read finds the `last` state of each key.
    pub fn conclude(
        self,
        world: &mut World,
        client: Host,
        keys: &[Key],
        last: &[State],
    ) -> Result<(), Violation> {
        for (key, state) in self.seen {
            if state.is_some_and(|value| !keys[key].offered.contains(&value)) {
                return Err(Violation::Stale(key, "found a value that was never put there"));
            }
        }
        for (key, &last) in last.iter().enumerate() {
            let outcome = world.request(client, &name(key), Op::GetStale);
            if found(&outcome.map_err(|_| Violation::Unavailable(key))?) != last {
                return Err(Violation::Stale(key, "was out of date in a settled ring"));
            }
        }
        Ok(())
    }
}

fn found(outcome: &Outcome) -> State {
    let Outcome::Value(stored) = outcome else { panic!("a stale read ended in {outcome:?}") };
    state(stored.as_ref().map(|stored| &stored.record))
}
