//! The links that are up, and the dials that are wanted.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::Waker,
    time::Duration,
};

use chordial_core::{
    Grant, Handshake, Lives, Message, Peer, Time,
    charter::{Pass, Secret},
};
use foldhash::HashMap;
use futures::task::AtomicWaker;
use libp2p::{Multiaddr, PeerId};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::{dial::Dial, directory::Directory, outbox::Outbox};
use crate::{
    Contact, Member,
    access::admission::Admitted,
    member::Serial,
    nat::addresses::{Relay, is_no_relay},
    timings,
    wire::{Frame, Greeting},
};

/// How a link has come about.
#[derive(Clone, Copy)]
pub(crate) struct Way {
    /// Whether it was we who dialled.
    pub dialled: bool,
    /// Whether the other end is on this host.
    pub loopback: bool,
    /// The peer that passes its bytes on, unless it is direct.
    pub relay: Option<Peer>,
}

/// The driver's end of one admitted connection.
pub(crate) struct Link {
    pub member: Member,
    /// The lives of its data folder, if it has one.
    pub lives: Option<Lives>,
    pub round_trip: Duration,
    /// Whether that folder is out of date or its ticket is no longer valid, so that nothing on this link counts.
    turned_away: AtomicBool,
    pub way: Way,
    pub pass: Pass,
    /// The named ticket that it was admitted with.
    pub named: Option<Secret>,
    /// What it may do, if that is less than everything.
    pub guest: Mutex<Option<Grant>>,
    /// What its greeting has said.
    pub charter: u64,
    pub is_newcomer: bool,
    /// Our address as the other end sees it, on a direct link.
    pub seen: Option<Multiaddr>,
    since: Time,
    /// The other end may have us dial it only so often.
    next_favour: Mutex<Time>,
    /// It has said that it is about to exit.
    closing_until: Mutex<Time>,
    pub(crate) outbox: Mutex<Outbox>,
    pub(crate) waker: AtomicWaker,
}

impl Link {
    pub(crate) fn new(
        Admitted { greeting, round_trip, pass, named }: Admitted,
        way: Way,
        now: Time,
    ) -> Arc<Link> {
        let Greeting { contact, lives, seen, charter, is_newcomer, .. } = greeting;
        Arc::new(Link {
            member: Member(Arc::new(Contact::from(contact).heard_over(way.loopback))),
            lives,
            round_trip,
            turned_away: AtomicBool::new(false),
            way,
            pass,
            named,
            guest: Mutex::new(None),
            charter,
            is_newcomer,
            seen,
            since: now,
            next_favour: Mutex::new(now),
            closing_until: Mutex::new(Time::ZERO),
            outbox: Mutex::new(Outbox::new(round_trip)),
            waker: AtomicWaker::new(),
        })
    }

    pub fn send(&self, frame: &Frame) {
        frame.append_to(&mut self.outbox.lock().ready);
        self.waker.wake();
    }

    pub fn handshake(&self) -> Handshake {
        Handshake { round_trip: self.round_trip, is_client: !self.member.is_peer() }
    }

    pub fn may_have_us_dial(&self, now: Time) -> bool {
        let mut next = self.next_favour.lock();
        let may = *next <= now;
        if may {
            *next = now + timings::DIAL_BACK / 2;
        }
        may
    }

    pub fn takes_circuits(&self, now: Time) -> bool {
        *self.closing_until.lock() <= now
    }

    pub fn take_no_circuits_until(&self, time: Time) {
        *self.closing_until.lock() = time;
    }

    pub fn is_turned_away(&self) -> bool {
        self.turned_away.load(Ordering::Relaxed)
    }

    pub fn close(&self) {
        self.outbox.lock().closed = true;
        self.waker.wake();
    }
}

/// Two circuits and two direct links can all come up at once.
const MAX_TWINS: usize = 4;

struct Linked {
    /// We send on the last. There are two when both peers dialled at once.
    links: Vec<Arc<Link>>,
    /// The serial that we have introduced of each peer.
    introduced: HashMap<Peer, Serial>,
}

#[derive(Default)]
pub(crate) struct Links {
    up: HashMap<Peer, Linked>,
    /// Links that get no further messages, each with when it is closed if the other end does not do its part.
    retired: Vec<(Arc<Link>, Time)>,
    /// Peers that we have no address for, and until when they may yet dial us. Earliest first.
    awaited: VecDeque<(Time, Peer)>,
    dials: VecDeque<Dial>,
    /// The relays that are being dialled, each with the circuits that wait for it.
    relay_dials: HashMap<PeerId, Vec<oneshot::Sender<()>>>,
    behaviour: Option<Waker>,
    /// Tasks with something to do, to wake once the driver is unlocked.
    wakers: Vec<Waker>,
}

