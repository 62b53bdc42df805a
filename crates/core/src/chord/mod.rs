//! Chord, after Stoica et al., "Chord: A Scalable Peer-to-peer Lookup Protocol for Internet
//! Applications" (2003), with the corrections of Zave, "Reasoning About Identifier Spaces" (2017).
//!
//! | The paper | Here |
//! |---|---|
//! | A node, with its `successor` and `predecessor` | [`position`], [`ring`] |
//! | `create` | [`Chord::create`] |
//! | `join` | [`join`] |
//! | `stabilize`, `notify`, `check_predecessor` | [`stabilize`] |
//! | `fix_fingers` | [`fingers`] |
//! | `update_others` | [`dependants`] |
//! | `find_successor`, `closest_preceding_node` | [`lookup`] |
//!
//! Lookups follow the paper in a *textbook* ring. By default [`proximity`] takes the place of
//! `closest_preceding_node`, and routes both ways round.
//!
//! Three things differ throughout. A peer may sit at several *positions*, each of them a node of the
//! paper. A remote call is two [`message`]s, since nothing here can wait. And a failed peer is not
//! noticed by the call that fails: whoever waits on it asks the failure detector to probe it.
//!
//! Invariant: once changes stop, every position's lists are its true neighbours, and every lookup
//! ends at its target's successor. Until then an answer is a hint. Chord knows nothing of the data.
//!
//! This file hands each message and timeout to its procedure, and their results to each other.

mod contacts;
mod dependants;
mod fingers;
mod hops;
pub(crate) mod join;
mod lookup;
pub(crate) mod message;
pub(crate) mod position;
mod position_set;
mod proximity;
pub(crate) mod ring;
mod stabilize;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

pub(crate) use self::hops::Options;
use self::{
    contacts::Contacts,
    dependants::Dependants,
    fingers::Fingers,
    hops::Lookups,
    join::{Join, Step},
    lookup::Tables,
    message::{Lookup, LookupResult, Message},
    position::{Position, Profile},
    ring::{ListExtension, Ring},
    stabilize::Stabilizer,
};
use crate::{Id, Mark, Peer, Routing, Time, io::Io, liveness::Liveness, report::RoutingState};

/// What Chord tells the layers above. `A` names whoever asked for a lookup.
pub(crate) enum Event<A> {
    /// The lookup of this id has ended, with `None` if no peer answered.
    LookedUp(A, Id, Option<Box<LookupResult>>),
    /// This lookup has ended here.
    Arrived(Box<Lookup>),
    /// These are now our positions.
    Published(Arc<Profile>),
    /// Each neighbour has confirmed our positions, or been given up on.
    Joined,
    /// The lists of some of our positions are not what they were.
    ListsChanged,
    /// Another peer has taken over this one's positions.
    Replaced(Peer),
}

/// What a lookup is for.
#[derive(Clone, Copy)]
enum Purpose<A> {
    Asked(A),
    Join,
    FixFinger,
    /// It goes through this peer, which was lost and has answered again.
    MergeRings(Peer),
}

/// One peer's part in the ring.
pub(crate) struct Chord<A> {
    ring: Ring,
    join: Option<Join>,
    stabilizer: Stabilizer,
    fingers: Fingers,
    dependants: Dependants,
    lookups: Lookups<Purpose<A>>,
    contacts: Contacts,
    events: VecDeque<Event<A>>,
}

/// What a lookup is routed by.
macro_rules! tables {
    ($chord:expr, $liveness:expr) => {
        Tables {
            ring: &$chord.ring,
            fingers: &$chord.fingers,
            contacts: &$chord.contacts,
            liveness: $liveness,
        }
    };
}

impl<A: Copy> Chord<A> {
    pub fn new(io: &Io, extension: Box<dyn ListExtension>) -> Chord<A> {
        Chord {
            ring: Ring::new(io.me, io.settings.successors, extension),
            join: None,
            stabilizer: Stabilizer::default(),
            fingers: Fingers::default(),
            dependants: Dependants::default(),
            lookups: Lookups::new(),
            contacts: Contacts::default(),
            events: VecDeque::new(),
        }
    }

