//! What is under a node's lock, and what each event of a link or an output of the core does to it.

use std::sync::Arc;

use chordial_core::{Core, Denial, Message, News, Output, Peer, Read, Stamp, Time, wire::encode};

use libp2p::Multiaddr;

use super::{
    bootstrap::{Bootstrap, Role, Status},
    logbook::Logbook,
    traversal::Traversal,
    waiters::{Owned, Waiters},
};
use crate::{
    Error, Member, Refusal, Result,
    access::identity::Identity,
    member::{Contact, Serial},
    nat::circuits::Circuits,
    spans::Span,
    timings,
    transport::{
        dial::Dial,
        directory::Directory,
        links::{Link, Links},
        shaping::Line,
    },
    wire::{Frame, IDENTITY_ROW},
};

const REPLACED: &str =
    "another peer has replaced this one; to join again, start with a new data folder";

pub(super) struct State {
    pub core: Core,
    pub me: Member,
    pub identity: Identity,
    pub directory: Directory,
    pub links: Links,
    pub circuits: Circuits,
    pub nat: Traversal,
    /// Some circuit has run through us.
    pub has_relayed: bool,
    pub line: Arc<Line>,
    pub waiters: Waiters,
    /// Why the node ended, until somebody asks.
    pub failure: Option<Error>,
    /// If the ring has shut us out, why.
    pub denial: Option<Denial>,
    pub log: Logbook,
    /// We were told to stop, so being the last peer does not keep us.
    pub stopping: bool,
    pub bootstrap: Bootstrap,
    /// To be started once the lock is released.
    pub reads: Vec<Read>,
    next_sweep: Time,
}

impl State {
    pub fn new(
        core: Core,
        identity: Identity,
        me: Contact,
        contacts: Vec<Contact>,
        role: Role,
        now: Time,
    ) -> State {
        let mut directory = Directory::default();
        for contact in contacts.into_iter().chain([me.clone()]) {
            directory.learn(contact, now);
        }
        let mut state = State {
            core,
            me: Member(Arc::new(me)),
            bootstrap: Bootstrap::new(role, identity.ticket.addresses().to_vec()),
            identity,
            directory,
            links: Links::default(),
            circuits: Circuits::default(),
            nat: Traversal::default(),
            has_relayed: false,
            line: Arc::default(),
            waiters: Waiters::default(),
            failure: None,
            denial: None,
            log: Logbook::default(),
            stopping: false,
            reads: Vec::new(),
            next_sweep: now + timings::SWEEP,
        };
        state.save_identity();
        state
    }

    pub fn save_identity(&mut self) {
        self.core.save_for_transport(IDENTITY_ROW, Some(self.identity.to_row()));
    }

    pub fn has_ended(&self) -> bool {
        self.bootstrap.status() == Status::Ended
    }

    pub fn is_joined(&self) -> bool {
        self.bootstrap.status() == Status::Joined
    }

    /// Ends the node at once. Whoever waits on it finds their channel closed.
    pub fn end(&mut self, outcome: Result<()>) {
        if !self.has_ended() {
            self.failure = outcome.err();
            self.waiters.owned.send_modify(Owned::clear);
            self.waiters = Waiters::default();
            self.links.close_all();
            self.circuits.break_off_through(|_| true);
            self.bootstrap.reach(Status::Ended);
        }
    }

    pub fn set_contact_addresses(&mut self, now: Time, addresses: Vec<Multiaddr>) {
        if addresses != self.me.addresses {
            let serial = Serial { changes: self.me.serial.changes + 1, ..self.me.serial };
            self.publish(now, Contact { addresses, serial, ..(*self.me).clone() });
        }
    }

    fn publish(&mut self, now: Time, me: Contact) {
        self.directory.learn(me.clone(), now);
        self.me = Member(Arc::new(me));
        for link in self.links.each() {
            link.send(&self.me.introduction());
        }
    }

