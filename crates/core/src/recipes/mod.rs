//! What a client builds from requests and watches: views of groups, announcements and locks.
//!
//! These are sequences of steps, so they are `async` functions and not state machines. They have no
//! runtime of their own. The library runs them on tokio and the simulator in virtual time, each
//! through its [`Session`].

mod claim;
mod lock;
mod mirror;

use std::time::Duration;

use bytes::Bytes;
use futures::Stream;

pub(crate) use self::lock::LOCKS;
pub use self::{
    claim::Claim,
    lock::{acquire, lock_group},
    mirror::{Changes, Mirror},
};
use crate::{Group, GroupOp, GroupPage, Id, Listing, Op, Outcome, Stored, Time, Update, Version};

/// Between tries of something that has failed for now.
const PAUSE: Duration = Duration::from_millis(50);

/// What a watch gives.
#[derive(Clone, Debug)]
pub enum Notice {
    /// The key has a new state.
    Changed(Update),
    /// Whether the last state may be out of date, because the key's owner cannot be reached.
    Stale(bool),
}

/// One client's way to its ring.
pub trait Session: Clone {
    /// Why a request failed.
    type Error;
    /// It ends with its node. Dropping it ends the watch.
    type Watch: Stream<Item = Notice> + Unpin;

    /// The time on the client's clock.
    fn now(&self) -> Time;
    /// A number that nobody else draws.
    fn nonce(&self) -> u128;
    /// Waits until that clock shows `time`.
    fn sleep_until(&self, time: Time) -> impl Future<Output = ()>;
    /// Makes a request.
    fn request(&self, target: Id, op: Op) -> impl Future<Output = Result<Outcome, Self::Error>>;
    /// Starts a watch, and returns once that has the key's first state.
    fn watch(&self, target: Id) -> impl Future<Output = Result<Self::Watch, Self::Error>>;
    /// The error for an outcome that is not the one that was wanted.
    fn unwanted(outcome: Outcome) -> Self::Error;
    /// Whether another try may succeed.
    fn is_passing(error: &Self::Error) -> bool;
    /// Whether the request may have taken effect all the same.
    fn may_have_applied(error: &Self::Error) -> bool;
}

/// Reads one page of `group`.
pub async fn page<S: Session>(
    session: &S,
    group: &Group,
    listing: Listing,
) -> Result<GroupPage, S::Error> {
    match session.request(group.head(), GroupOp::List(listing).into()).await? {
        Outcome::GroupPage(page) => Ok(page),
        other => Err(S::unwanted(other)),
    }
}

/// All keys of `group` that start with `prefix`, in order, and the revision at which that was so.
pub async fn snapshot<S: Session>(
    session: &S,
    group: &Group,
    prefix: &Bytes,
) -> Result<(Version, Vec<Stored>), S::Error> {
    let mut listing = Listing { prefix: prefix.clone(), values: true, ..Listing::default() };
    let mut all = Vec::new();
    loop {
        let mut page = page(session, group, listing.clone()).await?;
        listing.after = page.next();
        all.append(&mut page.records);
        if listing.after.is_none() {
            return Ok((page.revision, all));
        }
    }
}

/// Pauses if `error` may pass, and otherwise returns it.
async fn wait_out<S: Session>(session: &S, error: S::Error) -> Result<(), S::Error> {
    if !S::is_passing(&error) {
        return Err(error);
    }
    session.sleep_until(session.now() + PAUSE).await;
    Ok(())
}
