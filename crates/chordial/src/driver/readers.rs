//! Carries out the core's reads side by side, off the lock and off the runtime's workers.

use std::{
    collections::VecDeque,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, OnceLock, Weak},
};

use chordial_core::{DiskError, Id, Range, Read, Record};
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::lock::Driver;
use crate::{Error, storage::Reader};

#[derive(Default)]
pub(super) struct Readers {
    /// The core asks for only so many at once, which bounds this and the number of threads.
    queue: Mutex<Queue>,
    home: OnceLock<(Reader, Handle, Weak<Driver>)>,
}

#[derive(Default)]
struct Queue {
    reads: VecDeque<Read>,
    /// Another thread is on its way to the queue.
    has_called: bool,
}

impl Readers {
    pub fn open(&self, driver: &Arc<Driver>, folder: Reader) {
        self.home.get_or_init(|| (folder, Handle::current(), Arc::downgrade(driver)));
        self.call_a_thread(&mut self.queue.lock());
    }

    pub fn start(&self, reads: Vec<Read>) {
        if !reads.is_empty() {
            let mut queue = self.queue.lock();
            queue.reads.extend(reads);
            self.call_a_thread(&mut queue);
        }
    }

    /// Each thread calls the next as it starts a read. So a slow disk gets a thread for every
    /// read, and reads from the page cache are done before a second thread has woken.
    fn call_a_thread(&self, queue: &mut Queue) {
        // A core that has just started may ask before its folder is in use.
        let Some((_, runtime, driver)) = self.home.get() else { return };
        if queue.reads.is_empty() || std::mem::replace(&mut queue.has_called, true) {
            return;
        }

        let driver = driver.clone();
        runtime.spawn_blocking(move || driver.upgrade().map(Driver::serve_reads));
    }

    fn next(&self, was_called: bool) -> Option<Read> {
        let mut queue = self.queue.lock();
        queue.has_called &= !was_called;
        let read = queue.reads.pop_front();
        self.call_a_thread(&mut queue);
        read
    }

    fn read(&self, ranges: &[Range]) -> Result<Vec<(Id, Record)>, DiskError> {
        self.home.get().expect("a folder is in use before it is read").0.read(ranges)
    }
}

impl Driver {
    fn serve_reads(self: Arc<Driver>) {
        // Whoever waits for a read that has panicked would wait for ever.
        if catch_unwind(AssertUnwindSafe(|| self.empty_read_queue())).is_err() {
            self.end(Err(Error::Stopped));
        }
    }

    fn empty_read_queue(&self) {
        let mut next = self.readers.next(true);
        while let Some(read) = next {
            let records = self.readers.read(&read.ranges);
            self.with(|state, now| {
                if !state.has_ended() {
                    state.core.on_read(now, &read, records);
                }
            });
            next = self.readers.next(false);
        }
    }

    /// Reads on the caller's own thread. A read that fails ends the node.
    pub(super) fn read_now(&self, ranges: &[Range]) -> Vec<Record> {
        let records =
            self.readers.read(ranges).map_err(|error| self.end(Err(Error::of_disk(error))));
        records.into_iter().flatten().map(|(_, record)| record).collect()
    }
}
