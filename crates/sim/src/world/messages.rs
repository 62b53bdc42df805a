//! The way of a message along its link.

use std::time::Duration;

use chordial_core::{Lane, Message, Peer, Topic, wire};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Event, World};
use crate::{Crash, Host, Release, host::Process};

/// A message, the process that has sent it, and the number of its link.
pub(super) struct Sent {
    by: Process,
    link: u64,
    message: Message,
    at: Duration,
    topic: Topic,
}

/// A message on its way.
pub struct Flight<'a> {
    /// Its sender.
    pub from: Host,
    /// Its receiver.
    pub to: Host,
    /// When it left.
    pub sent: Duration,
    /// When it gets there.
    pub arrives: Duration,
    /// What it is about.
    pub topic: Topic,
    /// The message.
    pub message: &'a Message,
}

impl Flight<'_> {
    fn of(arrives: Duration, (to, _, event): &(Host, u32, Event)) -> Option<Flight<'_>> {
        let Event::Message(sent) = event else { return None };
        let Sent { by, message, at, topic, .. } = &**sent;
        Some(Flight { from: by.host, to: *to, sent: *at, arrives, topic: *topic, message })
    }
}

impl World {
    /// The messages on their way, with about the next to arrive first.
    pub fn flights(&self) -> impl Iterator<Item = Flight<'_>> {
        self.queue.iter().filter_map(|(time, event)| Flight::of(time, event))
    }

    /// Readies [`World::next_flight`], and changes no run.
    pub fn look_ahead(&mut self) {
        self.queue.look_ahead();
    }

    /// The message that the next [step](World::step) up to `limit` delivers, if it delivers one.
    pub fn next_flight(&self, limit: Duration) -> Option<Flight<'_>> {
        self.queue.peek(limit).and_then(|(time, event)| Flight::of(time, event))
    }

    pub(super) fn send(&mut self, from: Host, peer: Peer, mut message: Message) {
        let Some(link) = self.machines[from.0].links.get_mut(&peer) else { return };
        let (to, start, number) = (link.to, link.start, link.number);
        self.messages += 1;
        if let Some(hash) = &mut self.trace {
            let bytes = wire::encode(&(self.now, from.0, to.0, &message));
            *hash = xxh3_64_with_seed(&bytes, *hash);
            (_, _, _, message) =
                wire::decode::<(Duration, usize, usize, Message)>(&bytes).expect("it round-trips");
        }
        tracing::trace!(to = to.0, ?message);
        if let Some(recording) = &mut self.recording {
            recording.push((from, to, message.clone()));
        }
        link.is_wedged |= self.network.swallows(from, to, message.size());
        let delay = self.network.carry(&mut self.rng, from, to, message.size());
        let Some(mut delay) = delay.filter(|_| !link.is_wedged) else { return };
        if let Some(lane) = message.lane() {
            let wait = self.network.queue(self.now, (from, to), lane, message.size());
            delay += wait;
            if wait > Lane::PROGRESS_PERIOD {
                let is_first = link.queues.is_none();
                link.queues.get_or_insert_default()[lane as usize] = self.now + wait;
                if is_first {
                    self.schedule(Lane::PROGRESS_PERIOD, from, Event::Progress(peer));
                }
            }
        }
        let by = self.machines[from.0].process.clone();
        let topic = message.topic().unwrap_or(self.lookup_topic);
        let sent = Sent { by, link: number, message, at: self.now, topic };
        self.queue.push(self.now + delay, (to, start, Event::Message(Box::new(sent))));
    }

    /// Tells `host` that its link to `peer` is working off a queue, for as long as that is so.
    pub(super) fn on_progress(&mut self, host: Host, peer: Peer) {
        let Some(link) = self.machines[host.0].links.get_mut(&peer) else { return };
        let is_queued = |lane: &Lane| {
            link.queues.as_ref().is_some_and(|until| until[*lane as usize] > self.now)
        };
        let Some(lane) = Lane::ALL.into_iter().find(is_queued) else {
            link.queues = None;
            return;
        };
        let to = link.to;
        self.schedule(Lane::PROGRESS_PERIOD, host, Event::Progress(peer));
        if self.is_running(to) && self.network.connects(self.now, host, to) {
            self.with(host, |core, now| core.on_progress(now, peer, lane));
        }
    }

    /// The process that `sent` was for is no more. Its machine says so, if that is running.
    pub(super) fn miss(&mut self, to: Host, sent: &Sent) {
        if !matches!(self.machines[to.0].core, Err(Crash::Machine)) {
            self.reset(to, sent);
        }
    }

    fn reset(&mut self, to: Host, Sent { by, link, .. }: &Sent) {
        if let Some(delay) = self.network.carry(&mut self.rng, to, by.host, 0) {
            let ended = Event::LinkEnded(self.peer(to), *link);
            self.queue.push(self.now + delay, (by.host, by.start, ended));
        }
    }

    pub(super) fn deliver(&mut self, to: Host, sent: Sent) {
        let stalled = self.network.stalls.get(&(sent.by.host, to));
        if let Some(&until) = stalled.filter(|&&until| until > self.now) {
            return self.schedule(until - self.now, to, Event::Message(Box::new(sent)));
        }
        let link = self.machines[to.0].links.get(&self.peer(sent.by.host));
        // A link to a later process has ended those to earlier ones.
        if link.is_some_and(|link| link.to == sent.by.host && link.start > sent.by.start) {
            return;
        }
        // What was on a link that has ended still arrives, which is worse than real links are.
        if link.is_none_or(|link| link.number != sent.link) && !self.retired.contains(&sent.link) {
            self.reset(to, &sent);
        }
        let Sent { by: sender, link, message, topic, .. } = sent;
        self.lookup_topic = if topic == Topic::Lookups { topic } else { Topic::Ring };
        if sender.release == Release::Current {
            return self.hand_over(&sender, link, to, message);
        }
        for frame in sender.release.frames(&message) {
            match sender.release.versions().read(&frame).expect("a later release breaks no link") {
                Some(message) => self.hand_over(&sender, link, to, message),
                None => self.skipped_frames += 1,
            }
        }
    }

    fn hand_over(&mut self, sender: &Process, link: u64, to: Host, message: Message) {
        let (from, lives) = (self.peer(sender.host), sender.lives.as_deref());
        let vetted = self.with(to, |core, now| {
            core.vet(from, lives)?;
            core.vet_message(from, lives, &message)?;
            core.on_message(now, from, message);
            Ok(())
        });
        if let Some(Err(stamp)) = vetted {
            self.turn_away(sender, to, stamp);
            self.on_link_ended(to, from, link);
        }
    }
}
