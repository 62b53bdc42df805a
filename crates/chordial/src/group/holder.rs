//! The task that keeps an announcement or a lock, and what its handle knows of that.

use std::time::Duration;

use chordial_core::{Time, recipes::Claim};
use futures::future::BoxFuture;
use tokio::{
    sync::{oneshot, watch},
    task::JoinHandle,
};

use super::Group;
use crate::{Error, Result, api::caller::Caller, clock, timings};

#[derive(Clone, Copy, Default)]
pub(super) struct Standing {
    valid_until: Time,
    /// How often the key has been given up for lost.
    lapses: u64,
}

/// Through which the task tells its handle how long the key can be counted on.
pub(super) struct Reporter(watch::Sender<Standing>);

impl Reporter {
    pub fn report(&self, valid_until: Time) {
        self.0.send_modify(|standing| {
            standing.lapses += u64::from(valid_until < standing.valid_until);
            standing.valid_until = valid_until;
        });
    }
}

/// Dropping it has the task release the key.
pub(super) struct Holder {
    standing: watch::Receiver<Standing>,
    release: oneshot::Sender<()>,
    task: JoinHandle<Result<()>>,
}

impl Holder {
    /// Runs `hold` on the claim to `key`, until that ends or the key is to be released.
    pub fn spawn(
        group: &Group,
        (key, value): (&[u8], &[u8]),
        ttl: Duration,
        hold: impl for<'a> FnOnce(&'a mut Claim<Caller>, &'a Reporter) -> BoxFuture<'a, ()>
        + Send
        + 'static,
    ) -> Result<Holder> {
        if ttl < timings::SHORTEST_CLAIM {
            return Err(Error::Usage("an announcement or a lock needs a TTL of a second or more"));
        }
        group.scope.record(key, value)?;
        let mut claim =
            Claim::new(group.caller.clone(), group.scope.group()?.clone(), key, value, ttl);
        let (reporter, standing) = watch::channel(Standing::default());
        let (release, released) = oneshot::channel();
        let mut closing = group.caller.closing.subscribe();
        let task = tokio::spawn(async move {
            let reporter = Reporter(reporter);
            tokio::select! {
                () = hold(&mut claim, &reporter) => {}
                _ = released => {}
                _ = closing.wait_for(|&is_closing| is_closing) => {}
            }
            // The holder hears of it before anyone else can.
            reporter.report(Time::ZERO);
            drop(reporter);
            claim.release().await
        });
        Ok(Holder { standing, release, task })
    }

    /// It goes by the clock, so it is right even if the task has not had its turn.
    pub fn is_valid(&self) -> bool {
        clock::now() < self.standing.borrow().valid_until
    }

    pub fn time_left(&self) -> Duration {
        self.standing.borrow().valid_until - clock::now()
    }

    pub fn lapses(&self) -> u64 {
        self.standing.borrow().lapses
    }

    /// Waits until the key cannot be counted on, or has lapsed more than `known` times.
    pub async fn lapsed(&self, known: u64) {
        let mut changes = self.standing.clone();
        loop {
            let Standing { valid_until, lapses } = *changes.borrow_and_update();
            let left = valid_until - clock::now();
            if left.is_zero() || lapses > known {
                return;
            }
            if let Ok(Err(_)) =
                tokio::time::timeout(left.min(timings::VIGIL), changes.changed()).await
            {
                return;
            }
        }
    }

    /// Waits until the key can be counted on, and says whether that can still happen.
    pub async fn valid(&self) -> bool {
        self.standing.clone().wait_for(|standing| clock::now() < standing.valid_until).await.is_ok()
    }

    pub async fn release(self) -> Result<()> {
        drop(self.release);
        self.task.await.map_err(|_| Error::Stopped)?
    }
}
