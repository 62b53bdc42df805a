//! The applications of a chaos run that use groups: a [bank](super::bank) and a [lock](super::contest).

use std::{cell::RefCell, rc::Rc, time::Duration};

use chordial_core::{
    Condition, Group, GroupOp, Outcome, Stored, Transaction, Write, recipes::Session,
    survey::Restart,
};
use futures::{FutureExt, future::RemoteHandle};
use rand::{RngExt, SeedableRng, seq::IndexedRandom};

use super::{
    bank::{Bank, Books},
    contest::{self, Contest},
    setup::{MAX_DRIFT, PATIENCE},
    verdict::Violation,
};
use crate::{Host, Rng, World, apps::Apps};

#[derive(Clone)]
enum Role {
    Teller,
    Contender,
    Watcher(Rc<RefCell<Books>>),
}

type Running = (Host, RemoteHandle<()>);

pub(super) struct Groups {
    pub apps: Apps,
    bank: Bank,
    contest: Contest,
    roles: Vec<(Role, Option<Running>)>,
    rng: Rng,
}

impl Groups {
    /// Opens the bank, in a ring that is still healthy.
    pub fn new(world: &mut World, outsider: Host, seed: u64) -> Result<Groups, Violation> {
        let bank = Bank::new();
        let opened = world.request_at(outsider, bank.group.head(), bank.opening());
        if !matches!(opened, Ok(Outcome::Written { .. })) {
            return Err(Violation::Group("it could not be written in a healthy ring"));
        }
        let watcher = || Role::Watcher(Rc::default());
        let roles = [
            Role::Teller,
            Role::Teller,
            watcher(),
            watcher(),
            Role::Contender,
            Role::Contender,
            Role::Contender,
        ];
        let roles = roles.into_iter().map(|role| (role, None)).collect();
        Ok(Groups {
            apps: Apps::new(seed),
            bank,
            contest: Contest::new(),
            roles,
            rng: Rng::seed_from_u64(seed),
        })
    }

    /// Call this between a host's death and its restart.
    pub fn bury(&mut self, world: &World) {
        for (_, running) in &mut self.roles {
            running.take_if(|(host, _)| !world.is_running(*host));
        }
        self.apps.bury(world);
    }

    /// Starts the applications that are not running, each on one of `hosts`.
    pub fn tick(&mut self, world: &mut World, hosts: &[Host]) {
        let mut any_host = || *hosts.choose(&mut self.rng).expect("the outsider at least");
        let (host, unlucky) = (any_host(), any_host());
        if let Some((role, running)) = self.roles.iter_mut().find(|(_, running)| running.is_none())
        {
            let (bank, contest) = (self.bank.clone(), self.contest.clone());
            let clock_rate = 1.0 + self.rng.random_range(-MAX_DRIFT..MAX_DRIFT);
            let app = self.apps.spawn(host, clock_rate, |app| match role.clone() {
                Role::Teller => bank.teller(app).boxed_local(),
                Role::Contender => contest.contender(app).boxed_local(),
                Role::Watcher(view) => {
                    view.take();
                    bank.watcher(app, view).boxed_local()
                }
            });
            *running = Some((host, app));
        }
        if self.rng.random_bool(0.002) {
            self.apps.cut_off(
                unlucky,
                world.now() + contest::TTL.mul_f64(self.rng.random_range(0.5..2.5)),
            );
        }
        self.apps.run(world);
    }

    /// Ends all but the watchers.
    pub fn stop_writing(&mut self) {
        self.roles.retain(|(role, _)| matches!(role, Role::Watcher(_)));
    }

    /// Keeps the lock's group from expiring while the copies are counted.
    pub fn pin_queue(&mut self, world: &mut World, outsider: Host) {
        let group = self.contest.group.clone();
        let stored = Stored { record: group.record(b"pin", b""), ttl: None };
        let put =
            Transaction::of(&group, group.id(b"pin"), Write::new(Some(stored), Condition::Always));
        let pin = |app: crate::apps::App| async move {
            while app.request(group.head(), GroupOp::Commit(put.clone()).into()).await.is_err() {}
        };
        self.apps.spawn(outsider, 1.0, pin).forget();
        self.apps.run(world);
    }

    /// Judges the run in a ring that is healed and quiet, and returns the transfers and turns that it had.
    pub fn conclude(
        mut self,
        world: &mut World,
        outsider: Host,
        restarts: &[Restart],
    ) -> Result<u64, Violation> {
        let bank = self.bank.clone();
        let mut reading =
            self.apps.spawn(outsider, 1.0, |app| async move { bank.read(&app).await });
        let limit = world.now() + PATIENCE;
        let books = loop {
            self.apps.run_for(world, Duration::from_millis(100));
            match (&mut reading).now_or_never() {
                Some(Ok(books)) => break books,
                None if world.now() < limit => {}
                _ => return Err(Violation::Group("it could not be read in a healthy ring")),
            }
        };
        let differs = |(role, running): &(Role, Option<_>)| matches!(role, Role::Watcher(view) if running.is_some() && *view.borrow() != books);
        if self.roles.iter().any(differs) {
            return Err(Violation::Group("a watcher's view did not end equal to it"));
        }

        // A range that was restarted has given these promises up.
        let is_whole =
            |group: &Group| restarts.iter().all(|restart| !restart.range.contains(group.head()));
        let (audit, referee) = (self.bank.audit.borrow(), self.contest.referee.borrow());
        let of_bank = audit.fault.filter(|_| is_whole(&self.bank.group));
        let fault = of_bank.or(referee.fault.filter(|_| is_whole(&self.contest.group)));
        fault.map_or(Ok(audit.transfers + referee.turns), |fault| Err(Violation::Group(fault)))
    }
}