    /// The paper's `create`: takes positions with nobody to ask first. Zave asks for r + 1 peers from
    /// the start, so that no list is short. Here a short list simply holds every peer.
    pub fn create(&mut self, io: &mut Io, liveness: &Liveness, profile: Profile) {
        self.join = None;
        // A peer that we were told of may be creating a ring too, and the two must find each other.
        for peer in self.contacts.ways_in().collect::<Vec<_>>() {
            self.contacts.keep_trying(io, peer);
        }
        self.publish(io, liveness, Arc::new(profile));
        self.events.push_back(Event::Joined);
        self.follow_up(io, liveness);
    }

    /// Takes in peers that create the ring together with us, on the word of their common plan.
    pub fn add_founders(
        &mut self,
        io: &mut Io,
        liveness: &Liveness,
        others: impl Iterator<Item = (Peer, Arc<Profile>)>,
    ) {
        for (peer, profile) in others {
            self.ring.insert(peer, profile, io.now);
        }
        self.follow_up(io, liveness);
    }

    /// The paper's `join`, through any peer that [`Chord::on_contact`] has named. A member may
    /// call it too, to move.
    pub fn join(&mut self, io: &mut Io, liveness: &Liveness, profile: Profile) {
        self.join = Some(Join::new(&mut self.ring, profile, io.now, Time::NEVER));
        self.follow_up(io, liveness);
    }

    /// Returns to positions that we held before. The others may be starting too, so if none
    /// answers soon we go ahead.
    pub fn rejoin(&mut self, io: &mut Io, liveness: &Liveness, profile: Profile) {
        let was_alone = self.contacts.ways_in().next().is_none();
        let publish_by = if was_alone { io.now } else { io.now + io.timings.rejoin };
        self.join = Some(Join::new(&mut self.ring, profile, io.now, publish_by));
        self.follow_up(io, liveness);
    }

    /// Gives up our positions, but keeps the lists to find whoever takes over. The others hear of
    /// it through the failure detector.
    pub fn leave(&mut self, io: &mut Io) {
        self.join = None;
        self.ring.remove(io.me);
        self.dependants.update_others(io, &self.ring);
        self.events.push_back(Event::ListsChanged);
    }

    /// The ring's settings have changed, and with them what the lists must hold.
    pub fn refit_lists(
        &mut self,
        io: &mut Io,
        liveness: &Liveness,
        extension: Box<dyn ListExtension>,
    ) {
        self.ring.refit_lists(io.settings.successors, extension);
        self.follow_up(io, liveness);
    }

    /// Starts the paper's `find_successor`. It ends in [`Event::LookedUp`].
    pub fn look_up(&mut self, io: &mut Io, liveness: &Liveness, asker: A, id: Id, how: Options) {
        self.lookups.start(io, tables!(self, liveness), Purpose::Asked(asker), id, how);
        self.follow_up(io, liveness);
    }

