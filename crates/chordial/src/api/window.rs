//! Bounds the requests that one node has in flight, and those that queue behind them.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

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
}

impl Window {
    pub fn new() -> Window {
        Window {
            in_flight: Arc::new(Semaphore::new(PERMITS)),
            queue: Semaphore::new(DEEP_QUEUE),
            standing: AtomicBool::new(false),
        }
    }

    /// Waits, for at most `patience`, until there is room for `requests` that send `bytes` in all.
    pub async fn admit(
        &self,
        requests: usize,
        bytes: usize,
        patience: Duration,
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
        let turn = self.in_flight.clone().acquire_many_owned(permits);
        // Boxed, so that the futures of the many calls that never queue stay small.
        let admitted = Box::pin(tokio::time::timeout(patience, turn)).await;
        if start.elapsed() > STANDING_QUEUE {
            self.standing.store(true, Relaxed);
        }
        Ok(admitted.map_err(|_| Error::Busy)?.expect("it is never closed"))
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
    use super::*;

    #[tokio::test]
    async fn a_standing_queue_is_kept_short_until_it_has_emptied() {
        let window = Window::new();
        let places = || std::iter::from_fn(|| window.place_in_queue()).collect::<Vec<_>>().len();
        let all = window.admit(PERMITS, 0, Duration::ZERO).await.unwrap();
        assert_eq!(places(), DEEP_QUEUE);
        assert!(matches!(window.admit(1, 0, 2 * STANDING_QUEUE).await, Err(Error::Busy)));
        assert_eq!(places(), SHORT_QUEUE);
        drop(all);
        drop(window.admit(1, 0, Duration::ZERO).await.unwrap());
        assert_eq!(places(), DEEP_QUEUE);
    }
}
