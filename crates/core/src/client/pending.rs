//! One request that has not ended yet.

use std::time::Duration;

use crate::{
    Delay, Epoch, Failure, Id, Leg, Name, Op, Peer, RequestId, SentBy, Target, Time, Timeout, View,
    io::Io, liveness::Liveness, ops::Request,
};

/// However much a link gets across for others, a request ends after this long.
const LONGEST: Duration = Duration::from_secs(900);

pub(super) enum Stage {
    /// It waits for its turn to look up. Only `if_uncached`, or in any case.
    Cold {
        if_uncached: bool,
    },
    /// A read may be a `passenger` of its lookup, and is then served where that ends.
    Locating {
        is_passenger: bool,
    },
    Sent {
        to: Peer,
        by: SentBy,
    },
    Paused,
    /// Waiting for the answer to another read of the same key.
    Sharing,
}

/// What to report if time runs out.
pub(super) struct Obstacle {
    pub failure: Failure,
    pub since: Time,
}

pub(super) struct Pending {
    pub target: Id,
    name: Option<Box<Name>>,
    pub op: Op,
    pub stage: Stage,
    pub since: Time,
    began: Time,
    timeout: Timeout,
    /// When a link was last seen to get it further.
    progressed: Time,
    pub setbacks: u32,
    pub obstacle: Option<Box<Obstacle>>,
    pub route: Vec<Leg>,
    /// Once it has taken long.
    delay: Option<Box<Delay>>,
}

impl Pending {
    pub fn new(
        Target { id: target, name }: Target,
        op: Op,
        now: Time,
        timeout: Timeout,
    ) -> Pending {
        Pending {
            target,
            name,
            delay: None,
            op,
            stage: Stage::Sharing,
            since: now,
            began: now,
            timeout,
            progressed: now,
            setbacks: 0,
            obstacle: None,
            route: Vec::new(),
        }
    }

    pub fn deadline(&self, io: &Io) -> Time {
        match self.timeout {
            Timeout::Fixed(time) => self.began + time,
            Timeout::Elastic(time) => {
                self.progressed.min(self.began + LONGEST) + time + io.timings.request_allowance
            }
        }
    }

    pub fn on_progress(&mut self, now: Time) {
        self.progressed = now;
    }

    /// Notes what stands in its way. An earlier obstacle's time counts on.
    pub fn meet(&mut self, failure: Failure, now: Time) {
        let since = self.obstacle.as_ref().map_or(now, |earlier| earlier.since);
        self.obstacle = Some(Box::new(Obstacle { failure, since }));
    }

    /// How long it has been at its stage with no sign of getting further.
    pub fn stalled_for(&self, io: &Io) -> Duration {
        io.now - self.since.max(self.progressed)
    }

    pub fn request(&self, id: RequestId, assumed: Epoch) -> Request {
        Request { id, target: self.target, assumed, op: self.op.clone(), name: self.name.clone() }
    }

    pub fn send(&mut self, io: &mut Io, id: RequestId, to: Peer, assumed: Epoch, by: SentBy) {
        self.stage = Stage::Sent { to, by };
        self.since = io.now;
        io.send(to, self.request(id, assumed));
    }

    /// The owner, or for a stale read each peer in turn that may have a copy.
    pub fn pick(&self, liveness: &Liveness, view: &View) -> Peer {
        if !self.op.is_stale() {
            return view.owner();
        }
        let reachable = view.peers().filter(|&peer| !liveness.is_down(peer));
        reachable.cycle().nth(self.setbacks as usize % 64).unwrap_or(view.owner())
    }

    fn delay(&mut self, request: RequestId) -> &mut Delay {
        let (op, time) = (self.op.name(), Duration::ZERO);
        self.delay.get_or_insert_with(|| {
            Box::new(Delay {
                request,
                op,
                time,
                looking_up: time,
                waiting: time,
                waited_for: None,
                failure: None,
            })
        })
    }

    /// Puts the time since the last call down to the stage that it is at. Sampling costs a quick request nothing.
    pub fn account(&mut self, id: RequestId, now: Time) {
        let (age, at_stage) = (now - self.began, now - self.since);
        let (is_cold, sent_to) = match self.stage {
            Stage::Cold { .. } | Stage::Locating { .. } => (true, None),
            Stage::Sent { to, .. } => (false, Some(to)),
            Stage::Paused | Stage::Sharing => (false, None),
        };
        let delay = self.delay(id);
        let time = (age - std::mem::replace(&mut delay.time, age)).min(at_stage);
        if is_cold {
            delay.looking_up += time;
        } else if sent_to.is_some() {
            (delay.waiting, delay.waited_for) = (delay.waiting + time, sent_to);
        }
    }

    /// Where its time has gone, if it was slow or has ended in a `failure`.
    pub fn take_delay(
        &mut self,
        io: &Io,
        id: RequestId,
        failure: Option<&Failure>,
    ) -> Option<Box<Delay>> {
        let is_notable = failure.is_some() || io.now - self.began > io.timings.request;
        if !is_notable || matches!(self.op, Op::Watch(..) | Op::Unwatch(_)) {
            return None;
        }
        self.account(id, io.now);
        self.delay(id).failure = failure.cloned();
        self.delay.take()
    }

    pub fn is_sent_to(&self, peer: Peer) -> bool {
        matches!(self.stage, Stage::Sent { to, .. } if to == peer)
    }

    pub fn is_fresh(&self, io: &Io) -> bool {
        self.obstacle.is_none()
            && io.now < self.deadline(io)
            && io.now - self.since < io.timings.request_probe
    }
}
