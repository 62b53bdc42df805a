//! The lock around a node's state, and the task that keeps its time.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use chordial_core::{Core, Slowness, Time};
use parking_lot::{Condvar, Mutex};
use tokio::sync::{Notify, watch};

use super::{
    bootstrap::{Role, Status},
    state::State,
};
use crate::{
    Contact, Error, Ticket, access::identity::Identity, clock, spans::Tracing,
    transport::shaping::Line,
};

/// What a node starts from.
pub(crate) struct Start {
    pub core: Core,
    pub identity: Identity,
    pub me: Contact,
    /// The peers that it knew when it last ran.
    pub contacts: Vec<Contact>,
    pub role: Role,
    pub tracing: Option<Arc<dyn Tracing>>,
}

/// One node, shared by its handles, its connections and its disk thread.
pub(crate) struct Driver {
    pub(super) ticket: Ticket,
    pub(super) tracing: Option<Arc<dyn Tracing>>,
    pub(super) status: watch::Receiver<Status>,
    /// Whether its ports, threads and folder have been let go.
    pub(super) released: watch::Sender<bool>,
    #[cfg(feature = "disk")]
    pub(super) readers: super::readers::Readers,
    /// What a test can make slow.
    pub(super) line: Arc<Line>,
    /// The requests for which the node has had no room.
    pub refused_as_busy: AtomicU64,
    locked: Mutex<Locked>,
    earlier_deadline: Notify,
    disk_has_work: Condvar,
}

struct Locked {
    state: State,
    /// When the timer task will next run.
    armed: Time,
}

/// Ends a node abruptly when it is dropped.
pub(super) struct EndOnDrop(pub Arc<Driver>);

impl Drop for EndOnDrop {
    fn drop(&mut self) {
        self.0.with(|state, _| state.end(Err(Error::Stopped)));
    }
}

impl Driver {
    pub fn new(Start { core, identity, me, contacts, role, tracing }: Start) -> Arc<Driver> {
        let ticket = identity.ticket.clone();
        let mut state = State::new(core, identity, me, contacts, role, clock::now());
        state.waiters.tracing.clone_from(&tracing);
        Arc::new(Driver {
            ticket,
            tracing,
            status: state.bootstrap.subscribe(),
            released: watch::Sender::new(false),
            #[cfg(feature = "disk")]
            readers: Default::default(),
            line: state.line.clone(),
            refused_as_busy: AtomicU64::new(0),
            locked: Mutex::new(Locked { state, armed: Time::ZERO }),
            earlier_deadline: Notify::new(),
            disk_has_work: Condvar::new(),
        })
    }

    pub fn slow_down(&self, slowness: Slowness) {
        self.line.set(slowness);
    }

    /// Answers a question.
    pub(super) fn read<T>(&self, question: impl FnOnce(&State) -> T) -> T {
        question(&self.locked.lock().state)
    }

    /// Gives the node one input, and sees to everything that comes of it.
    pub(super) fn with<T>(&self, input: impl FnOnce(&mut State, Time) -> T) -> T {
        self.with_locked(|locked, now| input(&mut locked.state, now))
    }

    fn with_locked<T>(&self, input: impl FnOnce(&mut Locked, Time) -> T) -> T {
        let mut locked = self.locked.lock();
        let now = clock::now();
        let result = input(&mut locked, now);
        let Locked { state, armed } = &mut *locked;
        state.flush(now);

        // A node that has ended has a last wake-up for its timer and its disk thread.
        let deadline = if state.has_ended() { Time::ZERO } else { state.deadline() };
        let disk_has_work = state.core.has_batch() || state.has_ended();
        let is_earlier = deadline < *armed;
        *armed = deadline.min(*armed);
        let mut wakers = state.links.take_wakers();
        wakers.append(&mut state.circuits.wakers);
        #[cfg(feature = "disk")]
        let reads = std::mem::take(&mut state.reads);
        drop(locked);

        #[cfg(feature = "disk")]
        self.readers.start(reads);

        wakers.into_iter().for_each(std::task::Waker::wake);
        if is_earlier {
            self.earlier_deadline.notify_one();
        }
        if disk_has_work {
            self.disk_has_work.notify_one();
        }
        result
    }

    /// Blocks until there is a batch to write or the node has ended, for at most `patience`.
    #[cfg(feature = "disk")]
    pub(super) fn next_batch(&self, patience: Duration) -> Option<chordial_core::Batch> {
        let mut locked = self.locked.lock();
        let is_idle =
            |Locked { state, .. }: &mut Locked| !state.core.has_batch() && !state.has_ended();
        self.disk_has_work.wait_while_for(&mut locked, is_idle, patience);
        if locked.state.has_ended() { None } else { locked.state.core.take_batch(clock::now()) }
    }

    /// The node ends with this future, so a runtime that shuts down takes the disk thread along.
    pub fn keep_time(self: Arc<Driver>) -> impl Future<Output = ()> {
        let driver = EndOnDrop(self);
        async move {
            while let Some(wait) = driver.0.tick() {
                let _ = tokio::time::timeout(wait, driver.0.earlier_deadline.notified()).await;
            }
            drop(driver);
        }
    }

    /// Does what is due, and returns the time until more is. `None` once the node has ended.
    fn tick(&self) -> Option<Duration> {
        self.with_locked(|Locked { state, armed }, now| {
            (!state.has_ended()).then(|| {
                state.on_timeout(now);
                state.look_at_health(now, self.refused_as_busy.load(Ordering::Relaxed));
                *armed = state.deadline();
                *armed - now
            })
        })
    }
}
