//! Bounds the bytes of bodies that wait in memory for a client, however many clients there are.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::body::Bytes;
use chordial::Error;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A connection may hold one body of this size without a share. So small requests go on while
/// large ones have used up the budget.
pub(crate) const SMALL: usize = 16 << 10;
const PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct Budget {
    bytes: Arc<Semaphore>,
    total: usize,
    /// The last wait was in vain, so further ones would only put off their refusals.
    stuck: AtomicBool,
}

impl Budget {
    pub fn new(total: usize) -> Arc<Budget> {
        let bytes = Arc::new(Semaphore::new(total));
        Arc::new(Budget { bytes, total, stuck: AtomicBool::new(false) })
    }

    /// An empty share, to be grown.
    pub fn share(self: &Arc<Budget>) -> Share {
        let bytes = self.bytes.clone().try_acquire_many_owned(0).expect("it is never closed");
        Share { budget: self.clone(), bytes }
    }

    /// The permits for `size` bytes. A body larger than the whole budget takes all of it.
    fn permits(&self, size: usize) -> u32 {
        size.min(self.total) as u32
    }
}

/// Bytes of a budget, which return to it when this is dropped.
pub(crate) struct Share {
    budget: Arc<Budget>,
    bytes: OwnedSemaphorePermit,
}

impl Share {
    /// Grows to `size`, if there is room now.
    pub fn try_grow(&mut self, size: usize) -> bool {
        let lacking = self.budget.permits(size).saturating_sub(self.bytes.num_permits() as u32);
        let more = self.budget.bytes.clone().try_acquire_many_owned(lacking);
        more.map(|more| self.bytes.merge(more)).is_ok()
    }

    /// Whether a connection may hold a body of `size` with this share, which grows if it can.
    pub fn admits(&mut self, size: usize) -> bool {
        size <= SMALL || self.try_grow(size)
    }

    /// Waits for `size` bytes. It gives up what it has first, or two shares could wait for each
    /// other.
    pub async fn wait_for(&mut self, size: usize) {
        *self = self.budget.share();
        let turn = self.budget.bytes.clone().acquire_many_owned(self.budget.permits(size));
        self.bytes = turn.await.expect("it is never closed");
    }

    /// Like [`Share::wait_for`], but only for a short while, and not at all while others' waits
    /// end in vain.
    pub async fn ask_for(&mut self, size: usize) -> Result<(), Error> {
        let granted = self.try_grow(size)
            || !self.budget.stuck.load(Relaxed)
                && tokio::time::timeout(PATIENCE, self.wait_for(size)).await.is_ok();
        self.budget.stuck.store(!granted, Relaxed);
        if granted { Ok(()) } else { Err(Error::Busy) }
    }

    /// `body`, which keeps this share until its last byte has left for the client.
    pub fn hold(self, body: Bytes) -> Bytes {
        if body.len() > SMALL {
            self.budget.stuck.store(false, Relaxed);
        }
        until_sent(body, self)
    }
}

/// `body`, which drops `guard` once it has been written to the socket or given up.
pub(crate) fn until_sent(body: Bytes, guard: impl Send + 'static) -> Bytes {
    struct Guarded<G> {
        body: Bytes,
        _guard: G,
    }
    impl<G> AsRef<[u8]> for Guarded<G> {
        fn as_ref(&self) -> &[u8] {
            &self.body
        }
    }
    Bytes::from_owner(Guarded { body, _guard: guard })
}
