//! Runs applications, which are `async` functions over a [`Session`], on a world's hosts in virtual time.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll},
    time::Duration,
};

use chordial_core::{
    Declined, Failure, Id, Op, Outcome, Output, RequestId, Time, Timeout,
    recipes::{Notice, Session},
};
use futures::{
    Stream, StreamExt,
    channel::{mpsc, oneshot},
    executor::LocalPool,
    future::RemoteHandle,
    stream::Peekable,
    task::LocalSpawnExt,
};
use rand::{RngExt, SeedableRng};

use crate::{Host, Rng, World};

const TIMEOUT: Timeout = Timeout::Elastic(Duration::from_secs(5));

/// Why a request of an application has failed. All of these may pass.
#[derive(Clone, Debug)]
pub enum Trouble {
    /// It had no outcome.
    Failed(Failure),
    /// Its listing's revision is no longer kept.
    RevisionGone,
}

enum Asker {
    Request(oneshot::Sender<Result<Outcome, Failure>>),
    Watch(mpsc::UnboundedSender<Result<Notice, Failure>>),
}

struct Order {
    target: Id,
    /// `None` for a watch.
    op: Option<Op>,
    asker: Asker,
}

struct Shared {
    now: Duration,
    rng: Rng,
    orders: Vec<(Host, Order)>,
    sleepers: BTreeMap<(Duration, u64), oneshot::Sender<()>>,
    has_dropped_a_watch: bool,
}

/// One application's way to the ring, with a clock of its own.
#[derive(Clone)]
pub struct App {
    host: Host,
    clock_rate: f64,
    shared: Rc<RefCell<Shared>>,
}

impl App {
    /// The true time, which only a checker may go by.
    pub fn true_time(&self) -> Duration {
        self.shared.borrow().now
    }

    /// The true time at which its clock shows `time`.
    pub fn true_time_of(&self, time: Time) -> Duration {
        (time - Time::ZERO).div_f64(self.clock_rate)
    }

    /// Waits for `time` on its clock.
    pub async fn sleep(&self, time: Duration) {
        self.sleep_until(self.now() + time).await;
    }

    fn order(&self, target: Id, op: Option<Op>, asker: Asker) {
        self.shared.borrow_mut().orders.push((self.host, Order { target, op, asker }));
    }
}

/// A watch of an [`App`].
pub struct Notices {
    notices: Peekable<mpsc::UnboundedReceiver<Result<Notice, Failure>>>,
    shared: Rc<RefCell<Shared>>,
}

impl Stream for Notices {
    type Item = Notice;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Notice>> {
        self.notices.poll_next_unpin(cx).map(|notice| notice?.ok())
    }
}

impl Drop for Notices {
    fn drop(&mut self) {
        self.shared.borrow_mut().has_dropped_a_watch = true;
    }
}

impl Session for App {
    type Error = Trouble;
    type Watch = Notices;

    fn now(&self) -> Time {
        Time::ZERO + self.true_time().mul_f64(self.clock_rate)
    }

    fn nonce(&self) -> u128 {
        self.shared.borrow_mut().rng.random()
    }

    async fn sleep_until(&self, time: Time) {
        let (alarm, rung) = oneshot::channel();
        let name = (self.true_time_of(time) + Duration::from_micros(2), self.nonce() as u64);
        self.shared.borrow_mut().sleepers.insert(name, alarm);
        rung.await.expect("the world outlives its applications");
    }

    async fn request(&self, target: Id, op: Op) -> Result<Outcome, Trouble> {
        let (asker, ended) = oneshot::channel();
        self.order(target, Some(op), Asker::Request(asker));
        ended.await.unwrap_or(Err(Failure::Unknown)).map_err(Trouble::Failed)
    }

    async fn watch(&self, target: Id) -> Result<Notices, Trouble> {
        let (asker, notices) = mpsc::unbounded();
        self.order(target, None, Asker::Watch(asker));
        let mut watch = Notices { notices: notices.peekable(), shared: self.shared.clone() };
        match Pin::new(&mut watch.notices).peek().await.cloned() {
            Some(Ok(_)) => Ok(watch),
            failed => {
                Err(Trouble::Failed(failed.and_then(Result::err).unwrap_or(Failure::Unknown)))
            }
        }
    }

    fn unwanted(outcome: Outcome) -> Trouble {
        assert!(
            matches!(outcome, Outcome::Declined(Declined::RevisionGone)),
            "a request ended in {outcome:?}"
        );
        Trouble::RevisionGone
    }

    fn may_have_applied(trouble: &Trouble) -> bool {
        matches!(trouble, Trouble::Failed(Failure::Unknown))
    }

    fn is_passing(_: &Trouble) -> bool {
        true
    }
}

/// The applications of one world. Hand them [its outputs](Apps::take), and [run](Apps::run) them often.
pub struct Apps {
    pool: LocalPool,
    shared: Rc<RefCell<Shared>>,
    askers: BTreeMap<(Host, RequestId), Asker>,
    /// The hosts whose applications cannot get a request out, and until when.
    cut_off: BTreeMap<Host, Duration>,
    has_news: bool,
}

