//! The lock around the engine, and the task that keeps its time.

use std::{sync::Arc, time::Duration};

use chordial_core::Time;
use parking_lot::{Condvar, Mutex};
use tokio::sync::{Notify, watch};

use super::{Engine, Status};
use crate::{Ticket, clock};

/// A node's state, shared by its handles, its connections and its disk thread. Each of them locks
/// the engine and drives the core itself, so a message crosses no channel on its way.
pub(crate) struct Shared {
    pub ticket: Ticket,
    pub status: watch::Receiver<Status>,
    engine: Mutex<Engine>,
    earlier_deadline: Notify,
    batch_ready: Condvar,
}

/// Ends a node abruptly when it is dropped.
pub(crate) struct EndOnDrop(pub Arc<Shared>);

impl Drop for EndOnDrop {
    fn drop(&mut self) {
        self.0.with(|engine, _| engine.end(Err(crate::Error::Stopped)));
    }
}

impl Shared {
    pub fn new(engine: Engine) -> Arc<Shared> {
        Arc::new(Shared {
            ticket: engine.identity.ticket.clone(),
            status: engine.entrance.status.subscribe(),
            engine: Mutex::new(engine),
            earlier_deadline: Notify::new(),
            batch_ready: Condvar::new(),
        })
    }

    /// Gives the engine one input, and sees to everything that comes of it.
    pub fn with<T>(&self, input: impl FnOnce(&mut Engine, Time) -> T) -> T {
        let mut engine = self.engine.lock();
        let now = clock::now();
        let result = input(&mut engine, now);
        engine.flush(now);
        // A node that has ended has a last wake-up for its timer and its disk thread.
        let deadline = if engine.has_ended() { Time::ZERO } else { engine.core.deadline() };
        let disk_has_work = engine.core.has_batch() || engine.has_ended();
        let rearm = deadline < engine.armed;
        engine.armed = engine.armed.min(deadline);
        let wakers = std::mem::take(&mut engine.links.wakers);
        drop(engine);

        wakers.into_iter().for_each(std::task::Waker::wake);
        if rearm {
            self.earlier_deadline.notify_one();
        }
        if disk_has_work {
            self.batch_ready.notify_one();
        }
        result
    }

    /// Blocks for the next batch, for at most `patience`. Nothing at all means that the node has
    /// ended.
    #[cfg(feature = "disk")]
    pub fn next_batch(&self, patience: Duration) -> Option<Option<chordial_core::Batch>> {
        let mut engine = self.engine.lock();
        self.batch_ready.wait_while_for(
            &mut engine,
            |engine| !engine.core.has_batch() && !engine.has_ended(),
            patience,
        );
        (!engine.has_ended()).then(|| engine.core.take_batch())
    }

    pub async fn ended(&self) {
        let _ = self.status.clone().wait_for(|status| *status == Status::Ended).await;
    }

    /// The node ends with this future, so a runtime that shuts down takes the disk thread along.
    pub fn keep_time(self: Arc<Shared>) -> impl Future<Output = ()> {
        let shared = EndOnDrop(self);
        async move {
            while let Some(wait) = shared.0.tick() {
                let _ = tokio::time::timeout(wait, shared.0.earlier_deadline.notified()).await;
            }
            drop(shared);
        }
    }

    fn tick(&self) -> Option<Duration> {
        self.with(|engine, now| {
            (!engine.has_ended()).then(|| {
                engine.on_timeout(now);
                engine.armed = engine.core.deadline();
                engine.armed - now
            })
        })
    }
}
