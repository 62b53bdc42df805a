//! Events in the order of their times, and of their scheduling where times are equal.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap},
    time::Duration,
};

/// A large ring has a million events pending, and one heap of them would not fit in cache. So only
/// those of the current slot, about a millisecond, are in a heap.
const SLOT_BITS: u32 = 20;

/// Nanoseconds, then the order of scheduling, then the place in `events`.
type Entry = Reverse<(u64, u64, usize)>;

pub(crate) struct Queue<T> {
    slot: u64,
    current: BinaryHeap<Entry>,
    later: BTreeMap<u64, Vec<Entry>>,
    events: Vec<Option<T>>,
    free: Vec<usize>,
    scheduled: u64,
}

impl<T> Queue<T> {
    pub fn new() -> Queue<T> {
        let (current, later, events, free) = Default::default();
        Queue { slot: 0, current, later, events, free, scheduled: 0 }
    }

    pub fn push(&mut self, time: Duration, event: T) {
        let place = self.free.pop().unwrap_or(self.events.len());
        self.events.resize_with(self.events.len().max(place + 1), || None);
        self.events[place] = Some(event);
        self.scheduled += 1;
        let time = time.as_nanos() as u64;
        let entry = Reverse((time, self.scheduled, place));
        match time >> SLOT_BITS {
            slot if slot <= self.slot => self.current.push(entry),
            slot => self.later.entry(slot).or_default().push(entry),
        }
    }

    /// Fills the heap, if it is empty.
    pub fn look_ahead(&mut self) {
        if self.current.is_empty()
            && let Some((slot, entries)) = self.later.pop_first()
        {
            self.slot = slot;
            self.current = entries.into();
        }
    }

    /// The time of the first event in the heap and its place, if it comes by `limit`.
    fn next(&self, limit: Duration) -> Option<(Duration, usize)> {
        let &Reverse((time, _, place)) = self.current.peek()?;
        Some((Duration::from_nanos(time), place)).filter(|&(time, _)| time <= limit)
    }

    /// After [`Queue::look_ahead`]: the next event, if it comes by `limit`.
    pub fn peek(&self, limit: Duration) -> Option<(Duration, &T)> {
        let (time, place) = self.next(limit)?;
        Some((time, self.events[place].as_ref()?))
    }

    /// Takes out the next event, if it comes by `limit`.
    pub fn pop(&mut self, limit: Duration) -> Option<(Duration, T)> {
        self.look_ahead();
        let (time, place) = self.next(limit)?;
        self.current.pop();
        self.free.push(place);
        Some((time, self.events[place].take().expect("a scheduled event")))
    }

    /// The pending events, with about the earliest first.
    pub fn iter(&self) -> impl Iterator<Item = (Duration, &T)> {
        let entries = self.current.iter().chain(self.later.values().flatten());
        entries.filter_map(|&Reverse((time, _, place))| {
            Some((Duration::from_nanos(time), self.events[place].as_ref()?))
        })
    }
}