    pub fn on_message(&mut self, io: &mut Io, liveness: &Liveness, from: Peer, message: Message) {
        match message {
            Message::Notify { profile, sent } => {
                self.on_profile(io, liveness, from, profile);
                io.send(from, Message::Notified { profile: self.ring.own().cloned(), echo: sent });
            }
            Message::Notified { profile, echo } => {
                self.stabilizer.on_notified(&mut self.ring, from, profile.as_deref(), echo);
                self.on_profile(io, liveness, from, profile);
                self.ring.set_round_trip(from, Some(io.now - echo));
            }
            Message::Stabilize { at } => {
                self.stabilizer.on_stabilize(io, liveness, &self.ring, from, at);
            }
            Message::Neighbours { at, positions } => {
                self.stabilizer.on_neighbours(io, liveness, &self.ring, from, at, positions);
            }
            Message::Doubt(peer) if self.ring.profile(peer).is_some() => io.probe(peer),
            Message::Doubt(_) => {}
            Message::FixFinger(target) => {
                self.fingers.fix_by(target, io.now + io.timings.stabilize_soon);
            }
            Message::FindSuccessor(nonce, lookup) => {
                let is_ours = |id| self.ring.has(Position { id, peer: io.me });
                if self.ring.own().is_some() && !lookup.aimed_at.is_none_or(is_ours) {
                    // The sender takes us to sit where we no longer do.
                    self.stabilizer.meet(io, liveness, &self.ring, from);
                }
                self.lookups.on_lookup(io, tables!(self, liveness), from, nonce, *lookup);
            }
            Message::Taken(nonce) => {
                self.contacts.set_placeless(from, false);
                self.lookups.on_taken(io, from, nonce);
            }
            Message::Declined(nonce) | Message::NoPlace(nonce) => {
                self.contacts.set_placeless(from, matches!(message, Message::NoPlace(_)));
                self.lookups.on_declined(io, tables!(self, liveness), from, nonce);
            }
            Message::Successor(nonce, result) => {
                self.lookups.on_result(io, tables!(self, liveness), nonce, result);
            }
        }
        self.follow_up(io, liveness);
    }

    /// `peer` has said where it sits, in a `Notify` or in the answer to ours.
    fn on_profile(
        &mut self,
        io: &mut Io,
        liveness: &Liveness,
        peer: Peer,
        profile: Option<Arc<Profile>>,
    ) {
        let Some(profile) = profile else { return };
        let replaces = profile.replaces;
        if !stabilize::on_notify(io, liveness, &mut self.ring, peer, profile) {
            return;
        }
        self.events.extend(replaces.map(Event::Replaced));
        // If it lives in a ring of its own, its way to our position finds our neighbours there.
        if self.contacts.take_lost(peer)
            && let Some(own) = self.ring.neighbourhoods().first()
        {
            io.mark(Mark::LostNeighbourFound);
            let via = Options { via: Some(peer), ..Options::default() };
            self.lookups.start(io, tables!(self, liveness), Purpose::MergeRings(peer), own.id, via);
        }
    }

    /// The failure detector has changed its mind about `peer`.
    pub fn on_peer_changed(&mut self, io: &mut Io, liveness: &Liveness, peer: Peer) {
        if peer == io.me {
            // To itself a peer never fails.
        } else if !liveness.is_staying(peer) {
            self.on_peer_gone(io, liveness, peer);
        } else if !self.ring.neighbourhoods().is_empty() {
            self.stabilizer.notify(io, &self.ring, peer);
        }
        self.follow_up(io, liveness);
    }

    /// It has failed, or is on its way out. The next entry of each list moves up in its place.
    fn on_peer_gone(&mut self, io: &mut Io, liveness: &Liveness, peer: Peer) {
        let profile = self.ring.remove(peer);
        if liveness.presence(peer).is_for_good() {
            self.contacts.take_lost(peer);
        } else if profile.is_some() {
            self.contacts.add_lost(io, peer, profile);
        }
        self.stabilizer.on_peer_gone(peer);
        self.fingers.on_peer_gone(io, &mut self.ring, peer);
        if liveness.is_down(peer) {
            self.lookups.on_peer_down(io, tables!(self, liveness), peer);
        }
    }

    /// We have been told of `peer` as a way into the ring: the paper's `n'`.
    pub fn on_contact(&mut self, io: &mut Io, liveness: &Liveness, peer: Peer) {
        if !self.has_a_way_in(liveness)
            && let Some(join) = &mut self.join
        {
            join.wanted.retry_now(io.now);
        }
        self.contacts.add_way_in(peer);
        if self.ring.own().is_some() && self.ring.profile(peer).is_none() {
            self.contacts.keep_trying(io, peer);
        }
        self.follow_up(io, liveness);
    }

    /// `peer` was a neighbour before we restarted.
    pub fn remember(&mut self, io: &Io, peer: Peer) {
        self.contacts.add_way_in(peer);
        self.contacts.keep_trying(io, peer);
    }

