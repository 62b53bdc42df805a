//! The way of a message from one process to another, and the admission that comes before the first.

use std::time::Duration;

use chordial_core::{Message, Peer, Stamp, wire};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Event, World};
use crate::{Crash, Host, Release, host::Process};

impl World {
    /// Where `from` reaches `peer`: at a copy of it, if that made the latest link.
    fn route(&self, from: Host, peer: Peer) -> Host {
        let copy = self.machines[from.0].routes.get(&peer).copied();
        copy.filter(|&copy| self.is_running(copy)).unwrap_or(peer.into())
    }

    pub(super) fn send(&mut self, from: Host, to: Peer, mut message: Message) {
        let to = self.route(from, to);
        self.messages += 1;
        if let Some(hash) = &mut self.trace {
            let bytes = wire::encode(&(self.now, from.0, to.0, &message));
            *hash = xxh3_64_with_seed(&bytes, *hash);
            (_, _, _, message) =
                wire::decode::<(Duration, usize, usize, Message)>(&bytes).expect("it round-trips");
        }
        tracing::trace!(to = to.0, ?message);
        if to.0 >= self.machines.len() {
            return;
        }
        if let Some(recording) = &mut self.recording {
            recording.push((from, to, message.clone()));
        }
        let Some(mut delay) = self.network.carry(&mut self.rng, from, to) else { return };
        if message.is_bulk() {
            delay += self.network.queue(self.now, (from, to), message.size());
        }
        match self.machines[to.0].core {
            Ok(_) => {
                let sender = self.machines[from.0].process.clone();
                self.schedule(delay, to, Event::Message(sender, message));
            }
            Err(Crash::Machine) => {}
            Err(Crash::Process) => self.refuse(2 * delay, from, to, message),
        }
    }

    /// Nothing listens at `to`, which `from` finds out after `delay`.
    pub(super) fn refuse(&mut self, delay: Duration, from: Host, to: Host, message: Message) {
        let waiting = self.dialling.entry((from, to)).or_default();
        waiting.push(message);
        if waiting.len() == 1 {
            self.schedule(delay, from, Event::Refused(to));
        }
    }

    pub(super) fn on_refused(&mut self, host: Host, by: Host) {
        let undelivered = self.dialling.remove(&(host, by)).unwrap_or_default();
        let peer = self.peer(by);
        // As on one machine, where a closed port shows that its process is over.
        let has_ended = !self.is_running(by);
        self.with(host, |core, now| {
            core.on_unreachable(now, peer, undelivered);
            if has_ended {
                core.on_ended(now, peer);
            }
        });
    }

    pub(super) fn deliver(&mut self, sender: Process, to: Host, message: Message) {
        let stalled = self.network.stalls.get(&(sender.host, to));
        if let Some(&until) = stalled.filter(|&&until| until > self.now) {
            return self.schedule(until - self.now, to, Event::Message(sender, message));
        }
        if self.tracks_links && !self.link(&sender, to) {
            return;
        }
        if sender.release == Release::Current {
            return self.hand_over(&sender, to, message);
        }
        for frame in sender.release.frames(&message) {
            match sender.release.versions().read(&frame).expect("a later release breaks no link") {
                Some(message) => self.hand_over(&sender, to, message),
                None => self.skipped_frames += 1,
            }
        }
    }

    fn hand_over(&mut self, sender: &Process, to: Host, message: Message) {
        let from = self.peer(sender.host);
        let vetted = self.with(to, |core, now| {
            core.vet_message(from, sender.lives.as_deref(), &message)?;
            core.on_message(now, from, message);
            Ok(())
        });
        if let Some(Err(stamp)) = vetted {
            self.turn_away(sender, to, stamp);
        }
    }

    /// Says whether `to` has a link to `sender`, which it makes if they let each other in.
    fn link(&mut self, sender: &Process, to: Host) -> bool {
        match self.machines[to.0].links.get(&sender.host) {
            // A link to a later process has ended those to earlier ones.
            Some(&start) if start >= sender.start => return start == sender.start,
            _ => {}
        }
        let receiver = self.machines[to.0].process.clone();
        if !self.lets_in(&receiver, sender) || !self.lets_in(sender, &receiver) {
            return false;
        }
        let peer = self.peer(sender.host);
        let machine = &mut self.machines[to.0];
        machine.links.insert(sender.host, sender.start);
        if sender.host == peer.into() {
            machine.routes.remove(&peer);
        } else {
            machine.routes.insert(peer, sender.host);
        }
        true
    }

    fn lets_in(&mut self, judge: &Process, guest: &Process) -> bool {
        let machine = &self.machines[judge.host.0];
        let core = machine.core.as_ref().ok().filter(|_| machine.process.start == judge.start);
        match core.map(|core| core.vet(self.peer(guest.host), guest.lives.as_deref())) {
            Some(Err(stamp)) => self.turn_away(guest, judge.host, stamp),
            _ => return true,
        }
        false
    }

    fn turn_away(&mut self, guest: &Process, by: Host, stamp: Stamp) {
        self.machines[by.0].links.remove(&guest.host);
        let delay = self.network.distance(by, guest.host);
        self.queue.push(self.now + delay, (guest.host, guest.start, Event::TurnedAway(stamp)));
    }
}
