//! Bounds the requests that one node has in flight, and those that queue behind them.

use std::{sync::Arc, time::Duration};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{Error, Result};

/// Each request in flight takes one permit, and one more for each `PERMIT_BYTES` that it sends.
const PERMITS: usize = 4096;
const PERMIT_BYTES: usize = 8 << 10;
/// A ring works this many off in about a second, so an overload is soon over once it ends.
const MAX_QUEUED: usize = 32_768;

pub(crate) struct Window {
    in_flight: Arc<Semaphore>,
    queue: Semaphore,
}

impl Window {
    pub fn new() -> Window {
        Window { in_flight: Arc::new(Semaphore::new(PERMITS)), queue: Semaphore::new(MAX_QUEUED) }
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
            return Ok(admitted);
        }
        let Ok(_place) = self.queue.try_acquire() else {
            // A caller that tries again at once must not starve the tasks that make room.
            tokio::task::yield_now().await;
            return Err(Error::Busy);
        };
        let turn = self.in_flight.clone().acquire_many_owned(permits);
        // Boxed, so that the futures of the many calls that never queue stay small.
        let admitted = Box::pin(tokio::time::timeout(patience, turn)).await;
        Ok(admitted.map_err(|_| Error::Busy)?.expect("it is never closed"))
    }
}
