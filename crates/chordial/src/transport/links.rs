//! The links that are up, and the messages that wait for one.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::Waker,
};

use chordial_core::{Lives, Message, Peer, Stamp, Time};
use foldhash::HashMap;
use futures::task::AtomicWaker;
use libp2p::{Multiaddr, PeerId};
use parking_lot::Mutex;

use super::directory::Directory;
use crate::{Member, member::Serial, timings, wire::Frame};

/// The most bytes that may wait on one stream, or for one link to come up.
const MAX_QUEUED_BYTES: usize = 32 << 20;
/// Requests and the answers to reads may use only this much of it, so that what keeps the ring in
/// order still gets through.
const MAX_SHEDDABLE_BYTES: usize = 16 << 20;
/// What a message that waits for its link counts for, beside its user data.
const WAITING_OVERHEAD: usize = 1 << 10;

/// A link on which we have sent nothing for this many sweeps, ten minutes, is retired.
const IDLE_SWEEPS: u8 = 5;

/// Whether `message` may join a queue that has `queued` bytes.
fn has_room(queued: usize, message: &Message) -> bool {
    queued < MAX_SHEDDABLE_BYTES || queued < MAX_QUEUED_BYTES && !message.is_sheddable()
}

/// What a connection's task is to send.
#[derive(Default)]
pub(crate) struct Outbox {
    pub small: Vec<u8>,
    pub bulk: Vec<u8>,
    pub closed: bool,
    /// Since when there has been work for the task, if it has not run since.
    pub unattended_since: Option<Time>,
}

/// The driver's end of one admitted connection.
pub(crate) struct Link {
    pub member: Member,
    /// The lives of its data folder, if it has one.
    pub lives: Option<Lives>,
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
    pub(crate) fn new(member: Member, lives: Option<Lives>, loopback: bool) -> Arc<Link> {
        Arc::new(Link {
            member,
            lives,
            turned_away: AtomicBool::new(false),
            loopback,
            dialled_back: AtomicBool::new(false),
            outbox: Mutex::default(),
            waker: AtomicWaker::new(),
        })
    }

    pub fn send(&self, frame: &Frame) {
        frame.append_to(&mut self.outbox.lock().small);
        self.waker.wake();
    }

    #[cfg(test)]
    pub fn queued(&self) -> usize {
        self.outbox.lock().small.len()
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
    /// The serial that we have introduced of each peer, on the small and on the bulk stream.
    introduced: HashMap<(Peer, bool), Serial>,
    idle_sweeps: u8,
}

struct Waiting {
    messages: Vec<Message>,
    bytes: usize,
    /// Set if there is no address to dial.
    until: Option<Time>,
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
    /// Links that are only read from, until the next sweep closes them.
    retired: Vec<Arc<Link>>,
    waiting: HashMap<Peer, Waiting>,
    dials: VecDeque<Dial>,
    behaviour: Option<Waker>,
    /// Tasks with something to do, to wake once the driver is unlocked.
    wakers: Vec<Waker>,
    /// No message is overdue before this.
    next_overdue: Option<Time>,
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
        let Some(Linked { links, introduced, idle_sweeps }) = self.up.get_mut(&to) else {
            return self.hold(directory, to, message, now);
        };
        *idle_sweeps = 0;
        let link = links.last().expect("a linked peer has a link");
        let bulk = message.is_bulk();
        let mut outbox = link.outbox.lock();
        let buffer = if bulk { &mut outbox.bulk } else { &mut outbox.small };
        if !has_room(buffer.len(), &message) {
            return Some(message);
        }
        message.mentions(|peer| {
            if let Some(member) = directory.get(peer).filter(|_| peer != to)
                && introduced.insert((peer, bulk), member.serial) != Some(member.serial)
            {
                member.introduction().append_to(buffer);
            }
        });
        Frame::Message(message).append_to(buffer);
        outbox.unattended_since.get_or_insert(now);
        self.wakers.extend(link.waker.take());
        None
    }

    fn hold(
        &mut self,
        directory: &Directory,
        to: Peer,
        message: Message,
        now: Time,
    ) -> Option<Message> {
        if !self.waiting.contains_key(&to) {
            let dialable = directory.get(to).filter(|member| member.is_dialable());
            let until = dialable.is_none().then(|| now + timings::WAIT_FOR_CALL);
            if let Some(member) = dialable {
                self.dial(Dial::Member(member.clone()));
            }
            self.next_overdue = self.next_overdue.or(until);
            self.waiting.insert(to, Waiting { messages: Vec::new(), bytes: 0, until });
        }
        let waiting = self.waiting.get_mut(&to).expect("just made");
        if !has_room(waiting.bytes, &message) {
            return Some(message);
        }
        waiting.bytes += WAITING_OVERHEAD + message.size();
        waiting.messages.push(message);
        None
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
        self.up.insert(peer, Linked { links, introduced: HashMap::default(), idle_sweeps: 0 });
        restarted
    }

    /// Says whether we were sending on it.
    pub fn remove(&mut self, link: &Arc<Link>) -> bool {
        let peer = link.member.peer;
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
        for link in self.retired.drain(..) {
            link.close();
        }
    }

    /// Stops sending on `link`. Closing it at once would leave a write on its way in doubt.
    pub fn retire(&mut self, link: &Arc<Link>) {
        self.remove(link);
        if !self.retired.iter().any(|retired| Arc::ptr_eq(retired, link)) {
            self.retired.push(link.clone());
        }
    }

    /// Tells the other end why, and leaves it to close the link so that the reason arrives.
    pub fn turn_away(&mut self, link: &Arc<Link>, stamp: Stamp) {
        link.turned_away.store(true, Ordering::Relaxed);
        link.send(&Frame::TurnedAway(stamp));
        self.retire(link);
    }

    /// Retires idle links, or a peer of a large ring would in time be linked to all the others.
    /// Of two links to one peer, the lesser of `me` and that peer retires the older.
    pub fn retire_unused(&mut self, me: Peer) {
        for link in self.retired.drain(..) {
            link.close();
        }
        self.up.retain(|&peer, Linked { links, idle_sweeps, .. }| {
            *idle_sweeps = idle_sweeps.saturating_add(1);
            let is_client = links.iter().any(|link| !link.member.is_dialable());
            let unused = if *idle_sweeps > IDLE_SWEEPS && !is_client {
                links.len()
            } else if me < peer {
                links.len() - 1
            } else {
                0
            };
            for link in links.drain(..unused) {
                link.send(&Frame::Retire);
                self.retired.push(link);
            }
            !links.is_empty()
        });
    }

    /// The messages that waited for a link to `peer`, if any did.
    pub fn take_waiting(&mut self, peer: Peer) -> Option<Vec<Message>> {
        self.waiting.remove(&peer).map(|waiting| waiting.messages)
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

    /// Takes the messages for peers that we cannot dial, and that have not dialled us in time.
    pub fn take_overdue(&mut self, now: Time) -> Vec<(Peer, Vec<Message>)> {
        let is_overdue =
            |_: &Peer, waiting: &mut Waiting| waiting.until.is_some_and(|until| until <= now);
        let overdue = self
            .waiting
            .extract_if(is_overdue)
            .map(|(peer, waiting)| (peer, waiting.messages))
            .collect();
        self.next_overdue = self.waiting.values().filter_map(|waiting| waiting.until).min();
        overdue
    }

    pub fn deadline(&self) -> Time {
        self.next_overdue.unwrap_or(Time::NEVER)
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