    pub fn on_round_trip(&mut self, peer: Peer, time: Duration) {
        self.ring.set_round_trip(peer, Some(time));
    }

    pub fn on_timeout(&mut self, io: &mut Io, liveness: &Liveness) {
        if io.now < self.deadline() {
            return;
        }
        self.stabilizer.on_timeout(io, liveness, &self.ring);
        self.lookups.on_timeout(io, tables!(self, liveness));
        for target in self.fingers.fix_fingers(io, &mut self.ring) {
            let tables = tables!(self, liveness);
            let for_finger = io.settings.routing == Routing::Textbook;
            let how = Options { for_finger, ..Options::default() };
            self.lookups.start(io, tables, Purpose::FixFinger, target, how);
        }
        if let Some(peer) = self.contacts.take_next_lost(io) {
            self.stabilizer.meet(io, liveness, &self.ring, peer);
        }
        self.follow_up(io, liveness);
    }

    /// Passes the procedures' results to each other until none is left.
    fn follow_up(&mut self, io: &mut Io, liveness: &Liveness) {
        loop {
            if let Some(lookup) = self.lookups.poll_arrived() {
                if let Some(&origin) = lookup.trail.first().filter(|_| lookup.for_finger) {
                    self.dependants.add(io, lookup.target, origin);
                    // We may have answered in the place of a peer that was only slow.
                    self.dependants.update_others(io, &self.ring);
                }
                self.events.push_back(Event::Arrived(Box::new(lookup)));
            } else if let Some((purpose, target, result)) = self.lookups.poll_ended() {
                self.on_looked_up(io, liveness, purpose, target, result);
            } else if let Some(step) =
                self.join.as_mut().and_then(|join| join.advance(io, &self.ring, &self.stabilizer))
            {
                self.on_join_step(io, liveness, step);
            } else {
                break;
            }
        }
        let changes = self.ring.take_changes();
        if !changes.is_empty() {
            for (id, change) in changes {
                self.stabilizer.on_change(io, &self.ring, id, change);
            }
            self.fingers.on_lists_changed(io, &self.ring);
            self.dependants.update_others(io, &self.ring);
            self.events.push_back(Event::ListsChanged);
        }
    }

    fn on_looked_up(
        &mut self,
        io: &mut Io,
        liveness: &Liveness,
        purpose: Purpose<A>,
        target: Id,
        result: Option<Box<LookupResult>>,
    ) {
        if let Some(result) = result.as_ref().filter(|_| self.ring.own().is_none()) {
            self.contacts.add_way_in(result.owner.peer);
        }
        match (purpose, result) {
            (Purpose::Asked(asker), result) => {
                self.events.push_back(Event::LookedUp(asker, target, result));
            }
            (Purpose::Join, result) => {
                let Some(join) = &mut self.join else { return };
                if let Some(result) = join.wanted.on_result(io, target, result) {
                    self.stabilizer.meet_wanted(io, liveness, &self.ring, &result.window);
                }
            }
            (Purpose::FixFinger, Some(result)) => {
                let is_a_finger = self.fingers.set(&mut self.ring, target, result.owner);
                if is_a_finger && !self.ring.has(result.owner) {
                    self.stabilizer.meet(io, liveness, &self.ring, result.owner.peer);
                }
            }
            (Purpose::MergeRings(_), Some(result)) => {
                self.stabilizer.meet_wanted(io, liveness, &self.ring, &result.window);
            }
            // That peer may be our only way to the other ring.
            (Purpose::MergeRings(peer), None) if !liveness.presence(peer).is_for_good() => {
                self.contacts.keep_trying(io, peer);
            }
            (Purpose::FixFinger, None) if io.settings.routing == Routing::Textbook => {
                self.fingers.fix_by(target, io.now + io.timings.fingers_settle);
            }
            (Purpose::FixFinger | Purpose::MergeRings(_), None) => {}
        }
    }

