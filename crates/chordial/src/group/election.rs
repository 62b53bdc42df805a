//! An election is a lock whose holder can be seen.

use bytes::Bytes;
use std::time::Duration;

use chordial_core::{Fence, recipes::lock_group};
use futures::{Stream, StreamExt, stream};

use super::{Campaign, Group};
use crate::{Condition, Entry, Error, Result, api::caller::Caller};

/// Who leads an [`Election`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Leader {
    /// What it has campaigned with. For a plain lock, the name of its node.
    pub value: Bytes,
    /// Its [fence](crate::Lock::fence).
    pub fence: Fence,
    /// A [watch](Election::watch) has lost touch with the ring, so another may lead by now.
    pub stale: bool,
}

/// Picks one leader at a time among those who campaign, in the order of their coming.
///
/// ```
/// # #[tokio::main] async fn main() -> chordial::Result<()> {
/// # let node = chordial::Node::builder().start().await?;
/// let election = node.election("scheduler");
/// let lead = election.campaign("10.0.0.1:80").await?;
/// assert_eq!(election.leader().await?.unwrap().fence, lead.fence());
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Election {
    queue: Option<Group>,
}

impl Election {
    pub(crate) fn new(caller: Caller, name: &[u8]) -> Election {
        Election { queue: lock_group(name).map(|group| Group::new(caller, group.name())) }
    }

    pub(super) fn queue(&self) -> Result<&Group> {
        self.queue
            .as_ref()
            .ok_or(Error::Usage("the name of a lock or an election must have from 1 to 249 bytes"))
    }

    /// Waits for the lead, under a `value` that tells others who has it. Add options to it, then await it.
    pub fn campaign(&self, value: impl AsRef<[u8]>) -> Campaign {
        Campaign::new(self.clone(), value.as_ref())
    }

    /// Fails if this handle's ticket or token may not campaign. It changes nothing, and waits for nobody.
    pub async fn check_rights(&self) -> Result<()> {
        let queue = self.queue()?;
        // No contender has the empty key, so the transaction is never made.
        match queue.commit([queue.check("", Condition::Present)]).await {
            Err(denied @ Error::Denied(_)) => Err(denied),
            _ => Ok(()),
        }
    }

    /// The leader, if anyone campaigns. One that has crashed is named until its TTL is over.
    pub async fn leader(&self) -> Result<Option<Leader>> {
        Ok(first_in(&self.queue()?.list("").await?))
    }

    /// Takes `timeout`, and then says why a campaign of that length has not won.
    pub(super) async fn time_out(&self, timeout: Duration) -> Error {
        let deadline = tokio::time::sleep(timeout);
        tokio::time::sleep(timeout / 2).await;
        let look = async {
            let queue = self.queue()?;
            Group { caller: queue.caller.with_timeout(timeout / 2), ..queue.clone() }.get("").await
        };
        let (look, ()) = tokio::join!(look, deadline);
        look.err().unwrap_or(Error::LockTaken)
    }

    /// The leader now, and each time that there is another or none.
    pub async fn watch(&self) -> Result<impl Stream<Item = Option<Leader>> + Send + Unpin + use<>> {
        let queue = self.queue()?.watch().await?;
        let leaders = stream::unfold((queue, None), |(mut queue, last)| async move {
            loop {
                let stale = queue.next().await?.stale;
                let leader = first_in(queue.entries()).map(|leader| Leader { stale, ..leader });
                if last.as_ref() != Some(&leader) {
                    return Some((leader.clone(), (queue, Some(leader))));
                }
            }
        });
        Ok(leaders.fuse().boxed())
    }
}

fn first_in<'a>(queue: impl IntoIterator<Item = &'a Entry>) -> Option<Leader> {
    let first = queue.into_iter().min_by_key(|entry| entry.version)?;
    Some(Leader { value: first.value.clone(), fence: first.version.into(), stale: false })
}
