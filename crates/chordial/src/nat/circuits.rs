//! The circuits that end at this node, and the bytes that have come on each.
//!
//! A relay keeps nothing about a circuit. Its ends number what they send, because segments can overtake each other
//! when one of the two links is replaced. They pace themselves as on any link, which bounds what waits here and at
//! the relay.

use std::{
    collections::BTreeMap,
    io,
    task::{Context, Poll, Waker},
};

use bytes::{Buf, Bytes};
use chordial_core::Peer;
use foldhash::HashMap;

const MAX_CIRCUITS: usize = 4096;
/// Twice what a link lets be on its way.
const MAX_UNREAD: usize = 16 << 20;
/// What a segment counts for beside its bytes.
const OVERHEAD: usize = 64;

/// Names a circuit at one of its ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct CircuitId {
    pub relay: Peer,
    pub other: Peer,
    pub number: u64,
}

#[derive(Default)]
struct Inbox {
    /// By number. An empty one is the end.
    segments: BTreeMap<u64, Bytes>,
    next: u64,
    unread: usize,
    is_broken: bool,
    is_local: bool,
    reader: Option<Waker>,
}

impl Inbox {
    fn break_off(&mut self) -> Option<Waker> {
        self.is_broken = true;
        self.reader.take()
    }
}

#[derive(Default)]
pub(crate) struct Circuits {
    inboxes: HashMap<CircuitId, Inbox>,
    /// Readers to wake once the driver is unlocked.
    pub wakers: Vec<Waker>,
}

impl Circuits {
    pub fn contains(&self, id: CircuitId) -> bool {
        self.inboxes.contains_key(&id)
    }

    /// Says whether there was room for it.
    pub fn open(&mut self, id: CircuitId) -> bool {
        self.inboxes.len() < MAX_CIRCUITS && self.inboxes.insert(id, Inbox::default()).is_none()
    }

    pub fn close(&mut self, id: CircuitId) {
        self.inboxes.remove(&id);
    }

    /// Whether both ends and the relay are on one host.
    pub fn is_local(&self, id: CircuitId) -> bool {
        self.inboxes.get(&id).is_some_and(|inbox| inbox.is_local)
    }

    pub fn receive(&mut self, id: CircuitId, number: u64, bytes: Bytes, is_local: bool) {
        let Some(inbox) = self.inboxes.get_mut(&id).filter(|inbox| !inbox.is_broken) else {
            return;
        };
        inbox.is_local = is_local;
        inbox.unread += OVERHEAD + bytes.len();
        inbox.segments.insert(number, bytes);
        inbox.is_broken = inbox.unread > MAX_UNREAD;
        self.wakers.extend(inbox.reader.take());
    }

    pub fn break_off(&mut self, id: CircuitId) {
        self.wakers.extend(self.inboxes.get_mut(&id).and_then(Inbox::break_off));
    }

    /// Breaks off those through a relay that `is_lost`.
    pub fn break_off_through(&mut self, is_lost: impl Fn(Peer) -> bool) {
        let lost = self.inboxes.iter_mut().filter(|(id, _)| is_lost(id.relay));
        self.wakers.extend(lost.filter_map(|(_, inbox)| inbox.break_off()));
    }

    /// The next bytes in order, or none at the end.
    pub fn poll_take(
        &mut self,
        id: CircuitId,
        cx: &Context,
        most: usize,
    ) -> Poll<io::Result<Bytes>> {
        let inbox = self.inboxes.get_mut(&id).ok_or(io::ErrorKind::NotConnected)?;
        let Some(segment) = inbox.segments.get_mut(&inbox.next) else {
            if inbox.is_broken {
                return Poll::Ready(Err(io::Error::other("the relay has lost the circuit")));
            }
            inbox.reader = Some(cx.waker().clone());
            return Poll::Pending;
        };
        let taken = segment.copy_to_bytes(most.min(segment.len()));
        inbox.unread -= taken.len();
        if segment.is_empty() && !taken.is_empty() {
            inbox.segments.remove(&inbox.next);
            (inbox.next, inbox.unread) = (inbox.next + 1, inbox.unread - OVERHEAD);
        }
        Poll::Ready(Ok(taken))
    }
}

#[cfg(test)]
mod tests {
    use chordial_core::Zone;

    use super::*;

    const ID: CircuitId =
        CircuitId { relay: Peer::new(1, Zone::NONE), other: Peer::new(2, Zone::NONE), number: 3 };

    fn take(circuits: &mut Circuits) -> Poll<Option<Bytes>> {
        circuits.poll_take(ID, &Context::from_waker(Waker::noop()), 2).map(Result::ok)
    }

    #[test]
    fn segments_are_read_in_order_and_a_break_comes_after_them() {
        let mut circuits = Circuits::default();
        circuits.open(ID);
        circuits.receive(ID, 1, "d".into(), false);
        assert!(take(&mut circuits).is_pending());
        circuits.receive(ID, 0, "abc".into(), false);
        circuits.break_off(ID);
        for expected in [Some("ab"), Some("c"), Some("d"), None] {
            assert_eq!(take(&mut circuits), Poll::Ready(expected.map(Bytes::from)));
        }
    }

    #[test]
    fn a_gap_that_is_never_filled_ends_the_circuit() {
        let mut circuits = Circuits::default();
        circuits.open(ID);
        for number in 1..100 {
            circuits.receive(ID, number, vec![0; 1 << 20].into(), false);
        }
        assert_eq!(take(&mut circuits), Poll::Ready(None));
        assert!(circuits.inboxes[&ID].segments.len() <= 16);
    }
}