impl Apps {
    /// With none running.
    pub fn new(seed: u64) -> Apps {
        let shared = Shared {
            now: Duration::ZERO,
            rng: Rng::seed_from_u64(seed),
            orders: Vec::new(),
            sleepers: BTreeMap::new(),
            has_dropped_a_watch: false,
        };
        Apps {
            pool: LocalPool::new(),
            shared: Rc::new(RefCell::new(shared)),
            askers: BTreeMap::new(),
            cut_off: BTreeMap::new(),
            has_news: false,
        }
    }

    /// Starts an application on `host`. Dropping the handle ends it as a crash would.
    pub fn spawn<F: Future + 'static>(
        &mut self,
        host: Host,
        clock_rate: f64,
        app: impl FnOnce(App) -> F,
    ) -> RemoteHandle<F::Output> {
        self.has_news = true;
        let app = app(App { host, clock_rate, shared: self.shared.clone() });
        self.pool.spawner().spawn_local_with_handle(app).expect("the pool is there")
    }

    /// Holds the requests of the applications on `host` back, `until` then.
    pub fn cut_off(&mut self, host: Host, until: Duration) {
        self.cut_off.insert(host, until);
    }

    /// Gives `output` back, unless it is for an application.
    pub fn take(&mut self, host: Host, output: Output) -> Option<Output> {
        let (Output::Done(id, _) | Output::Changed(id, _) | Output::OutOfTouch(id, _)) = output
        else {
            return Some(output);
        };
        let Some(asker) = self.askers.remove(&(host, id)) else { return Some(output) };
        self.has_news = true;
        let (watch, notice) = match (asker, output) {
            (Asker::Request(asker), Output::Done(_, result)) => {
                return asker.send(result).ok().and(None);
            }
            (Asker::Watch(watch), Output::Done(_, Err(failure))) => (watch, Err(failure)),
            (Asker::Watch(watch), Output::Changed(_, update)) => {
                (watch, Ok(Notice::Changed(update)))
            }
            (Asker::Watch(watch), Output::OutOfTouch(_, failure)) => {
                (watch, Ok(Notice::Stale(failure.is_some())))
            }
            (_, output) => panic!("an application was given {output:?}"),
        };
        let _dropped_meanwhile = watch.unbounded_send(notice);
        self.askers.insert((host, id), Asker::Watch(watch));
        None
    }

    /// Call this between a host's death and its restart, once its applications have been ended.
    pub fn bury(&mut self, world: &World) {
        self.askers.retain(|&(host, _), _| world.is_running(host));
        self.shared.borrow_mut().orders.retain(|&(host, _)| world.is_running(host));
    }

    /// Lets the applications go on as far as they can, and makes their requests.
    pub fn run(&mut self, world: &mut World) {
        let now = world.now();
        self.shared.borrow_mut().now = now;
        while let Some(due) =
            self.shared.borrow_mut().sleepers.first_entry().filter(|due| due.key().0 <= now)
        {
            self.has_news |= due.remove().send(()).is_ok();
        }
        if std::mem::take(&mut self.has_news) {
            self.pool.run_until_stalled();
        }

        let can_ask = |world: &World, host| {
            !world.is_paused(host) && self.cut_off.get(&host).is_none_or(|&until| until <= now)
        };
        let orders: Vec<_> = self
            .shared
            .borrow_mut()
            .orders
            .extract_if(.., |(host, _)| can_ask(world, *host))
            .collect();
        for (host, Order { target, op, asker }) in orders {
            let id = world.with(host, |core, now| match op {
                Some(op) => core.request(now, target, op, TIMEOUT),
                None => core.watch(now, target),
            });
            self.askers.extend(id.map(|id| ((host, id), asker)));
        }
        if std::mem::take(&mut self.shared.borrow_mut().has_dropped_a_watch) {
            let is_dropped =
                |asker: &Asker| matches!(asker, Asker::Watch(watch) if watch.is_closed());
            let dropped = self
                .askers
                .extract_if(.., |&(host, _), asker| is_dropped(asker) && !world.is_paused(host));
            for ((host, watch), _) in dropped.collect::<Vec<_>>() {
                world.with(host, |core, now| core.unwatch(now, watch));
            }
        }
    }

    /// Lets `time` pass in a world that has nothing else to do with its outputs.
    pub fn run_for(&mut self, world: &mut World, time: Duration) {
        let end = world.now() + time;
        while world.now() < end {
            self.run(world);
            let alarm = self
                .shared
                .borrow()
                .sleepers
                .first_key_value()
                .map_or(end, |(&(alarm, _), _)| alarm);
            world.step(alarm.min(end));
            while let Some((host, output)) = world.outputs.pop_front() {
                self.take(host, output);
            }
        }
    }
}
