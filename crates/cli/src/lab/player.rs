//! Plays the lab for the dashboard: at a speed, one message at a time, or backwards.

use std::{
    cell::RefCell,
    rc::Rc,
    time::{Duration, Instant},
};

use anyhow::Result;
use chordial_core::Topic;
use chordial_gateway::Problem;
use chordial_testnet::Options;
use futures::{FutureExt, Stream, StreamExt, channel::oneshot};
use serde::Deserialize;
use serde_json::json;

use super::{
    messages::{Messages, Shown, Step, millis},
    run::Run,
};
use crate::{
    dashboard::{self, Answer, Ask, Question},
    exit,
    script::{self, Journal, Line, Script},
};

/// A ring up to this size opens paused and slow, so that each message can be followed.
const SMALL_RING: usize = 64;
const SLOW: f64 = 0.02;
const SPEEDS: std::ops::RangeInclusive<f64> = 0.0001..=1000.0;
/// While it plays: the real time between two slices, and the most that one takes.
const REST: Duration = Duration::from_millis(5);
const SLICE: Duration = Duration::from_millis(30);
/// To describe a message costs far more than to deliver it, and nobody reads more than this.
const LOGGED_IN_A_SLICE: usize = 32;
/// A step forward looks for a message for at most this virtual time, and this real time.
const STEP_LIMIT: Duration = Duration::from_secs(60);
const STEP_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Order {
    Play(bool),
    Speed(f64),
    Step(Direction),
    Show(Shown),
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    Forward,
    Back,
}

/// A command of the user's, and the moment of the run at which it was given.
#[derive(Clone)]
struct Given {
    steps: u64,
    time: Duration,
    line: Line,
    /// The page's request, until it has been answered.
    reply: Rc<RefCell<Option<oneshot::Sender<Answer>>>>,
}

pub struct Player {
    options: Options,
    script: Rc<Script>,
    run: Run,
    journal: Rc<Journal>,
    given: Vec<Given>,
    messages: Messages,
    is_playing: bool,
    speed: f64,
    /// The speed that the processor has lately allowed.
    actual_speed: f64,
    last_slice: Instant,
    /// Rises whenever the ring may have changed by a jump, so that a paused page looks again.
    revision: u64,
}

/// A new run, with `script` set going.
fn begin(options: &Options, script: &Rc<Script>) -> Result<(Run, Rc<Journal>)> {
    let mut run = Run::start(options)?;
    let journal = Rc::new(Journal::new(&options.flags(), &script.lines, Duration::ZERO));
    let (lab, script, kept) = (run.lab.clone(), script.clone(), journal.clone());
    run.spawn(async move {
        if let Err(error) =
            script::play(&script.lines, async |line| journal.perform(&lab, line).await).await
        {
            journal.stop(&exit::message(&error));
        }
    });
    Ok((run, kept))
}

impl Player {
    pub fn new(options: Options, script: Rc<Script>) -> Result<Player> {
        let (run, journal) = begin(&options, &script)?;
        let is_small = options.peers <= SMALL_RING;
        let topics = [Topic::Lookups, Topic::Requests, Topic::Ring, Topic::Copies];
        Ok(Player {
            options,
            script,
            run,
            journal,
            given: Vec::new(),
            messages: Messages::new(if is_small { &topics } else { &topics[..2] }),
            is_playing: !is_small,
            speed: if is_small { SLOW } else { 1.0 },
            actual_speed: 0.0,
            last_slice: Instant::now(),
            revision: 0,
        })
    }

    pub async fn serve(
        mut self,
        mut questions: impl Stream<Item = Question> + Unpin,
    ) -> Result<()> {
        loop {
            let rested = tokio::time::sleep_until((self.last_slice + REST).into());
            tokio::select! {
                Some(question) = questions.next() => self.on_question(question)?,
                () = rested, if self.is_playing => self.play_a_slice(),
                else => return Ok(()),
            }
        }
    }