    fn on_join_step(&mut self, io: &mut Io, liveness: &Liveness, step: Step) {
        match step {
            Step::LookUp(ids) => {
                for id in ids {
                    let tables = tables!(self, liveness);
                    self.lookups.start(io, tables, Purpose::Join, id, Options::default());
                }
            }
            Step::Publish(profile) => self.publish(io, liveness, profile),
            Step::Done => {
                self.join = None;
                self.events.push_back(Event::Joined);
                // Only now, so that everyone hears of us before they hear that it is leaving.
                if let Some(replaced) = self.ring.own().and_then(|own| own.replaces) {
                    self.stabilizer.notify(io, &self.ring, replaced);
                }
            }
        }
    }

    /// Takes the positions of `profile`, and notifies everyone that we know.
    fn publish(&mut self, io: &mut Io, liveness: &Liveness, profile: Arc<Profile>) {
        // Gathered first, since those around positions that we give up must hear of it too.
        let mut audience = self.ring.peers();
        audience
            .extend(self.contacts.lost().map(|lost| lost.peer).filter(|&p| !liveness.is_down(p)));
        audience.retain(|&peer| Some(peer) != profile.replaces);

        self.ring.insert(io.me, profile.clone(), io.now);
        self.ring.keep_lists_for(&profile.positions.iter().copied().collect());
        for peer in audience {
            self.stabilizer.notify(io, &self.ring, peer);
        }
        self.fingers.aim_by(io.now);
        self.events.extend(profile.replaces.map(Event::Replaced));
        self.events.push_back(Event::Published(profile));
    }

    pub fn poll_event(&mut self) -> Option<Event<A>> {
        self.events.pop_front()
    }

    pub fn deadline(&self) -> Time {
        let join = self.join.as_ref().map_or(Time::NEVER, Join::deadline);
        let upkeep = self.stabilizer.deadline().min(self.fingers.deadline());
        join.min(upkeep).min(self.lookups.deadline()).min(self.contacts.deadline())
    }

    pub fn ring(&self) -> &Ring {
        &self.ring
    }

    /// The join that is under way.
    pub fn joining(&self) -> Option<&Join> {
        self.join.as_ref()
    }

    /// Whether some peer through which we could enter the ring is not known to be down.
    pub fn has_a_way_in(&self, liveness: &Liveness) -> bool {
        self.contacts.ways_in().any(|peer| !liveness.is_down(peer))
    }

    /// Whether every peer that we know of has said that it is in no ring.
    pub fn knows_only_outsiders(&self, liveness: &Liveness) -> bool {
        let is_outsider = |peer| self.contacts.is_placeless(peer) && !liveness.is_down(peer);
        self.ring.own().is_none()
            && self.ring.peer_count() == 0
            && self.contacts.ways_in().all(is_outsider)
    }

    /// Neighbours that do not answer, and have neither left nor been forgotten.
    pub fn missing(&self) -> Vec<Peer> {
        self.contacts.lost().filter(|lost| lost.profile.is_some()).map(|lost| lost.peer).collect()
    }

    /// The peers whose failure would leave a table wrong that nothing else corrects.
    pub fn watched(&self, routing: Routing) -> BTreeSet<Peer> {
        match routing {
            Routing::Textbook => self.ring.peers(),
            Routing::Tuned => self.ring.neighbours(),
        }
    }

    /// Everyone that we may yet send to.
    pub fn known_peers(&self) -> BTreeSet<Peer> {
        let mut peers = self.ring.peers();
        peers.extend(self.contacts.ways_in().chain(self.contacts.lost().map(|lost| lost.peer)));
        peers
    }

    pub fn state(&self, with_fingers: bool) -> RoutingState {
        RoutingState {
            profile: self.ring.own().cloned(),
            placing: self.join.is_some(),
            neighbourhoods: self.ring.neighbourhoods().to_vec(),
            fingers: self.fingers.iter().copied().filter(|_| with_fingers).collect(),
            known_peers: self.ring.peer_count(),
            lookups_by_hops: self.lookups.by_hops(),
            lost: self.contacts.lost().cloned().collect(),
        }
    }
}
