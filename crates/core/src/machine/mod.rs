//! The core's top type. This file hands each input to the part that it is for, and [`wiring`]
//! passes on whatever the parts then have to tell each other.

/// The parts that replication borrows.
macro_rules! env {
    ($core:expr) => {
        &mut Env {
            io: &mut $core.io,
            liveness: &$core.liveness,
            store: &mut $core.store,
            witness: &$core.witness,
        }
    };
}

mod charter;
mod deferred;
mod departure;
mod disk;
mod founding;
mod inspect;
mod links;
mod queries;
#[cfg(test)]
mod tests;
mod vetting;
mod wiring;

use std::{collections::BTreeSet, time::Duration};

use bytes::Bytes;

use self::{charter::Kept, deferred::Deferred};
pub use self::{inspect::LocalPage, links::Handshake};
use crate::{
    Call, DiskError, Ending, Failure, Id, Op, Outcome, Output, Peer, Positions, Profile, Query,
    RequestId, Rows, Settings, Slot, SpanContext, Step, Target, Time, Timeout, Timings,
    charter::Charter,
    chord::{Chord, Options},
    client::Client,
    control::{Proxied, Queries, Reservation},
    disk_health::DiskHealth,
    io::Io,
    liveness::Liveness,
    lives::{OwnLife, Witness},
    membership::Membership,
    ops::Reply,
    paths::{DEFAULT_MAX_LINKS, Paths},
    placement::{Placer, zones::EveryZone},
    replication::{Env, Replication},
    spans::Spans,
    store::Store,
    time::Alarm,
    wire::format1,
};

/// A caller's lookup that is lost is made again this often. Every other asker has its own timer.
const LOOKUP_RETRIES: u8 = 2;

/// Who wants a lookup.
#[derive(Clone, Copy)]
enum Asker {
    Caller(RequestId),
    Client(RequestId),
    Placer,
    Replication,
}

/// What a [`Core`] is told of its disk at the start.
pub struct Disk {
    /// The protocol state that it holds.
    pub rows: Rows,
    /// The bytes of its records to keep in memory.
    pub cache: u64,
}

/// What a [`Core`] starts from.
pub struct Config {
    /// Who it is.
    pub me: Peer,
    /// Its ring's settings.
    pub settings: Settings,
    /// Seeds all its randomness. It must differ from one start to the next.
    pub seed: u64,
    /// Its disk. With none, it keeps its records in memory.
    pub disk: Option<Disk>,
    /// Its periods and timeouts.
    pub timings: Timings,
    /// The generation of a ring that it founds. If each founding has a greater one, then versions
    /// and epochs go on rising when a ring is founded again.
    pub generation: u32,
    /// Whether it agrees to [`Query::CutOff`], as only a peer under test should.
    pub obeys_faults: bool,
    /// The most links that it keeps to other peers.
    pub max_links: usize,
}

impl Config {
    /// For a peer with no disk.
    pub fn new(me: Peer, settings: Settings, seed: u64) -> Config {
        Config {
            me,
            settings,
            seed,
            disk: None,
            timings: Timings::default(),
            generation: 0,
            obeys_faults: false,
            max_links: DEFAULT_MAX_LINKS,
        }
    }
}

/// Why a core cannot start on its disk.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StartError {
    /// It cannot be read.
    #[error(transparent)]
    Disk(#[from] DiskError),
    /// It must not run as this peer again. As another peer it may, and keeps its records as old copies.
    #[error("the peer has ended for good: {0:?}")]
    Ended(Ending),
}

