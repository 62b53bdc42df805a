//! Failure detection: who answers, who does not, and who said goodbye.
//!
//! Suspicion is only ever a hint; no promise rests on it. Any message counts as a sign of life.
//! A peer is pinged when some part waits on it, and otherwise in a slow rotation, so that an idle
//! peer sends the same few messages whatever the size of the ring.

pub(crate) mod message;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use foldhash::HashMap;

use self::message::{Message, Standing};
use crate::{Peer, Presence, Time, io::Io, time::Alarm};

/// A peer is deaf once it has ignored this many pings, for this many times our patience.
const DEAF_PINGS: u32 = 8;
const DEAF_PATIENCE: u32 = 4;

#[derive(Default)]
struct Health {
    heard: Time,
    pinged: Time,
    /// When we sent the last ping that it has answered.
    answered: Time,
    /// How many pings it has not answered since, and when we sent the first.
    unanswered: (u32, Time),
    standing: Standing,
    /// When we last took a standing from it.
    standing_heard: Time,
    suspected: bool,
    /// It had no data folder, and its process is provably over.
    ended: bool,
    absent_since: Option<Time>,
    changed_at: Time,
}

impl Health {
    fn is_down(&self) -> bool {
        self.suspected || counts_as_down(self.standing.presence)
    }
}

fn counts_as_down(presence: Presence) -> bool {
    matches!(presence, Presence::Left | Presence::Stopped | Presence::Sick)
}

/// How long a peer that owes us an answer has been silent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Silence {
    /// For half of our patience. Others may be able to reach it.
    Long,
    /// For all of it. Unless they have `since` then, it is to be suspected.
    TooLong { since: Time },
    /// It sends us other things, and has long answered no ping. So our way to it is broken.
    Deaf,
}

pub(crate) struct Liveness {
    me: Peer,
    own: Standing,
    peers: HashMap<Peer, Health>,
    /// Peers that owe us an answer, and since when.
    probing: BTreeMap<Peer, Time>,
    /// Peers that have yet to confirm our latest standing.
    uninformed: BTreeSet<Peer>,
    rotation: Vec<Peer>,
    next_in_rotation: Time,
    next_rotation: Time,
    alarm: Alarm,
    changed: VecDeque<Peer>,
    silent: VecDeque<(Peer, Silence)>,
    /// The longest delay that another peer has told of, since this was last taken.
    slowest_disk: Duration,
}

impl Liveness {
    pub fn new(me: Peer, boot: u32, now: Time) -> Liveness {
        let mut alarm = Alarm::default();
        alarm.set(now);
        Liveness {
            me,
            own: Standing { serial: u64::from(boot) << 32, ..Standing::default() },
            peers: HashMap::default(),
            probing: BTreeMap::new(),
            uninformed: BTreeSet::new(),
            rotation: Vec::new(),
            next_in_rotation: now,
            next_rotation: now,
            alarm,
            changed: VecDeque::new(),
            silent: VecDeque::new(),
            slowest_disk: Duration::ZERO,
        }
    }

    /// Whether `peer` is silent, has exited or has stepped down.
    pub fn is_down(&self, peer: Peer) -> bool {
        self.peers.get(&peer).is_some_and(Health::is_down)
    }

    /// Whether `peer` can never vote again.
    pub fn has_ended(&self, peer: Peer) -> bool {
        self.peers.get(&peer).is_some_and(|health| health.ended)
    }

    pub fn is_suspected(&self, peer: Peer) -> bool {
        self.peers.get(&peer).is_some_and(|health| health.suspected)
    }

    /// Whether `peer` is neither down nor on its way out.
    pub fn is_staying(&self, peer: Peer) -> bool {
        !self.is_down(peer) && self.presence(peer) == Presence::Present
    }

    /// Since when `peer` has been down or stopping.
    pub fn absent_since(&self, peer: Peer) -> Option<Time> {
        self.peers.get(&peer)?.absent_since
    }

    /// Whether a message from `peer` has come after `time`.
    pub fn has_spoken_since(&self, peer: Peer, time: Time) -> bool {
        self.peers.get(&peer).is_some_and(|health| health.heard > time)
            || self.was_alive_at(peer, time)
    }

    /// Whether `peer` has answered a ping sent at `time` or later. Any other message may have been
    /// on its way since before its sender died.
    pub fn was_alive_at(&self, peer: Peer, time: Time) -> bool {
        peer == self.me || self.peers.get(&peer).is_some_and(|health| health.answered >= time)
    }

    pub fn changed_at(&self, peer: Peer) -> Time {
        self.peers.get(&peer).map_or(Time::ZERO, |health| health.changed_at)
    }

    /// Whether `peer` is late with an answer, though not yet suspected.
    pub fn is_late(&self, io: &Io, peer: Peer) -> bool {
        self.probing
            .get(&peer)
            .is_some_and(|&since| io.now - since > io.towards(peer, |timings| timings.late))
    }