    fn learn(&mut self, now: Time, contact: Contact) {
        if contact.peer == self.me.peer && contact.eclipses(&self.me) {
            self.identity.starts = contact.serial.starts.saturating_add(1);
            self.save_identity();
            let serial = Serial { starts: self.identity.starts, changes: 0 };
            self.publish(now, Contact { serial, ..(*self.me).clone() });
        }
        let peer = contact.peer;
        if peer == self.me.peer || !contact.is_plausible() {
            return;
        }
        let row = contact.is_peer().then(|| encode(&contact.to_wire()));
        let is_news = self.directory.learn(contact, now);
        if is_news && row.is_some() {
            self.core.save_for_transport(peer.incarnation(), row);
        }
    }

    pub fn on_link_up(&mut self, now: Time, link: Arc<Link>, dial: Option<Dial>) {
        let peer = link.member.peer;
        let is_welcome = self.judge(now, &link)
            && self
                .core
                .vet(peer, link.lives.as_ref())
                .map_err(|stamp| self.turn_away(now, &link, stamp))
                .is_ok();
        if !is_welcome {
            if let Some(dial) = dial {
                self.on_dial_failed(now, dial, None);
            }
            return;
        }
        if let Some(known) = self.directory.get(peer).filter(|known| known.eclipses(&link.member)) {
            link.send(&known.introduction());
        }

        self.learn(now, (*link.member).clone());
        // Our addresses may have changed while the handshake ran.
        link.send(&self.me.introduction());
        let handshake = link.handshake();
        if self.links.add(link.clone()) {
            self.circuits.break_off_through(|relay| relay == peer);
            self.core.on_link_lost(now, peer);
        }
        self.core.on_link(now, peer, handshake);
        if link.member.is_peer() {
            self.on_member_linked(now, &link);
            if link.is_newcomer && self.is_joined() && self.log.allows("other peers", now) {
                tracing::info!(who = self.describe(&link), "a new peer is joining");
            }
        }
        match dial {
            Some(Dial::Seed(address)) => {
                self.bootstrap.on_reached(address, peer);
                self.core.on_contact(now, peer);
            }
            // The same identity is back without its data, which makes it another peer.
            Some(Dial::Member(dialled)) if dialled.peer != peer => {
                self.on_dial_failed(now, Dial::Member(dialled), None);
            }
            Some(Dial::Relay(relay)) => self.links.on_relay_dialled(relay.id),
            None if link.member.is_peer() && self.bootstrap.role == Role::Newcomer => {
                self.core.on_contact(now, peer);
            }
            _ => {}
        }
        self.on_way_found(now, &link);
        if self.has_ended() {
            self.links.close_all();
        }
    }

    fn turn_away(&mut self, now: Time, link: &Arc<Link>, stamp: Stamp) {
        tracing::warn!(peer = %link.member, "turned away an older or a second copy of a peer's data folder");
        if self.links.turn_away(link, &Frame::TurnedAway(stamp), now) {
            self.on_link_lost(now, link.member.peer);
        }
    }

    /// The process of `peer` is over, as far as anything but a link to it can show.
    pub fn on_ended(&mut self, now: Time, peer: Peer) {
        if self.links.current(peer).is_none() {
            self.core.on_ended(now, peer);
        }
    }

    pub fn on_link_down(&mut self, now: Time, link: &Arc<Link>) {
        if !self.links.remove(link) {
            return;
        }
        self.on_link_lost(now, link.member.peer);
        // Nobody can dial a client, so there is nothing to wait for.
        if !link.member.is_peer() {
            self.core.on_unreachable(now, link.member.peer);
        }
        self.on_way_changed(now, link);
    }

    /// Where two peers have dialled each other at once, the other link takes over.
    pub fn on_link_lost(&mut self, now: Time, peer: Peer) {
        self.circuits.break_off_through(|relay| relay == peer);
        self.core.on_link_lost(now, peer);
        if let Some(other) = self.links.current(peer) {
            self.core.on_link(now, peer, other.handshake());
        }
    }

    pub fn on_dial_failed(&mut self, now: Time, dial: Dial, refusal: Option<Refusal>) {
        match dial {
            Dial::Member(member) => {
                self.core.on_unreachable(now, member.peer);
                if self
                    .links
                    .peers()
                    .any(|linked| member.is_succeeded_by(&self.directory.member(linked.peer)))
                {
                    self.on_ended(now, member.peer);
                }
            }
            Dial::Relay(relay) => self.links.on_relay_dialled(relay.id),
            Dial::Hidden(_)
            | Dial::Answer(_)
            | Dial::Upgrade(_)
            | Dial::Punch { .. }
            | Dial::Back(..) => {}
            Dial::Seed(address) => {
                if let Err(error) = self.bootstrap.on_failed(address, refusal) {
                    self.end(Err(error));
                }
            }
        }
    }