    fn on_question(&mut self, (ask, reply): Question) -> Result<()> {
        let lab = self.run.lab.clone();
        let answer = match ask {
            Ask::Look(look) => look
                .answer(&lab, &lab, &self.journal)
                .now_or_never()
                .expect("a look takes no virtual time"),
            Ask::Run(line) => {
                let reply = Rc::new(RefCell::new(Some(reply)));
                self.give(Given {
                    steps: self.run.steps,
                    time: self.run.now(),
                    line: *line,
                    reply,
                });
                return Ok(());
            }
            Ask::Lab { order: Some(Order::Speed(speed)), .. } if !SPEEDS.contains(&speed) => {
                Err(Problem::bad_request(format!(
                    "a speed is from {} to {}",
                    SPEEDS.start(),
                    SPEEDS.end()
                )))
            }
            Ask::Lab { after, order } => {
                order.map(|order| self.obey(order)).transpose()?;
                self.describe(after)
            }
        };
        let _ = reply.send(answer);
        Ok(())
    }

    fn give(&mut self, given: Given) {
        if !self.journal.is_full() {
            self.given.push(given.clone());
        }
        let (lab, journal) = (self.run.lab.clone(), self.journal.clone());
        self.run.spawn(async move {
            let outcome = journal.perform(&lab, &given.line).await;
            if let Some(reply) = given.reply.take() {
                let _ = reply.send(dashboard::of_outcome(&outcome));
            }
        });
        self.revision += 1;
    }

    fn obey(&mut self, order: Order) -> Result<()> {
        match order {
            Order::Play(is_playing) => {
                (self.is_playing, self.last_slice) = (is_playing, Instant::now());
            }
            Order::Speed(speed) => (self.speed, self.actual_speed) = (speed, 0.0),
            Order::Show(shown) => self.messages.show(shown),
            Order::Step(direction) => {
                self.is_playing = false;
                self.revision += 1;
                match direction {
                    Direction::Forward => self.step_forward(),
                    Direction::Back => self.step_back()?,
                }
            }
        }
        Ok(())
    }

    fn play_a_slice(&mut self) {
        let (began, from) = (Instant::now(), self.run.now());
        let passed = began - self.last_slice;
        // What the processor could not keep up with is not made up for later.
        let limit = from + passed.min(4 * SLICE).mul_f64(self.speed);
        let mut logged = 0;
        while began.elapsed() < SLICE {
            let step = match logged {
                ..LOGGED_IN_A_SLICE => self.messages.step(&mut self.run, limit),
                _ if self.run.step(limit) => Step::Unseen,
                _ => Step::Nothing,
            };
            match step {
                Step::Nothing => break,
                Step::Unseen => {}
                Step::Logged => logged += 1,
            }
        }
        let reached = (self.run.now() - from).div_duration_f64(passed);
        // An average over about the last second.
        let weight = if self.actual_speed > 0.0 { passed.as_secs_f64().min(1.0) } else { 1.0 };
        self.actual_speed += weight * (reached - self.actual_speed);
        self.last_slice = began;
    }

    fn step_forward(&mut self) {
        let (began, limit) = (Instant::now(), self.run.now() + STEP_LIMIT);
        while self.messages.step(&mut self.run, limit) == Step::Unseen
            && began.elapsed() < STEP_PATIENCE
        {}
    }

    /// To the last message or command before this moment, or else to the start.
    fn step_back(&mut self) -> Result<()> {
        let messages = self.messages.log.iter().map(|delivery| (delivery.seq, delivery.time));
        let moments = messages.chain(self.given.iter().map(|given| (given.steps, given.time)));
        let earlier = moments.filter(|&(steps, _)| steps < self.run.steps).max();
        let (steps, time) = earlier.unwrap_or((0, self.run.lab.simulation().origin));
        self.messages.log.retain(|delivery| delivery.seq <= steps);

        (self.run, self.journal) = begin(&self.options, &self.script)?;
        for given in
            std::mem::take(&mut self.given).into_iter().filter(|given| given.steps <= steps)
        {
            self.run.go_to(given.steps, given.time);
            self.give(given);
        }
        self.run.go_to(steps, time);
        Ok(())
    }

    fn describe(&self, after: u64) -> Answer {
        let simulation = self.run.lab.simulation();
        dashboard::of(json!({
         "now": millis(&simulation, simulation.world.now()),
         "playing": self.is_playing,
         "speed": self.speed,
         "actual_speed": self.actual_speed,
         "can_go_back": self.run.steps > 0,
         "revision": self.revision,
         "show": self.messages.shown(),
         "flying": self.messages.flying(&simulation),
         "log": self.messages.since(after),
         "last_seq": self.messages.log.back().map_or(0, |delivery| delivery.seq),
        }))
    }
}
