//! Bounds the requests that one node has in flight, and those that queue behind them.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Instant,
};

use chordial_core::Timeout;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

use crate::{Error, Result, timings::STANDING_QUEUE};

/// Each request in flight takes one permit, and one more for each `PERMIT_BYTES` that it sends.
const PERMITS: usize = 4096;
const PERMIT_BYTES: usize = 8 << 10;

/// A burst may queue deep. A queue that stands only adds delay, so it is then kept short, until it
/// has emptied.
const DEEP_QUEUE: usize = 65_536;
const SHORT_QUEUE: usize = 8192;

pub(crate) struct Window {
    in_flight: Arc<Semaphore>,
    queue: Semaphore,
    standing: AtomicBool,
    /// How many have been admitted from the queue, which shows whether it moves.
    dequeued: AtomicUsize,
}

impl Window {
    pub fn new() -> Window {
        Window {
            in_flight: Arc::new(Semaphore::new(PERMITS)),
            queue: Semaphore::new(DEEP_QUEUE),
            standing: AtomicBool::new(false),
            dequeued: AtomicUsize::new(0),
        }
    }

    /// Waits, as long as `patience` allows, until there is room for `requests` that send `bytes` in all.
    pub async fn admit(
        &self,
        requests: usize,
        bytes: usize,
        patience: Timeout,
    ) -> Result<OwnedSemaphorePermit> {
        let permits = (requests + bytes / PERMIT_BYTES).min(PERMITS) as u32;
        if let Ok(admitted) = self.in_flight.clone().try_acquire_many_owned(permits) {
            self.standing.store(false, Relaxed);
            return Ok(admitted);
        }
        let Some(_place) = self.place_in_queue() else {
            // A caller that tries again at once must not starve the tasks that make room.
            tokio::task::yield_now().await;
            return Err(Error::Busy);
        };
        let start = Instant::now();
        // Boxed, so that the futures of the many calls that never queue stay small.
        let admitted = Box::pin(self.wait(permits, patience)).await;
        if start.elapsed() > STANDING_QUEUE {
            self.standing.store(true, Relaxed);
        }
        admitted
    }

    async fn wait(&self, permits: u32, patience: Timeout) -> Result<OwnedSemaphorePermit> {
        let mut turn = std::pin::pin!(self.in_flight.clone().acquire_many_owned(permits));
        loop {
            let before = self.dequeued.load(Relaxed);
            if let Ok(admitted) = tokio::time::timeout(patience.duration(), &mut turn).await {
                self.dequeued.fetch_add(1, Relaxed);
                return Ok(admitted.expect("it is never closed"));
            }
            if matches!(patience, Timeout::Fixed(_)) || self.dequeued.load(Relaxed) == before {
                return Err(Error::Busy);
            }
        }
    }

    fn place_in_queue(&self) -> Option<SemaphorePermit<'_>> {
        let queued = DEEP_QUEUE - self.queue.available_permits();
        if self.standing.load(Relaxed) && queued >= SHORT_QUEUE {
            return None;
        }
        self.queue.try_acquire().ok()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test]
    async fn a_standing_queue_is_kept_short_until_it_has_emptied() {
        let window = Window::new();
        let places = || std::iter::from_fn(|| window.place_in_queue()).collect::<Vec<_>>().len();
        let all = window.admit(PERMITS, 0, Duration::ZERO.into()).await.unwrap();
        assert_eq!(places(), DEEP_QUEUE);
        assert!(matches!(window.admit(1, 0, (2 * STANDING_QUEUE).into()).await, Err(Error::Busy)));
        assert_eq!(places(), SHORT_QUEUE);
        drop(all);
        drop(window.admit(1, 0, Duration::ZERO.into()).await.unwrap());
        assert_eq!(places(), DEEP_QUEUE);
    }
}