    pub fn presence(&self, peer: Peer) -> Presence {
        self.peers.get(&peer).map_or(Presence::Present, |health| health.standing.presence)
    }

    pub fn set_charter_digest(&mut self, digest: u64) {
        self.own.charter = digest;
    }

    pub fn set_disk_delay(&mut self, delay: Duration) {
        self.own.disk_delay = Some(delay);
    }

    /// What `peer` last said of its disk, if it has one and is still there.
    pub fn disk_delay(&self, peer: Peer) -> Option<Duration> {
        self.peers.get(&peer).filter(|health| !health.suspected)?.standing.disk_delay
    }

    pub fn take_slowest_disk(&mut self) -> Duration {
        std::mem::take(&mut self.slowest_disk)
    }

    /// Whether everyone who answers at all has confirmed our latest standing.
    pub fn all_informed(&self) -> bool {
        self.uninformed.iter().all(|&peer| self.is_down(peer))
    }

    /// Whether we track any peer or client but ourselves. On our way out, that is all who spoke.
    pub fn tracks_others(&self) -> bool {
        self.peers.len() > usize::from(self.peers.contains_key(&self.me))
    }

    /// The next peer whose state has changed.
    pub fn poll_changed(&mut self) -> Option<Peer> {
        self.changed.pop_front()
    }

    pub fn poll_silent(&mut self) -> Option<(Peer, Silence)> {
        self.silent.pop_front()
    }

    pub fn deadline(&self) -> Time {
        self.alarm.time()
    }

    /// Tells `audience`, and everyone that we track, of a change in our plans.
    #[expect(clippy::disallowed_methods, reason = "the peers are put in order")]
    pub fn announce(&mut self, io: &mut Io, presence: Presence, mut audience: BTreeSet<Peer>) {
        self.own = Standing { serial: self.own.serial + 1, presence, ..self.own };
        // To itself a peer is never down.
        if !counts_as_down(presence) {
            self.update(io.me, io.now, |health| health.standing.presence = presence);
        }
        audience.extend(self.peers.keys());
        audience.remove(&io.me);
        self.uninformed = audience;
        for peer in self.uninformed.clone() {
            self.ping(io, peer);
        }
    }

    /// Only peers that we have had reason to ask about are tracked, until we are on our way out.
    pub fn on_heard(&mut self, io: &mut Io, peer: Peer) {
        let departing = self.own.presence != Presence::Present;
        let health = if departing {
            Some(self.peers.entry(peer).or_default())
        } else {
            self.peers.get_mut(&peer)
        };
        let Some(health) = health else { return };
        let missed_our_news = health.pinged == Time::ZERO || health.suspected;
        health.heard = io.now;
        if health.suspected {
            self.update(peer, io.now, |health| {
                health.suspected = false;
                health.ended = false;
                health.unanswered = Default::default();
            });
        }
        self.probing.remove(&peer);
        if missed_our_news && departing {
            self.uninformed.insert(peer);
            self.ping(io, peer);
        }
    }

    /// The transport could not connect to `peer`.
    pub fn on_unreachable(&mut self, peer: Peer, now: Time) {
        self.probing.remove(&peer);
        self.update(peer, now, |health| health.suspected = true);
    }

    pub fn on_ended(&mut self, peer: Peer, now: Time) {
        self.on_unreachable(peer, now);
        self.update(peer, now, |health| health.ended = true);
    }

    pub fn excuse(&mut self, peer: Peer, now: Time) {
        self.probing.entry(peer).and_modify(|since| *since = now);
        self.peers.entry(peer).and_modify(|health| health.unanswered = Default::default());
    }

    /// Takes `peer` to have left for good, until it says otherwise.
    pub fn dismiss(&mut self, peer: Peer, now: Time) {
        let presence = if self.is_down(peer) { Presence::Left } else { Presence::Leaving };
        self.update(peer, now, |health| health.standing.presence = presence);
    }

    /// Pings `peer`, unless we have done so lately and `after` that time.
    pub fn probe(&mut self, io: &mut Io, peer: Peer, after: Time) {
        let pinged = self.peers.get(&peer).map_or(Time::ZERO, |health| health.pinged);
        if pinged == Time::ZERO || pinged < after || io.now - pinged >= io.timings.ping {
            self.ping(io, peer);
        }
    }

    pub fn ping(&mut self, io: &mut Io, peer: Peer) {
        if peer == io.me {
            return;
        }
        let health = self.peers.entry(peer).or_default();
        health.pinged = io.now;
        if !health.suspected {
            let (count, since) = &mut health.unanswered;
            (*count, *since) = (*count + 1, if *count == 0 { io.now } else { *since });
            if *count > DEAF_PINGS
                && io.now - *since
                    > DEAF_PATIENCE * io.towards(peer, |timings| timings.suspect_after)
            {
                *count = 0;
                self.silent.push_back((peer, Silence::Deaf));
            }
            self.probing.entry(peer).or_insert(io.now);
            self.alarm.set(io.now + io.timings.ping);
        }
        io.send(peer, Message::Ping { standing: self.own, sent: io.now });
    }