    /// An address in the ticket has led back to us.
    pub fn on_dialled_self(&mut self, address: &Multiaddr) {
        self.bootstrap.on_dialled_self(address);
    }

    pub fn on_frame(&mut self, now: Time, link: &Arc<Link>, frame: Frame) {
        match frame {
            _ if self.has_ended() => {}
            Frame::Message(message)
                if !link.is_turned_away()
                    && let Some(grant) = link.guest.lock().as_ref() =>
            {
                log_request(&message, &link.member);
                self.core.on_guest_message(now, link.member.peer, grant, message);
            }
            // A guest has no say in who is where, or who may stay.
            Frame::Contact(_) | Frame::TurnedAway(_) if link.guest.lock().is_some() => {}
            // The verdict of a folder that is itself out of date counts for nothing.
            Frame::TurnedAway(_) if link.is_turned_away() => link.close(),
            Frame::TurnedAway(stamp) => {
                self.core.on_refused(now, stamp);
                link.close();
            }
            _ if link.is_turned_away() => {}
            Frame::Message(message) => {
                let from = link.member.peer;
                if let Err(stamp) = self.core.vet_message(from, link.lives.as_ref(), &message) {
                    return self.turn_away(now, link, stamp);
                }
                log_request(&message, &link.member);
                self.core.on_message(now, from, message);
            }
            Frame::Contact(contact) => {
                self.learn(now, Contact::from(*contact).heard_over(link.way.loopback));
            }
            Frame::DialMe(addresses) => self.on_dial_me(now, link, addresses),
            Frame::Dialled(address) => self.on_dialled_back(now, link, address),
            Frame::Relay(segment) => self.on_relay(link, *segment),
            Frame::Relayed(segment) => self.on_relayed(link, *segment),
            Frame::Punch(holes) => self.on_punch(now, link, holes),
            Frame::Denied(denial) if link.member.is_peer() => self.shut_out(denial),
            Frame::Denied(_) => {}
            Frame::Closing => self.on_relay_closing(now, link),
            Frame::Retire => {
                // The core has answered the frames before this one, and takes that to be sent.
                self.flush(now);
                self.retire(now, link, true);
                self.on_way_changed(now, link);
            }
            Frame::Mark => link.send(&Frame::Reached),
            Frame::Reached => {
                let standing = link.outbox.lock().on_reached(now);
                if let Some(lane) = standing {
                    self.core.on_progress(now, link.member.peer, lane);
                }
            }
            Frame::Piece(..) => unreachable!("the reader has put the pieces together"),
        }
    }

    /// Retires `link`, of which the `other_has` done so first or not.
    pub fn retire(&mut self, now: Time, link: &Arc<Link>, other_has: bool) {
        let peer = link.member.peer;
        if self.links.retire(link, other_has, now) && self.links.current(peer).is_none() {
            self.core.on_link_retired(now, peer);
        }
    }

    pub fn deadline(&self) -> Time {
        self.core
            .deadline()
            .min(self.links.deadline())
            .min(self.bootstrap.deadline())
            .min(self.nat.deadline())
            .min(self.log.health.next_look)
            .min(self.next_sweep)
    }

    pub fn on_timeout(&mut self, now: Time) {
        for peer in self.links.neglected(now) {
            self.core.excuse(now, peer);
        }
        self.core.on_timeout(now);
        while let Some(peer) = self.links.take_overdue(now) {
            self.core.on_unreachable(now, peer);
        }
        self.bootstrap.on_timeout(&mut self.links, &self.me, now);
        self.on_traversal_timeout(now);
        if now >= self.next_sweep {
            self.sweep(now);
        }
    }

