//! Runs commands in virtual time.

use std::time::Duration;

use anyhow::Result;
use chordial_testnet::Options;
use futures::{FutureExt, executor::LocalPool, task::LocalSpawnExt};

use super::{client::Lab, simulation::Simulation};

/// A simulation, and the commands that are under way in it.
pub struct Run {
    pub lab: Lab,
    /// How many things have happened. With the time, it names a moment that a replay can find again.
    pub steps: u64,
    commands: LocalPool,
}

impl Run {
    pub fn start(options: &Options) -> Result<Run> {
        Ok(Run { lab: Lab::new(Simulation::new(options)?), steps: 0, commands: LocalPool::new() })
    }

    /// The world's time.
    pub fn now(&self) -> Duration {
        self.lab.simulation().world.now()
    }

    /// Starts `command`, which gets as far as it can without time passing.
    pub fn spawn(&mut self, command: impl Future<Output = ()> + 'static) {
        self.commands.spawner().spawn_local(command).expect("the pool is there");
        self.commands.run_until_stalled();
    }

    /// Has the next thing happen, if it comes by `limit`, and otherwise moves the time on to that.
    pub fn step(&mut self, limit: Duration) -> bool {
        let has_happened = self.lab.simulation().step(limit);
        if has_happened {
            self.steps += 1;
            self.commands.run_until_stalled();
        }
        has_happened
    }

    /// Runs up to a moment that an equal run has passed.
    pub fn go_to(&mut self, steps: u64, time: Duration) {
        while self.steps < steps && self.step(time) {}
        if self.now() < time {
            self.step(time);
        }
    }

    /// Runs until `command` has ended.
    pub fn finish<T: 'static>(&mut self, command: impl Future<Output = T> + 'static) -> T {
        let (command, mut result) = command.remote_handle();
        self.spawn(command);
        loop {
            if let Some(result) = (&mut result).now_or_never() {
                return result;
            }
            assert!(self.step(Duration::MAX), "every command ends by its deadline");
        }
    }
}