    /// Returns the round-trip time, if the message shows it.
    pub fn on_message(&mut self, io: &mut Io, from: Peer, message: Message) -> Option<Duration> {
        let (standing, round_trip) = match message {
            Message::Ping { standing, sent } => {
                io.send(
                    from,
                    Message::Pong { standing: self.own, serial: standing.serial, echo: sent },
                );
                (standing, None)
            }
            Message::Pong { standing, serial, echo } => {
                if serial == self.own.serial {
                    self.uninformed.remove(&from);
                }
                if io.round_trips.measure(from, echo, io.now) {
                    self.ping(io, from);
                }
                (standing, Some(io.now - echo))
            }
        };
        self.slowest_disk = self.slowest_disk.max(standing.disk_delay.unwrap_or_default());
        self.update(from, io.now, |health| {
            let asked = round_trip.map(|round_trip| io.now - round_trip);
            health.answered = health.answered.max(asked.unwrap_or_default());
            if asked.is_some() {
                health.unanswered = Default::default();
            }
            // Serials go back when a whole ring is restored from a backup. A fresh answer cannot.
            if standing.serial >= health.standing.serial || asked > Some(health.standing_heard) {
                health.standing = standing;
                health.standing_heard = io.now;
            }
        });
        round_trip
    }

    /// `watched` names the peers whose failure would matter to this one.
    pub fn on_timeout(&mut self, io: &mut Io, watched: impl FnOnce() -> BTreeSet<Peer>) {
        let stalled = io.now - self.alarm.time() > io.timings.own_stall;
        if !self.alarm.take_due(io.now) {
            return;
        }
        if stalled {
            for since in self.probing.values_mut() {
                *since = io.now;
            }
        }
        let waited_on: Vec<_> = self.probing.iter().map(|(&peer, &since)| (peer, since)).collect();
        for (peer, since) in waited_on {
            let patience = io.towards(peer, |timings| timings.suspect_after);
            let give_up = since + patience;
            self.alarm.set(io.now + io.timings.ping);
            if give_up <= io.now {
                self.silent.push_back((peer, Silence::TooLong { since }));
                continue;
            }
            if io.now - since >= patience / 2 {
                self.silent.push_back((peer, Silence::Long));
            }
            self.probe(io, peer, Time::ZERO);
            self.alarm.set(give_up);
        }
        self.uninformed.retain(|peer| self.peers.get(peer).is_some_and(|known| !known.is_down()));
        for peer in self.uninformed.clone() {
            self.probe(io, peer, Time::ZERO);
        }
        if self.next_in_rotation <= io.now {
            self.rotate(io, watched);
        }
        self.alarm.set(self.next_in_rotation);
    }

    fn rotate(&mut self, io: &mut Io, watched: impl FnOnce() -> BTreeSet<Peer>) {
        let refill = self.rotation.is_empty() && io.now >= self.next_rotation;
        if refill || io.now >= self.next_rotation + io.timings.remember_well {
            self.next_rotation = io.now + io.timings.rotation;
            let watched = watched();
            self.peers.retain(|peer, health| {
                let is_well = !health.suspected && health.standing.presence == Presence::Present;
                let memory =
                    if is_well { io.timings.remember_well } else { io.timings.remember_absent };
                *peer == io.me
                    || watched.contains(peer)
                    || io.now - health.heard.max(health.pinged).max(health.changed_at) < memory
            });
            self.peers.shrink_to_fit();
            if refill {
                self.rotation.extend(watched);
                rand::seq::SliceRandom::shuffle(&mut self.rotation[..], &mut io.rng);
            }
        }
        while let Some(peer) = self.rotation.pop() {
            // Even a peer that talks all the time is pinged now and then, to measure the way to it.
            let is_due = |health: &Health| {
                io.now - health.heard >= io.timings.rotation
                    || io.now - health.pinged >= io.timings.remember_well
            };
            if peer != io.me && self.peers.get(&peer).is_none_or(is_due) {
                self.probe(io, peer, Time::ZERO);
                break;
            }
        }
        self.next_in_rotation = io.now + io.timings.ping;
    }

    fn update(&mut self, peer: Peer, now: Time, change: impl FnOnce(&mut Health)) {
        let health = self.peers.entry(peer).or_default();
        let state = |health: &Health| (health.suspected, health.ended, health.standing.presence);
        let before = state(health);
        change(health);
        if before != state(health) {
            let absent = health.is_down() || health.standing.presence == Presence::Stopping;
            health.absent_since = absent.then(|| health.absent_since.unwrap_or(now));
            health.changed_at = now;
            tracing::debug!(?peer, health.suspected, ?health.standing.presence, "peer changed");
            self.changed.push_back(peer);
        }
    }
}