/// One peer or client of a ring.
///
/// After any call that takes the time, drain [`Core::poll_output`] and [`Core::take_batch`], and
/// call [`Core::on_timeout`] at [`Core::deadline`]. A new core is a client until it is told to
/// found or join, unless its disk shows that it was a member.
pub struct Core {
    io: Io,
    liveness: Liveness,
    paths: Paths,
    store: Store,
    disk_health: DiskHealth,
    life: OwnLife,
    witness: Witness,
    kept: Kept,
    /// What has come before our life, or our ring, has begun.
    deferred: Deferred,
    /// What is to leave once a lineage that we started is on disk.
    withheld: Deferred,
    chord: Chord<Asker>,
    placer: Placer,
    replication: Replication,
    client: Client,
    queries: Queries,
    membership: Membership,
    proxied: Proxied,
    spans: Spans,
    reservation: Reservation,
    /// It is yet to be told whom it founds its ring with.
    awaits_founders: bool,
    generation: u32,
    obeys_faults: bool,
    cut_off: BTreeSet<Peer>,
    /// Only for reports.
    relayed: Vec<(Peer, Peer)>,
    /// Chord's lists have changed, and replication is not yet due to hear of it.
    placements_changed: bool,
    placements: Alarm,
    checkpoint: Alarm,
}

impl Core {
    /// Starts a core, and returns it to the ring if it was a member.
    pub fn new(
        Config { me, settings, seed, disk, timings, generation, obeys_faults, max_links }: Config,
        now: Time,
    ) -> Result<Core, StartError> {
        let (cache, rows) = disk.map(|disk| (disk.cache, disk.rows)).unzip();
        let mut rows = rows.unwrap_or_default();
        let migration = format1::migrate(&mut rows)?;
        let mut store = Store::new(cache, &rows, now)?;
        store.save_all(migration);
        match rows.get::<(Peer, Ending)>(Slot::Ended)? {
            Some((peer, ending)) if peer == me => return Err(StartError::Ended(ending)),
            Some(_) => {
                // What the old peer saw of others may be from a past that the ring has disowned.
                let is_the_old_peers = |slot: &Slot, _: &mut _| {
                    matches!(slot, Slot::Ended | Slot::Profile | Slot::Lives | Slot::Witnessed(_))
                };
                for (slot, _) in rows.0.extract_if(.., is_the_old_peers) {
                    store.erase(slot);
                }
            }
            None => {}
        }
        let boot = rows.get::<u32>(Slot::Boots)?.unwrap_or(0) + 1;
        store.save(Slot::Boots, &boot);
        let kept = Kept::new(rows.get(Slot::Charter)?.unwrap_or_default(), settings);
        let settings = kept.charter.amendments.over(settings);
        let mut io = Io::new(me, settings, timings, seed, now);
        let liveness = Liveness::new(me, boot, now);
        let witness = Witness::restore(store.is_durable().then_some(me), &rows)?;
        let replication = Replication::restore(
            &mut Env { io: &mut io, liveness: &liveness, store: &mut store, witness: &witness },
            &rows,
        )?;
        let contacts: Vec<Peer> = rows.get(Slot::Contacts)?.unwrap_or_default();
        let mut known = replication.peers();
        known.remove(&me);
        // In a ring that keeps one replica, a peer shares no view. Its neighbours still know it.
        let roll = if known.is_empty() {
            contacts.iter().copied().filter(|&peer| peer != me).collect()
        } else {
            known.clone()
        };
        known.extend(contacts);
        let life = OwnLife::restore(&mut io, &store, &rows, roll)?;
        let mut core = Core {
            paths: Paths::new(&io, max_links, life.lives().cloned()),
            life,
            witness,
            kept,
            deferred: Deferred::default(),
            withheld: Deferred::default(),
            disk_health: DiskHealth::default(),
            chord: Chord::new(&io, Box::new(EveryZone::new(me, &settings))),
            placer: Placer::default(),
            client: Client::new(&mut io),
            io,
            liveness,
            store,
            replication,
            queries: Queries::default(),
            membership: Membership::default(),
            proxied: Proxied::default(),
            spans: Spans::new(seed),
            reservation: Reservation::default(),
            awaits_founders: false,
            generation,
            obeys_faults,
            cut_off: BTreeSet::new(),
            relayed: Vec::new(),
            placements_changed: false,
            placements: Alarm::default(),
            checkpoint: Alarm::default(),
        };

        if core.store.is_durable() {
            core.disk_health.next_look.set(now);
        }
        core.follow_charter(&Charter::default());
        core.call_on(known);
        if let Some(profile) = rows.get::<Profile>(Slot::Profile)? {
            core.chord.rejoin(&mut core.io, &core.liveness, profile);
        }
        core.settle();
        Ok(core)
    }

