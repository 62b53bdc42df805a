//! A fair lock: a queue of [claims](Claim) in one group.
//!
//! Each contender writes a key of its own, and the one with the lowest version holds the lock. Whoever
//! comes later gets a higher version. So a contender that has once seen itself first stays first for as
//! long as its claim is valid, and that version is a fence.

use std::pin::pin;

use bytes::Bytes;
use futures::future::{Either, select};

use super::{Claim, Mirror, Session, snapshot, wait_out};
use crate::{Condition, Fence, Group, Version};

/// What the name of a lock's group starts with.
pub(crate) const LOCKS: &[u8] = b"locks/";

/// The group that has the queue of the lock `name`, unless that name is empty or too long.
pub fn lock_group(name: &[u8]) -> Option<Group> {
    Group::new(&[LOCKS, name].concat()).filter(|_| !name.is_empty())
}

/// Queues `claim` under a key of its own, and returns once it is first. From then on, [keep](Claim::keep) it.
/// It fails only with an error that does not pass. In any case, [release](Claim::release) it in the end.
pub async fn acquire<S: Session>(claim: &mut Claim<S>) -> Result<Fence, S::Error> {
    let (session, group) = (claim.session.clone(), claim.group.clone());
    claim.is_unique = true;
    loop {
        let key = format!("{:032x}", session.nonce());
        claim.record = group.record(key.as_bytes(), claim.record.value());
        let version = loop {
            match claim.stake(Condition::Absent).await {
                Ok(Some(version)) => break version,
                Ok(None) => {}
                Err(error) => wait_out(&session, error).await?,
            }
        };

        let is_first = {
            let (lapse, turn) =
                (pin!(claim.keep(drop)), pin!(wait_for_turn(&session, &group, version)));
            match select(lapse, turn).await {
                Either::Left(_) => false,
                Either::Right((is_first, _)) => is_first?,
            }
        };
        if is_first && session.now() < claim.valid_until() {
            return Ok(version.into());
        }
        // It has lapsed while it waited, and goes to the back of the queue.
        if let Err(error) = claim.release().await {
            wait_out(&session, error).await?;
        }
    }
}

/// `false` if the key with this version has gone before its turn came.
async fn wait_for_turn<S: Session>(
    session: &S,
    group: &Group,
    ours: Version,
) -> Result<bool, S::Error> {
    loop {
        match follow_queue(session, group, ours).await {
            Ok(is_first) => return Ok(is_first),
            Err(error) => wait_out(session, error).await?,
        }
    }
}

async fn follow_queue<S: Session>(
    session: &S,
    group: &Group,
    ours: Version,
) -> Result<bool, S::Error> {
    // A lock that is free takes no watch.
    let (_, queue) = snapshot(session, group, &Bytes::new()).await?;
    if let Some(is_first) = verdict(queue.iter().map(|waiter| waiter.record.version()), ours) {
        return Ok(is_first);
    }
    let mut mirror = Mirror::start(session.clone(), group.clone(), Bytes::new()).await?;
    while mirror.next().await.is_some() {
        if let Some(is_first) = verdict(mirror.versions().values().copied(), ours) {
            return Ok(is_first);
        }
    }
    Ok(false)
}

/// Whether `ours` is first in the `queue` or gone from it. `None` while it has to wait.
fn verdict(mut queue: impl Iterator<Item = Version> + Clone, ours: Version) -> Option<bool> {
    if !queue.clone().any(|version| version == ours) {
        return Some(false);
    }
    queue.all(|version| version >= ours).then_some(true)
}
