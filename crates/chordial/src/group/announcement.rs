//! A key that lives for as long as its handle does.

use std::time::{Duration, Instant};

use chordial_core::recipes::Claim;
use futures::future::BoxFuture;
use tokio::sync::oneshot;

use super::{Group, holder::Holder};
use crate::{Condition, Error, Result, api::caller::Caller, timings};

/// Makes an [`Announcement`].
#[must_use = "it does nothing until it is awaited"]
pub struct Announce {
    group: Group,
    key: Vec<u8>,
    value: Vec<u8>,
    ttl: Duration,
}

impl Announce {
    pub(super) fn new(group: Group, key: &[u8], value: &[u8]) -> Announce {
        Announce { group, key: key.into(), value: value.into(), ttl: timings::CLAIM }
    }

    /// How long the key outlives a holder that crashes: 10 seconds by default, and at least one.
    pub fn ttl(self, ttl: Duration) -> Announce {
        Announce { ttl, ..self }
    }
}

impl IntoFuture for Announce {
    type Output = Result<Announcement>;
    type IntoFuture = BoxFuture<'static, Result<Announcement>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let (staked, outcome) = oneshot::channel();
            let patience = self.group.caller.timeout();
            let holder = Holder::spawn(
                &self.group,
                (&self.key, &self.value),
                self.ttl,
                move |claim, reporter| {
                    Box::pin(async move {
                        let first = stake(claim, patience).await;
                        let has_failed = first.is_err();
                        reporter.report(claim.valid_until());
                        if staked.send(first).is_ok() && !has_failed {
                            claim.announce(|valid_until| reporter.report(valid_until)).await;
                        }
                    })
                },
            )?;
            outcome.await.map_err(|_| Error::Stopped)??;
            Ok(Announcement { holder, lapses_told: 0, is_awaiting_return: false })
        })
    }
}

/// Writing the same value again does no harm, so an unknown outcome is simply tried again.
async fn stake(claim: &mut Claim<Caller>, patience: Duration) -> Result<()> {
    let start = Instant::now();
    loop {
        match claim.stake(Condition::Always).await {
            Err(Error::OutcomeUnknown) if start.elapsed() < 2 * patience => {}
            result => return result.map(drop),
        }
        tokio::time::sleep(timings::POLL).await;
    }
}

/// A key of a group that is renewed in the background. Dropping this deletes the key, and a crash lets it
/// expire.
///
/// If the key lapses all the same, it is written again as soon as the ring allows and nobody else has it.
#[must_use = "the key is deleted when this is dropped"]
pub struct Announcement {
    holder: Holder,
    lapses_told: u64,
    is_awaiting_return: bool,
}

impl Announcement {
    /// Whether the key has been renewed in time.
    pub fn is_live(&self) -> bool {
        self.holder.is_valid()
    }

    /// Waits for a lapse that it has not told of yet: the key could not be renewed in time, or somebody
    /// has deleted or replaced it.
    pub async fn lapsed(&mut self) {
        if self.is_awaiting_return {
            if !self.holder.valid().await {
                return std::future::pending().await;
            }
            self.lapses_told += 1;
            self.is_awaiting_return = false;
        }
        self.holder.lapsed(self.lapses_told).await;
        // The one that it tells of now may not have been counted yet.
        self.lapses_told = self.lapses_told.max(self.holder.lapses().saturating_sub(1));
        self.is_awaiting_return = true;
    }

    /// Waits until the key [is live](Announcement::is_live). It fails if the node has stopped.
    pub async fn live(&self) -> Result<()> {
        self.holder.valid().await.then_some(()).ok_or(Error::Stopped)
    }

    /// Deletes the key, unless somebody has replaced it, and returns once that is done.
    pub async fn withdraw(self) -> Result<()> {
        self.holder.release().await
    }
}
