//! The links that are up, and the messages that wait for one.

use std::{
    collections::VecDeque,
    sync::{Arc, atomic::AtomicBool},
    task::Waker,
    time::Duration,
};

use chordial_core::{Message, Peer, Time};
use foldhash::HashMap;
use futures::task::AtomicWaker;
use libp2p::Multiaddr;
use parking_lot::Mutex;

use super::{Directory, Frame};
use crate::Member;

/// The most bytes that may wait on one stream, or for one link to come up.
const MAX_QUEUED_BYTES: usize = 32 << 20;
const MAX_WAITING_MESSAGES: usize = 16_384;
/// How long messages wait for a peer that we cannot dial, and that may be about to dial us.
const WAIT_FOR_CALL: Duration = Duration::from_secs(3);

/// What a connection's task is to send.
#[derive(Default)]
pub(super) struct Outbox {
    pub small: Vec<u8>,
    pub bulk: Vec<u8>,
    pub closed: bool,
}

/// The engine's end of one admitted connection.
pub(crate) struct Link {
    pub member: Member,
    /// Whether the other end is on this host.
    pub loopback: bool,
    /// Whether we have dialled it back, which we do once.
    pub dialled_back: AtomicBool,
    pub(super) outbox: Mutex<Outbox>,
    pub(super) waker: AtomicWaker,
}

impl Link {
    pub(super) fn new(member: Member, loopback: bool) -> Arc<Link> {
        Arc::new(Link {
            member,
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

    fn close(&self) {
        self.outbox.lock().closed = true;
        self.waker.wake();
    }
}

struct Linked {
    /// We send on the last. There are two when both peers dialled at once.
    links: Vec<Arc<Link>>,
    /// The serial that we have introduced of each peer, on the small and on the bulk stream.
    introduced: HashMap<(Peer, bool), (u32, u32)>,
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
    waiting: HashMap<Peer, Waiting>,
    dials: VecDeque<Dial>,
    behaviour: Option<Waker>,
    /// Tasks with something to do, to wake once the engine is unlocked.
    pub wakers: Vec<Waker>,
}

impl Links {
    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.up.values().filter_map(|linked| Some(&linked.links.last()?.member))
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
        let Some(Linked { links, introduced }) = self.up.get_mut(&to) else {
            return self.hold(directory, to, message, now);
        };
        let (link, bulk) = (links.last().expect("a linked peer has a link"), message.is_bulk());
        let mut outbox = link.outbox.lock();
        let buffer = if bulk { &mut outbox.bulk } else { &mut outbox.small };
        if buffer.len() >= MAX_QUEUED_BYTES {
            return Some(message);
        }
        message.mentions(|peer| {
            if let Some(member) = directory.get(peer).filter(|_| peer != to)
                && introduced.insert((peer, bulk), member.serial) != Some(member.serial)
            {
                Frame::Contact(Box::new((**member).clone())).append_to(buffer);
            }
        });
        Frame::Message(message).append_to(buffer);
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
            let dialable = directory.get(to).filter(|member| !member.addresses.is_empty());
            let until = dialable.is_none().then(|| now + WAIT_FOR_CALL);
            dialable.into_iter().for_each(|member| self.dial(Dial::Member(member.clone())));
            self.waiting.insert(to, Waiting { messages: Vec::new(), bytes: 0, until });
        }
        let waiting = self.waiting.get_mut(&to).expect("just made");
        if waiting.bytes >= MAX_QUEUED_BYTES || waiting.messages.len() >= MAX_WAITING_MESSAGES {
            return Some(message);
        }
        waiting.bytes += message.size();
        waiting.messages.push(message);
        None
    }

    /// Sends on `link` from now on. Says whether that ends links to an earlier life of its peer.
    pub fn add(&mut self, link: Arc<Link>) -> bool {
        let peer = link.member.peer;
        let mut links = self.up.remove(&peer).map(|linked| linked.links).unwrap_or_default();
        let stale = links.extract_if(.., |old| old.member.serial.0 < link.member.serial.0);
        let restarted = stale.inspect(|old| old.close()).count() > 0;
        links.drain(..links.len().saturating_sub(2)).for_each(|surplus| surplus.close());
        links.push(link);
        self.up.insert(peer, Linked { links, introduced: HashMap::default() });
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
        self.up
            .remove(&peer)
            .into_iter()
            .flat_map(|linked| linked.links)
            .for_each(|link| link.close());
    }

    pub fn close_all(&mut self) {
        self.up.drain().flat_map(|(_, linked)| linked.links).for_each(|link| link.close());
    }

    /// The messages that waited for a link to `peer`, if any did.
    pub fn take_waiting(&mut self, peer: Peer) -> Option<Vec<Message>> {
        self.waiting.remove(&peer).map(|waiting| waiting.messages)
    }

    /// The peers that we cannot dial and that have not dialled us in time.
    pub fn overdue(&self, now: Time) -> Vec<Peer> {
        let overdue = self
            .waiting
            .iter()
            .filter(|(_, waiting)| waiting.until.is_some_and(|until| until <= now));
        overdue.map(|(&peer, _)| peer).collect()
    }

    pub fn forget_introductions(&mut self) {
        self.up.values_mut().for_each(|linked| linked.introduced = HashMap::default());
    }
}
