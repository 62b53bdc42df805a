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

use chordial_core::{Handshake, Lives, Message, Peer, Stamp, Time};
use foldhash::HashMap;
use futures::task::AtomicWaker;
use libp2p::{Multiaddr, PeerId};
use parking_lot::Mutex;

use super::{directory::Directory, outbox::Outbox};
use crate::{Member, member::Serial, timings, wire::Frame};

/// The driver's end of one admitted connection.
pub(crate) struct Link {
    pub member: Member,
    /// The lives of its data folder, if it has one.
    pub lives: Option<Lives>,
    round_trip: Duration,
    /// Whether that folder is out of date, so that nothing on this link counts.
    turned_away: AtomicBool,
    /// Whether the other end is on this host.
    pub loopback: bool,
    /// Whether we have dialled it back, which we do once.
    pub dialled_back: AtomicBool,
    pub(crate) outbox: Mutex<Outbox>,
    pub(crate) waker: AtomicWaker,
}

impl Link {
    pub(crate) fn new(
        member: Member,
        lives: Option<Lives>,
        loopback: bool,
        round_trip: Duration,
    ) -> Arc<Link> {
        Arc::new(Link {
            member,
            lives,
            turned_away: AtomicBool::new(false),
            loopback,
            dialled_back: AtomicBool::new(false),
            round_trip,
            outbox: Mutex::new(Outbox::new(round_trip)),
            waker: AtomicWaker::new(),
        })
    }

    pub fn send(&self, frame: &Frame) {
        frame.append_to(&mut self.outbox.lock().ready);
        self.waker.wake();
    }

    pub fn handshake(&self) -> Handshake {
        Handshake { round_trip: self.round_trip, is_client: !self.member.is_dialable() }
    }

    pub fn is_turned_away(&self) -> bool {
        self.turned_away.load(Ordering::Relaxed)
    }

    pub fn close(&self) {
        self.outbox.lock().closed = true;
        self.waker.wake();
    }
}

struct Linked {
    /// We send on the last. There are two when both peers dialled at once.
    links: Vec<Arc<Link>>,
    /// The serial that we have introduced of each peer.
    introduced: HashMap<Peer, Serial>,
}

/// A connection to make.
#[derive(Clone, Debug)]
pub(crate) enum Dial {
    Member(Member),
    /// To find out whether a joiner can be dialled.
    Back(Member),
    /// An address from the ticket.
    Seed(Multiaddr),
}

#[derive(Default)]
pub(crate) struct Links {
    up: HashMap<Peer, Linked>,
    /// Links that get no further messages, each with when it is closed if the other end does not do its part.
    retired: Vec<(Arc<Link>, Time)>,
    /// Peers that we have no address for, and until when they may yet dial us. Earliest first.
    awaited: VecDeque<(Time, Peer)>,
    dials: VecDeque<Dial>,
    behaviour: Option<Waker>,
    /// Tasks with something to do, to wake once the driver is unlocked.
    wakers: Vec<Waker>,
}

impl Links {
    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.up.values().filter_map(|linked| Some(&linked.links.last()?.member))
    }

    /// The members that are peers, and not clients.
    pub fn dialable(&self) -> impl Iterator<Item = &Member> {
        self.members().filter(|member| member.is_dialable())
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
        match directory.get(peer).filter(|member| member.is_dialable()) {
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
        for surplus in links.drain(..links.len().saturating_sub(2)) {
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
    pub fn turn_away(&mut self, link: &Arc<Link>, stamp: Stamp, now: Time) -> bool {
        link.turned_away.store(true, Ordering::Relaxed);
        link.send(&Frame::TurnedAway(stamp));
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
        let current = self.up.values().filter_map(|linked| linked.links.last());
        current.filter(is_neglected).map(|link| link.member.peer)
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