impl Links {
    /// The link that we send on, for each node.
    pub fn each(&self) -> impl Iterator<Item = &Arc<Link>> {
        self.up.values().filter_map(|linked| linked.links.last())
    }

    /// Their twins too.
    pub fn all(&self) -> impl Iterator<Item = &Arc<Link>> {
        self.up.values().flat_map(|linked| &linked.links)
    }

    /// Those too that are being retired, and whose frames still count.
    pub fn heard(&self) -> impl Iterator<Item = &Arc<Link>> {
        self.all()
            .chain(self.retired.iter().map(|(link, _)| link))
            .filter(|link| !link.is_turned_away())
    }

    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.each().map(|link| &link.member)
    }

    pub fn direct_to(&self, id: PeerId) -> Option<&Arc<Link>> {
        self.each().find(|link| link.member.id == id && link.way.relay.is_none())
    }

    /// The members that are peers, and not clients.
    pub fn peers(&self) -> impl Iterator<Item = &Member> {
        self.members().filter(|member| member.is_peer())
    }

    pub fn has_identity(&self, id: PeerId) -> bool {
        self.members().any(|member| member.id == id)
    }

    pub fn current(&self, peer: Peer) -> Option<&Arc<Link>> {
        self.up.get(&peer)?.links.last()
    }

    pub fn dial(&mut self, dial: Dial) {
        self.dials.push_back(dial);
        self.wakers.extend(self.behaviour.take());
    }

    /// Unless there is a link to `relay`, returns what ends with the dial for one.
    pub fn dial_relay(&mut self, relay: &Relay) -> Option<oneshot::Receiver<()>> {
        if self.direct_to(relay.id).is_some() {
            return None;
        }
        if !self.relay_dials.contains_key(&relay.id) {
            self.dial(Dial::Relay(relay.clone()));
        }
        let (waiter, dialled) = oneshot::channel();
        self.relay_dials.entry(relay.id).or_default().push(waiter);
        Some(dialled)
    }

    pub fn on_relay_dialled(&mut self, relay: PeerId) {
        self.relay_dials.remove(&relay);
    }

    /// Sends a frame of a circuit, and says whether there is a direct link for that.
    pub fn send_direct(&mut self, to: Peer, frame: &Frame) -> bool {
        let current = self.up.get(&to).and_then(|linked| linked.links.last());
        let Some(link) = current.filter(|link| link.way.relay.is_none()) else { return false };
        frame.append_to(&mut link.outbox.lock().ready);
        self.wakers.extend(link.waker.take());
        true
    }

    /// The links to `peer` through a relay, if there is a direct one that is new enough to be trusted.
    pub fn needless_circuits(&self, peer: Peer, now: Time) -> Vec<Arc<Link>> {
        let links = || self.up.get(&peer).into_iter().flat_map(|linked| &linked.links);
        let has_direct =
            links().any(|link| link.way.relay.is_none() && now - link.since < timings::FRESH_LINK);
        links().filter(|link| has_direct && link.way.relay.is_some()).cloned().collect()
    }

    pub fn poll_dial(&mut self, waker: &Waker) -> Option<Dial> {
        self.behaviour = Some(waker.clone());
        self.dials.pop_front()
    }

    /// Queues `message`, or gives it back if too much is queued already.
    pub fn send(
        &mut self,
        directory: &Directory,
        to: Peer,
        message: Message,
        now: Time,
    ) -> Option<Message> {
        let Linked { links, introduced } = self.up.get_mut(&to)?;
        let link = links.last().expect("a linked peer has a link");
        let mut outbox = link.outbox.lock();
        message.mentions(|peer| {
            if let Some(member) = directory.get(peer).filter(|_| peer != to)
                && introduced.insert(peer, member.serial) != Some(member.serial)
            {
                member.introduction().append_to(&mut outbox.ready);
            }
        });
        self.wakers.extend(link.waker.take());
        outbox.push(message, now)
    }

    /// Dials `peer`, or waits for it to dial us if it has no address.
    pub fn reach(&mut self, directory: &Directory, peer: Peer, now: Time) {
        match directory.get(peer).filter(|member| !member.addresses.iter().all(is_no_relay)) {
            Some(member) if member.is_hidden() => self.dial(Dial::Hidden(member.clone())),
            Some(member) => self.dial(Dial::Member(member.clone())),
            None => self.awaited.push_back((now + timings::WAIT_FOR_CALL, peer)),
        }
    }

    /// Sends on `link` from now on. Says whether that ends links to an earlier life of its peer.
    pub fn add(&mut self, link: Arc<Link>) -> bool {
        let peer = link.member.peer;
        let mut links = self.up.remove(&peer).map(|linked| linked.links).unwrap_or_default();
        let mut restarted = false;
        for stale in
            links.extract_if(.., |old| old.member.serial.starts < link.member.serial.starts)
        {
            stale.close();
            restarted = true;
        }
        for surplus in links.drain(..links.len().saturating_sub(MAX_TWINS)) {
            surplus.close();
        }
        links.push(link);
        self.up.insert(peer, Linked { links, introduced: HashMap::default() });
        self.awaited.retain(|&(_, awaited)| awaited != peer);
        restarted
    }

    /// Says whether we were sending on it.
    pub fn remove(&mut self, link: &Arc<Link>) -> bool {
        let peer = link.member.peer;
        self.retired.retain(|(retired, _)| !Arc::ptr_eq(retired, link));
        let was_current = self.current(peer).is_some_and(|current| Arc::ptr_eq(current, link));
        if let Some(linked) = self.up.get_mut(&peer) {
            linked.links.retain(|other| !Arc::ptr_eq(other, link));
            linked.introduced.clear();
            if linked.links.is_empty() {
                self.up.remove(&peer);
            }
        }
        was_current
    }

    pub fn close(&mut self, peer: Peer) {
        for link in self.up.remove(&peer).into_iter().flat_map(|linked| linked.links) {
            link.close();
        }
    }

    pub fn close_all(&mut self) {
        for link in self.up.drain().flat_map(|(_, linked)| linked.links) {
            link.close();
        }
        for (link, _) in self.retired.drain(..) {
            link.close();
        }
        self.relay_dials.clear();
    }

    /// Sends no further message on `link`, and says whether we were.
    fn set_aside(&mut self, link: &Arc<Link>, now: Time) -> bool {
        let was_current = self.remove(link);
        self.retired.push((link.clone(), now + timings::SWEEP));
        was_current
    }

    /// The same, and closes it in agreement with the other end, which `other_has` done this first.
    /// Closing it at once would leave a write on its way in doubt.
    pub fn retire(&mut self, link: &Arc<Link>, other_has: bool, now: Time) -> bool {
        link.outbox.lock().retire(other_has, now);
        self.wakers.extend(link.waker.take());
        self.set_aside(link, now)
    }

    pub fn retire_all(&mut self, peer: Peer, now: Time) {
        while let Some(link) = self.current(peer).cloned() {
            self.retire(&link, false, now);
        }
    }

    /// Tells the other end why, and leaves it to close the link so that the reason arrives. Says
    /// whether we were sending on it.
    pub fn turn_away(&mut self, link: &Arc<Link>, why: &Frame, now: Time) -> bool {
        link.turned_away.store(true, Ordering::Relaxed);
        link.send(why);
        self.set_aside(link, now)
    }

    /// Of two links to one peer, the lesser of `me` and that peer retires the older.
    pub fn retire_twins(&mut self, me: Peer, now: Time) {
        let ours_to_retire = self.up.iter().filter(|&(&peer, _)| me < peer);
        let older = ours_to_retire.flat_map(|(_, linked)| linked.links.iter().rev().skip(1));
        for link in older.cloned().collect::<Vec<_>>() {
            self.retire(&link, false, now);
        }
        for (link, _) in self.retired.extract_if(.., |(_, until)| *until <= now) {
            link.close();
        }
    }

    /// The peers whose link's task is not getting its turn, because our runtime is overloaded.
    pub fn neglected(&self, now: Time) -> impl Iterator<Item = Peer> {
        let is_neglected = move |link: &&Arc<Link>| {
            link.outbox
                .lock()
                .unattended_since
                .is_some_and(|since| now - since > timings::LONGEST_TURN)
        };
        self.each().filter(is_neglected).map(|link| link.member.peer)
    }

    /// The next peer that we cannot dial, and that has not dialled us in time.
    pub fn take_overdue(&mut self, now: Time) -> Option<Peer> {
        self.awaited.pop_front_if(|(until, _)| *until <= now).map(|(_, peer)| peer)
    }

    pub fn deadline(&self) -> Time {
        self.awaited.front().map_or(Time::NEVER, |&(until, _)| until)
    }

    pub fn take_wakers(&mut self) -> Vec<Waker> {
        std::mem::take(&mut self.wakers)
    }

    pub fn forget_introductions(&mut self) {
        for linked in self.up.values_mut() {
            linked.introduced = HashMap::default();
        }
    }
}