    /// Joins through whichever peers [`Core::on_contact`] names. It never founds a ring.
    pub fn join(&mut self, now: Time, weight: f64, positions: Positions) {
        self.io.now = now;
        if let Some(profile) = self.placer.place(&mut self.io, weight, positions) {
            self.chord.join(&mut self.io, &self.liveness, profile);
        }
        self.settle();
    }

    /// Hands everything over. It ends in [`Output::Departed`] or [`Output::LastPeer`].
    pub fn leave(&mut self, now: Time) {
        self.io.now = now;
        if !self.begin_leave() {
            self.io.emit(Output::LastPeer);
        }
        self.settle();
    }

    /// Steps out of all views and keeps the data, to be back soon. It ends in [`Output::Departed`].
    pub fn stop(&mut self, now: Time) {
        self.io.now = now;
        self.begin_stop();
        self.settle();
    }

    /// Starts a request. It ends in [`Output::Done`].
    pub fn request(
        &mut self,
        now: Time,
        target: Id,
        op: Op,
        timeout: impl Into<Timeout>,
    ) -> RequestId {
        self.request_in(None, now, target.into(), op, timeout.into())
    }

    /// The same as part of a trace. Each peer that it involves then gives [`Output::Spans`].
    pub fn request_in(
        &mut self,
        trace: Option<SpanContext>,
        now: Time,
        target: Target,
        op: Op,
        timeout: Timeout,
    ) -> RequestId {
        self.io.now = now;
        let (step, place) = (Step::asking(&op), target.id);
        let id = self.client.submit(&mut self.io, &self.liveness, target, op, timeout);
        if let Some(parent) = trace {
            self.spans.on_asked(&self.io, parent, id, step, place);
        }
        self.settle();
        id
    }

    /// Starts a cold lookup, here or at `via`. It ends in [`Output::LookedUp`].
    pub fn look_up(&mut self, now: Time, target: Id, via: Option<Peer>, traced: bool) -> RequestId {
        self.io.now = now;
        let id = self.client.next_id();
        let how = Options {
            via,
            traced,
            request: Some(id),
            retries: LOOKUP_RETRIES,
            ..Options::default()
        };
        self.chord.look_up(&mut self.io, &self.liveness, Asker::Caller(id), target, how);
        self.settle();
        id
    }

    /// Asks something of one peer. It ends in [`Output::Answered`].
    pub fn query(&mut self, now: Time, peer: Peer, query: Query, timeout: Duration) -> RequestId {
        self.query_in(None, now, peer, query, timeout)
    }

    /// The same, where a [`Query::Run`] is part of a trace.
    pub fn query_in(
        &mut self,
        trace: Option<SpanContext>,
        now: Time,
        peer: Peer,
        query: Query,
        timeout: Duration,
    ) -> RequestId {
        self.io.now = now;
        let id = self.client.next_id();
        if let (Some(parent), Query::Run(target, op, _)) = (trace, &query) {
            self.spans.on_asked(&self.io, parent, id, Step::asking(op), target.id);
        }
        self.queries.ask(&mut self.io, id, peer, query, timeout);
        self.settle();
        id
    }

    /// Starts a watch, which gives [`Output::Changed`], or [`Output::Done`] if it cannot start.
    pub fn watch(&mut self, now: Time, target: impl Into<Target>) -> RequestId {
        let watch = self.client.watch(target.into(), now);
        self.on_timeout(now);
        watch
    }

    /// Ends a watch.
    pub fn unwatch(&mut self, now: Time, watch: RequestId) {
        self.io.now = now;
        self.client.unwatch(&mut self.io, &self.liveness, watch);
        self.settle();
    }

    /// Answers an [`Output::Call`]. [`Failure::NoHandler`] and [`Failure::TimedOut`] say that it
    /// was not acted on; the asker tries again after the latter.
    pub fn answer_call(&mut self, now: Time, call: &Call, answer: Result<Bytes, Failure>) {
        self.io.now = now;
        let reply = match answer {
            Ok(answer) => Reply::Done {
                outcome: Outcome::Answer(answer),
                view: Some(call.view.clone()),
                hot: false,
            },
            Err(Failure::NoHandler) => Reply::NoHandler,
            Err(Failure::TimedOut) => Reply::Retry,
            Err(_) => Reply::Lost,
        };
        self.io.send(call.from, reply.to(call.request));
        self.settle();
    }

