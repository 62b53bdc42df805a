//! The lab's messages as the page shows them: those in flight, and a log of those that have arrived.

use std::{
    collections::{BTreeSet, VecDeque},
    time::Duration,
};

use chordial_core::{
    Cast, Topic,
    report::{Detail, Report},
};
use chordial_gateway::overview::point;
use chordial_sim::{Flight, Host};
use serde::{Deserialize, Serialize};

use super::{changes::Changes, run::Run, simulation::Simulation};

const MOST_LOGGED: usize = 10_000;
/// The page is sent at most so many of the log, and of those in flight.
const MOST_SENT: usize = 200;
/// A large ring has a great many in flight, of which few may be shown.
const MOST_SIFTED: usize = 20_000;

/// Which messages the user wants to see.
#[derive(Clone, Deserialize, Serialize)]
pub struct Shown {
    pub topics: BTreeSet<Topic>,
    /// With none, all peers'.
    pub peers: BTreeSet<String>,
}

#[derive(Serialize)]
pub struct Told {
    from: String,
    to: String,
    from_point: Option<u32>,
    to_point: Option<u32>,
    topic: Topic,
    kind: String,
    says: String,
    /// Milliseconds since the ring had settled.
    sent: f64,
    arrives: f64,
}

#[derive(Serialize)]
pub struct Delivery {
    /// The step of the run that has delivered it.
    pub seq: u64,
    #[serde(skip)]
    pub time: Duration,
    at: f64,
    #[serde(flatten)]
    told: Told,
    changed: Vec<String>,
    lost: bool,
}

pub struct Messages {
    shown: Shown,
    pub log: VecDeque<Delivery>,
}

pub fn millis(simulation: &Simulation, time: Duration) -> f64 {
    1000.0 * time.saturating_sub(simulation.origin).as_secs_f64()
}

fn tell(simulation: &Simulation, flight: &Flight) -> Told {
    let name = |peer| simulation.directory.member(peer).to_string();
    let [from, to] = [flight.from, flight.to].map(|host| simulation.world.peer(host));
    let cast = Cast { from, to, name: &name, notation: simulation.world.settings.notation() };
    let point_of = |host| simulation.positions.get(&host)?.first().copied().map(point);
    Told {
        from: name(from),
        to: name(to),
        from_point: point_of(flight.from),
        to_point: point_of(flight.to),
        topic: flight.topic,
        kind: flight.message.to_string().chars().take_while(char::is_ascii_alphabetic).collect(),
        says: flight.message.explain(&cast),
        sent: millis(simulation, flight.sent),
        arrives: millis(simulation, flight.arrives),
    }
}

fn report(simulation: &Simulation, host: Host) -> Option<Report> {
    simulation.world.core(host).map(|core| core.report(Detail::Full))
}

impl Shown {
    fn has(&self, simulation: &Simulation, flight: &Flight) -> bool {
        let is_chosen = |host| self.peers.contains(&simulation.member(host).name);
        self.topics.contains(&flight.topic)
            && (self.peers.is_empty() || is_chosen(flight.from) || is_chosen(flight.to))
            // It will have to wait.
            && !simulation.world.is_paused(flight.to)
    }
}

impl Messages {
    pub fn new(topics: &[Topic]) -> Messages {
        let shown = Shown { topics: topics.iter().copied().collect(), peers: BTreeSet::new() };
        Messages { shown, log: VecDeque::new() }
    }

    pub fn shown(&self) -> &Shown {
        &self.shown
    }

    pub fn show(&mut self, shown: Shown) {
        self.log.retain(|Delivery { told, .. }| {
            let is_chosen = [&told.from, &told.to].iter().any(|&name| shown.peers.contains(name));
            shown.topics.contains(&told.topic) && (shown.peers.is_empty() || is_chosen)
        });
        self.shown = shown;
    }

    pub fn flying(&self, simulation: &Simulation) -> Vec<Told> {
        let shown = simulation
            .world
            .flights()
            .take(MOST_SIFTED)
            .filter(|flight| self.shown.has(simulation, flight));
        shown.take(MOST_SENT).map(|flight| tell(simulation, &flight)).collect()
    }

    pub fn since(&self, seq: u64) -> Vec<&Delivery> {
        let first = self.log.partition_point(|delivery| delivery.seq <= seq);
        self.log.range(first.max(self.log.len().saturating_sub(MOST_SENT))..).collect()
    }

    /// Takes one [step](Run::step), and logs it if it delivers a message that is shown.
    pub fn step(&mut self, run: &mut Run, limit: Duration) -> Step {
        let coming = {
            let mut simulation = run.lab.simulation();
            let horizon = simulation.horizon(limit);
            simulation.world.look_ahead();
            let flight = simulation
                .world
                .next_flight(horizon)
                .filter(|flight| self.shown.has(&simulation, flight));
            flight.map(|flight| {
                (tell(&simulation, &flight), flight.to, report(&simulation, flight.to))
            })
        };
        if !run.step(limit) {
            return Step::Nothing;
        }
        let Some((told, receiver, before)) = coming else { return Step::Unseen };
        let simulation = run.lab.simulation();
        let changed = before.as_ref().zip(report(&simulation, receiver)).map(|(before, after)| {
            let name = |peer| simulation.directory.member(peer).to_string();
            let notation = simulation.world.settings.notation();
            Changes { before, after: &after, name: &name, notation }.sentences()
        });
        if self.log.len() == MOST_LOGGED {
            self.log.pop_front();
        }
        self.log.push_back(Delivery {
            seq: run.steps,
            time: simulation.world.now(),
            at: told.arrives,
            told,
            changed: changed.unwrap_or_default(),
            lost: before.is_none(),
        });
        Step::Logged
    }
}

/// What a step has come to.
#[derive(PartialEq)]
pub enum Step {
    /// Nothing was due.
    Nothing,
    Unseen,
    Logged,
}
