//! Work that waits for records to come from the disk into memory.
//!
//! The core never reads. Code that needs records asks for them and returns, and is run again once
//! they are there. To everyone else that looks like a slow network, which the protocol bears anyway.
//!
//! Requests go first. All background work of a peer (comparing, copying, expiring, discarding,
//! halving segments) shares a few reads, and only one while requests queue.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::{arrival::Arrival, message::Merge, view::View};
use crate::{Id, Mark, Output, Peer, Range, Read, Stored, Time, io::Io, ops::Reply, store::Store};

/// The most reads that a disk is given at once, for requests and for background work.
const URGENT_READS: usize = 64;
const BACKGROUND_READS: usize = 4;
/// Past these, requests are sent back and merges are lost.
const MAX_QUEUED: usize = 8192;
const MAX_QUEUED_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Priority {
    /// A request waits for it.
    Urgent,
    Background,
}

pub(super) enum Waiter {
    Request(Arrival),
    Merge(Peer, View, Box<Merge>),
    /// The holding around this id. It finds out for itself what it can do now.
    Holding(Id),
    /// The store, with a segment that has grown too large.
    Segment(Id),
}

impl Waiter {
    fn bytes(&self) -> usize {
        match self {
            Waiter::Request(arrival) => arrival.request.op.size(),
            Waiter::Merge(_, _, merge) => Stored::size_of_all(&merge.records),
            Waiter::Holding(_) | Waiter::Segment(_) => 0,
        }
    }
}

struct Fetch {
    ranges: Vec<Range>,
    priority: Priority,
    waiter: Waiter,
}

#[derive(Default)]
pub(super) struct Fetches {
    urgent: VecDeque<Fetch>,
    background: VecDeque<Fetch>,
    queued_bytes: usize,
    /// By the number of their read, each with when it began.
    running: BTreeMap<u64, (Fetch, Time)>,
    running_in_background: usize,
    /// Each holding that waits, with the first range that it waits for, since it will ask again.
    asked: BTreeSet<(Id, Range)>,
    reads: u64,
}

impl Fetches {
    pub fn has_room(&self) -> bool {
        self.urgent.len() < MAX_QUEUED && self.queued_bytes < MAX_QUEUED_BYTES
    }

    pub fn push(&mut self, ranges: Vec<Range>, priority: Priority, waiter: Waiter) {
        if let Waiter::Holding(id) = waiter
            && !self.asked.insert((id, ranges[0]))
        {
            return;
        }
        self.queued_bytes += waiter.bytes();
        let queue =
            if priority == Priority::Urgent { &mut self.urgent } else { &mut self.background };
        queue.push_back(Fetch { ranges, priority, waiter });
    }

    /// Starts the reads that may start, until it comes upon a waiter that needs none any more.
    pub fn start(&mut self, io: &mut Io, store: &Store) -> Option<Waiter> {
        while let Some(fetch) = self.take_next(store) {
            let ranges: Vec<Range> =
                fetch.ranges.iter().copied().filter(|&range| !store.knows(range)).collect();
            if ranges.is_empty() {
                return Some(self.finish(fetch));
            }
            // Its sender is about to ask again, and reading for both would lengthen the queue.
            if let Waiter::Request(arrival) = &fetch.waiter
                && io.now - arrival.at > io.timings.hold
            {
                arrival.reply(io, Reply::Retry);
                self.finish(fetch);
                continue;
            }
            io.mark(Mark::WaitedForDisk);
            self.reads += 1;
            self.running_in_background += usize::from(fetch.priority == Priority::Background);
            self.running.insert(self.reads, (fetch, io.now));
            io.emit(Output::Read(Read { number: self.reads, ranges }));
        }
        None
    }

    fn take_next(&mut self, store: &Store) -> Option<Fetch> {
        if self.running.len() - self.running_in_background < URGENT_READS
            && let Some(fetch) = self.urgent.pop_front()
        {
            return Some(fetch);
        }
        let budget = if self.urgent.is_empty() { BACKGROUND_READS } else { 1 };
        if self.running_in_background >= budget {
            return None;
        }
        self.background.pop_front().or_else(|| {
            let is_new = |segment: &Range| self.in_use().all(|range| range != *segment);
            let segment = store.oversized_segments().find(is_new)?;
            let waiter = Waiter::Segment(segment.first());
            Some(Fetch { ranges: vec![segment], priority: Priority::Background, waiter })
        })
    }

    /// Returns who has waited for `read`.
    pub fn on_read(&mut self, read: &Read) -> Waiter {
        let (fetch, _) = self.running.remove(&read.number).expect("the read was asked for");
        self.running_in_background -= usize::from(fetch.priority == Priority::Background);
        self.finish(fetch)
    }

    fn finish(&mut self, Fetch { ranges, waiter, .. }: Fetch) -> Waiter {
        self.queued_bytes -= waiter.bytes();
        if let Waiter::Holding(id) = waiter {
            self.asked.remove(&(id, ranges[0]));
        }
        waiter
    }

    /// What must not be evicted. A waiter would find it missing again, and a read that began before
    /// a write would put the old record in its place.
    pub fn in_use(&self) -> impl Iterator<Item = Range> {
        self.running.values().flat_map(|(fetch, _)| fetch.ranges.iter().copied())
    }

    /// When the oldest read of a single record began. Longer ones say less about the disk.
    pub fn waiting_since(&self) -> Option<Time> {
        let is_single =
            |fetch: &Fetch| matches!(fetch.ranges[..], [one] if one == one.first().into());
        self.running.values().find(|(fetch, _)| is_single(fetch)).map(|&(_, since)| since)
    }
}
