//! A lock that one holder has at a time, in the order of their asking.

use std::time::Duration;

use chordial_core::{Fence, recipes};
use futures::future::{BoxFuture, OptionFuture};
use tokio::sync::oneshot;

use super::{Election, holder::Holder};
use crate::{Error, Result, timings};

/// Waits for a [`Lock`]. Dropping it gives up the place in the queue.
#[must_use = "it does nothing until it is awaited"]
pub struct Campaign {
    election: Election,
    value: Vec<u8>,
    ttl: Duration,
    timeout: Option<Duration>,
}

impl Campaign {
    pub(super) fn new(election: Election, value: &[u8]) -> Campaign {
        let timeout = election.queue().ok().and_then(|queue| queue.caller.fixed_timeout());
        Campaign { election, value: value.into(), ttl: timings::CLAIM, timeout }
    }

    /// How long the next in line waits for a holder that crashes: 10 seconds by default, and at least one.
    /// A holder rides out an outage of a little over half of this.
    pub fn ttl(self, ttl: Duration) -> Campaign {
        Campaign { ttl, ..self }
    }

    /// Gives up after `timeout`, with [`Error::LockTaken`] or with what keeps the ring from answering. The
    /// default is that of a [handle that has one](crate::Node::with_timeout), and otherwise to wait for ever.
    pub fn timeout(self, timeout: Duration) -> Campaign {
        Campaign { timeout: Some(timeout), ..self }
    }
}

impl IntoFuture for Campaign {
    type Output = Result<Lock>;
    type IntoFuture = BoxFuture<'static, Result<Lock>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let (acquired, outcome) = oneshot::channel();
            let holder = Holder::spawn(
                self.election.queue()?,
                (b"", &self.value),
                self.ttl,
                |claim, reporter| {
                    Box::pin(async move {
                        let fence = recipes::acquire(claim).await;
                        let is_held = fence.is_ok();
                        reporter.report(claim.valid_until());
                        if acquired.send(fence).is_ok() && is_held {
                            claim.keep(|valid_until| reporter.report(valid_until)).await;
                        }
                    })
                },
            )?;
            let time_out =
                OptionFuture::from(self.timeout.map(|time| self.election.time_out(time)));
            tokio::select! {
                biased;
                fence = outcome => Ok(Lock { fence: fence.map_err(|_| Error::Stopped)??, holder }),
                Some(error) = time_out => Err(error),
            }
        })
    }
}

/// A lock that is held, or the lead in an [`Election`]. It is renewed in the background. Dropping this
/// releases it, and a crash lets it expire.
#[must_use = "the lock is released when this is dropped"]
pub struct Lock {
    holder: Holder,
    fence: Fence,
}

impl Lock {
    /// Greater than that of every earlier holder. A process can be paused between looking at its lock and
    /// acting, so have whatever the lock guards refuse a fence that is lower than one it has seen.
    pub fn fence(&self) -> Fence {
        self.fence
    }

    /// Whether nobody else can have the lock right now.
    pub fn is_held(&self) -> bool {
        self.holder.is_valid()
    }

    /// For how long nobody else can have the lock, even if it is not renewed again.
    pub fn time_left(&self) -> Duration {
        self.holder.time_left()
    }

    /// Waits until the lock is lost for good, because it could not be renewed in time or its node is
    /// stopping. That is before anyone else can hold it.
    pub async fn lost(&self) {
        self.holder.lapsed(0).await;
    }

    /// Hands the lock to the next in line, and returns once that is done.
    pub async fn release(self) -> Result<()> {
        self.holder.release().await
    }
}