    /// Lets go of the contacts, links and clients that are no longer in use.
    pub fn sweep(&mut self, now: Time) {
        self.next_sweep = now + timings::SWEEP;
        // Nothing else would notice a client that has vanished without closing its connection.
        for client in self.links.members().filter(|member| !member.is_peer()) {
            self.core.probe(now, client.peer);
        }
        let mut needed = self.core.known_peers();
        needed.extend(self.links.members().chain([&self.me]).map(|member| member.peer));
        for unused in self.directory.sweep(&needed, now) {
            self.core.save_for_transport(unused.incarnation(), None);
        }
        self.log.sweep(&needed);
        self.links.forget_introductions();
        self.links.retire_twins(self.me.peer, now);
        self.sweep_viewpoints(now);
    }

    /// Carries out the core's outputs.
    pub fn flush(&mut self, now: Time) {
        while let Some(output) = self.core.poll_output() {
            match output {
                Output::Send(to, message) => {
                    self.log_if_refusal(now, to, &message);
                    if let Some(refused) = self.links.send(&self.directory, to, message, now) {
                        self.core.on_congested(now, to, refused);
                    }
                }
                Output::Dial(peer) => match self.links.current(peer) {
                    // It has come up since the core asked.
                    Some(link) => self.core.on_link(now, peer, link.handshake()),
                    None => self.links.reach(&self.directory, peer, now),
                },
                Output::Close(peer) => {
                    self.links.close(peer);
                    self.circuits.break_off_through(|relay| relay == peer);
                }
                Output::Retire(peer) => self.links.retire_all(peer, now),
                Output::RoutedRound(peer, helper) => {
                    let [peer, through] = [peer, helper].map(|peer| self.directory.member(peer));
                    if peer.is_peer() {
                        tracing::info!(%peer, %through, "reaching a peer through another, for want of a link");
                    }
                }
                Output::Slow(slowness) => self.line.set(slowness),
                Output::OutOfTouch(id, failure) => self.waiters.on_out_of_touch(id, failure),
                Output::Read(read) => self.reads.push(read),
                Output::Done(id, ended) => self.waiters.on_done(id, ended),
                Output::LookedUp(id, result) => self.waiters.on_looked_up(id, result),
                Output::Answered(id, answer) => self.waiters.on_answered(id, answer),
                Output::Spans(spans) => {
                    let named = |span: chordial_core::Span| {
                        let peer = self.directory.member(span.peer);
                        Span::new(span, peer)
                    };
                    self.waiters.on_spans(spans.into_iter().map(named).collect());
                }
                Output::Changed(id, update) => self.waiters.on_changed(id, update),
                Output::Gained(range, epoch) => self.waiters.on_ownership(range, Some(epoch)),
                Output::Lost(range) => self.waiters.on_ownership(range, None),
                Output::Call(call) => {
                    if let Some((call, failure)) = self.waiters.on_call(call) {
                        self.core.answer_call(now, &call, Err(failure));
                    }
                }
                Output::Suspected(_) => {}
                Output::News(news) => {
                    let is_amended = matches!(news, News::Amended { .. });
                    self.log_news(now, news);
                    if is_amended {
                        self.judge_all(now);
                    }
                }
                Output::Joined => self.bootstrap.reach(Status::Joined),
                Output::LastPeer if self.stopping => self.end(Ok(())),
                Output::LastPeer => {
                    for leaver in self.waiters.leavers.drain(..) {
                        let _ = leaver.send(());
                    }
                }
                Output::Departed
                    if !self.is_joined() && !self.stopping && self.waiters.leavers.is_empty() =>
                {
                    self.end(Err(Error::Usage(REPLACED)));
                }
                Output::Departed => self.end(Ok(())),
                Output::Outdated => self.end(Err(Error::Outdated(self.me.clone()))),
            }
        }
        self.warn_of_exit();
        if let Some(failure) = self.core.failure() {
            self.end(Err(Error::of_disk(failure.clone())));
        }
    }
}

fn log_request(message: &Message, from: &Member) {
    if let Some((request, kind)) = message.request() {
        if message.is_traced() {
            tracing::info_span!("request", id = %request)
                .in_scope(|| tracing::info!(%from, "{kind}"));
        } else {
            tracing::debug_span!("request", id = %request)
                .in_scope(|| tracing::debug!(%from, "{kind}"));
        }
    }
}