    /// The transport has reached `peer` by an address from the ticket.
    pub fn on_contact(&mut self, now: Time, peer: Peer) {
        self.io.now = now;
        if !self.chord.has_a_way_in(&self.liveness) {
            self.placer.on_way_in(now);
        }
        self.chord.on_contact(&mut self.io, &self.liveness, peer);
        self.settle();
    }

    /// Finds out whether `peer` is still there. If not, [`Output::Suspected`] follows.
    pub fn probe(&mut self, now: Time, peer: Peer) {
        self.io.now = now;
        self.liveness.probe(&mut self.io, peer, Time::ZERO);
        self.settle();
    }

    /// The transport has been too busy to hear `peer`, so its silence so far does not count.
    pub fn excuse(&mut self, now: Time, peer: Peer) {
        self.liveness.excuse(peer, now);
    }

    /// When [`Core::on_timeout`] is next due.
    pub fn deadline(&self) -> Time {
        let parts = [
            self.paths.deadline(),
            self.chord.deadline(),
            self.placer.deadline(),
            self.replication_deadline(),
            self.client.deadline(),
            self.spans.deadline(),
            self.queries.deadline(),
            self.life.deadline(self.io.now),
        ];
        let own =
            [self.membership.alarm, self.placements, self.checkpoint, self.disk_health.next_look]
                .map(Alarm::time);
        parts.into_iter().chain(own).fold(self.liveness.deadline(), Time::min)
    }

    fn replication_deadline(&self) -> Time {
        let takes_part = self.life.is_living() && !self.membership.has_stepped_down();
        if takes_part { self.replication.deadline() } else { Time::NEVER }
    }

    /// Does whatever is due. Calling it early does no harm.
    pub fn on_timeout(&mut self, now: Time) {
        self.io.now = now;
        // Bursts are rare, and their room is worth having back.
        self.io.outputs.shrink_to(16);
        self.io.outbox.shrink_to(16);
        let routing = self.io.settings.routing;
        self.liveness
            .on_timeout(&mut self.io, || &self.chord.watched(routing) | &self.replication.peers());
        self.spans.on_timeout(&mut self.io);
        self.paths.on_timeout(&mut self.io, &self.liveness);
        self.sweep_links();
        self.chord.on_timeout(&mut self.io, &self.liveness);
        self.client.on_timeout(&mut self.io, &self.liveness);
        // Any link may have swallowed the answer. A member's are pinged in rotation, and a client's are not.
        if std::mem::take(&mut self.client.has_lost_a_lookup) && !self.has_place() {
            for peer in self.paths.linked() {
                self.io.probe(peer);
            }
        }
        self.queries.on_timeout(&mut self.io, &self.liveness);
        if self.placements.take_due(now) {
            self.pass_placements();
        }
        if self.membership.alarm.take_due(now) {
            self.advance_departure();
        }
        if self.disk_health.next_look.take_due(now) {
            self.look_at_disk();
        }
        if self.checkpoint.take_due(now) {
            self.store.checkpoint(now);
            self.replication.checkpoint(env!(self));
            self.witness.prune(&mut self.store, || self.replication.peers());
            self.witness.save(&mut self.store);
            self.checkpoint.set(now + self.io.timings.checkpoint);
        }
        self.settle();
    }

    /// The next thing to do or to know. After a [`Core::failure`] there is none.
    pub fn poll_output(&mut self) -> Option<Output> {
        while let Some(output) =
            self.io.outputs.pop_front().filter(|_| self.store.failure().is_none())
        {
            match output {
                Output::Send(to, _) if self.cut_off.contains(&to) => {}
                // Its span goes first, so that whoever has the result has the whole trace.
                Output::Done(id, _) | Output::Answered(id, _) if self.spans.is_asking(id) => {
                    let spans = self.spans.on_ended(&self.io, id, &output);
                    self.io.outputs.push_front(output);
                    return Some(spans);
                }
                output => return Some(output),
            }
        }
        None
    }
}
