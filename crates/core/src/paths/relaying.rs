//! Messages in an envelope: sending them, passing them on for others, and sending them back.

use super::{
    Paths,
    message::{self, Cause, Relay},
};
use crate::{Lane, Mark, Message, Output, Peer, io::Io, liveness::Liveness, message::Body};

/// How many senders can be told that what they send through us is queueing.
const MAX_PASSED: usize = 16;

impl Paths {
    pub(super) fn send_along(
        &mut self,
        io: &mut Io,
        route: Vec<Peer>,
        cause: Cause,
        message: Message,
    ) {
        self.post(io, Relay { route, lives: self.lives.clone(), cause }, message);
    }

    fn post(&mut self, io: &mut Io, relay: Relay, mut message: Message) {
        let first = relay.route[1];
        self.by_peer.entry(first).and_modify(|path| path.used = io.now);
        message.relay = Some(Box::new(relay));
        io.emit(Output::Send(first, message));
    }

    /// Passes on a message whose route leads through us, or sends it back.
    pub fn pass_on(&mut self, io: &mut Io, liveness: &Liveness, message: Message) {
        let route = &message.relay.as_ref().expect("it is relayed").route;
        let Some(&next) = route.iter().skip_while(|&&peer| peer != io.me).nth(1) else { return };
        // A peer that is exiting would take the message with it.
        let is_exiting = liveness.presence(next).has_said_goodbye();
        match self.by_peer.get_mut(&next).filter(|path| path.link.is_up() && !is_exiting) {
            Some(path) => {
                path.used = io.now;
                if message.lane().is_some() {
                    let passed = self.passed.entry(next).or_default();
                    passed.retain(|(earlier, _)| earlier != route);
                    passed.truncate(MAX_PASSED - 1);
                    passed.insert(0, (route.clone(), io.now));
                }
                io.emit(Output::Send(next, message));
            }
            None => self.give_back(io, message),
        }
    }

    /// Tells those whose messages we have passed on to `peer` that its link is getting them across.
    pub fn pass_progress_back(&mut self, io: &mut Io, peer: Peer, lane: Lane) {
        let Some(passed) = self.passed.get_mut(&peer) else { return };
        passed.retain(|&(_, time)| io.now - time < io.timings.feed_longest);
        let mut routes = Vec::new();
        for (route, time) in passed {
            *time = io.now;
            routes.push(route.clone());
        }
        for route in routes {
            let progress = message::Message::Progress(route[route.len() - 1], lane);
            self.send_back(io, route, progress.into());
        }
    }

    /// Sends `message` from us to the start of `route`, if we still have the link for that.
    pub fn send_back(&mut self, io: &mut Io, route: Vec<Peer>, message: Message) {
        if let Some(route) = self.way_back(io, route) {
            self.send_along(io, route, Cause::Shortcut, message);
        }
    }

    fn way_back(&self, io: &Io, mut route: Vec<Peer>) -> Option<Vec<Peer>> {
        route.truncate(route.iter().position(|&peer| peer == io.me)? + 1);
        route.reverse();
        self.is_linked(*route.get(1)?).then_some(route)
    }

    /// Returns a relayed message that gets no further than us to its sender.
    pub fn give_back(&mut self, io: &mut Io, mut message: Message) {
        let Some(Relay { route, lives, cause }) = message.relay.take().map(|relay| *relay) else {
            return;
        };
        if !matches!(cause, Cause::Returned(_)) && !matches!(message.body, Body::Path(_)) {
            io.mark(Mark::DetourBroke);
            let cause = Cause::Returned(route[route.len() - 1]);
            if let Some(route) = self.way_back(io, route) {
                self.post(io, Relay { route, lives, cause }, message);
            }
        }
    }
}
