//! The handle to a group of keys, and the announcements, locks and elections that are made of groups.

mod announcement;
mod election;
mod holder;
mod listing;
mod lock;
mod watch;

use std::{fmt, time::Duration};

use bytes::Bytes;
use chordial_core::{
    GroupOp, Listed, MAX_TRANSACTION_BYTES, MAX_TRANSACTION_STEPS, Op, Outcome, Transaction,
    recipes,
};
use futures::{Stream, TryFutureExt, TryStreamExt};
use itertools::Itertools;
use serde::{Serialize, de::DeserializeOwned};

pub use self::{
    announcement::{Announce, Announcement},
    election::{Election, Leader},
    listing::{BadCursor, Cursor, Page, PageRequest},
    lock::{Campaign, Lock},
    watch::{GroupChange, GroupWatch},
};
use crate::{
    Condition, Entry, Error, Location, Result, Watch, Write, Written,
    api::{
        caller::Caller,
        listing::stale_records,
        scope::Scope,
        trace::Tracer,
        write::{self, Action, Step},
    },
};

/// Keys that live together, in order, so that they can be listed, watched and changed as one. They are
/// apart from the keys of other groups and from those in none. Clones are cheap.
///
/// A group holds at most 200,000 keys and 512 MiB, and one peer serves all of it.
///
/// ```
/// # #[tokio::main] async fn main() -> chordial::Result<()> {
/// # let node = chordial::Node::builder().start().await?;
/// let tasks = node.group("tasks");
/// let queued = tasks.put("queued/1", "water the plants").await?;
///
/// tasks
///     .commit([
///         tasks.delete("queued/1").if_version(queued.version),
///         tasks.put("running/1", "water the plants"),
///     ])
///     .await?;
/// assert_eq!(tasks.list("").await?[0].key, "running/1");
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Group {
    caller: Caller,
    scope: Scope,
}

impl Group {
    pub(crate) fn new(caller: Caller, name: &[u8]) -> Group {
        Group { caller: caller.in_group(name), scope: Scope::of(Some(name)) }
    }

    fn write(&self, key: &[u8], action: Action) -> Write<'_> {
        Write::new(&self.caller, Step::new(&self.scope, key, action))
    }

    /// As [`Node::get`](crate::Node::get).
    pub async fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Entry>> {
        self.scope.get(&self.caller, key.as_ref(), Op::Get).await
    }

    /// As [`Node::get_stale`](crate::Node::get_stale).
    pub async fn get_stale(&self, key: impl AsRef<[u8]>) -> Result<Option<Entry>> {
        self.scope.get(&self.caller, key.as_ref(), Op::GetStale).await
    }

    /// As [`Node::stale_entries`](crate::Node::stale_entries). It is no snapshot, and in no order.
    pub fn stale_entries(&self) -> impl Stream<Item = Result<Entry>> + Send + Unpin + use<> {
        let (caller, group) = (self.caller.clone(), self.scope.group().cloned());
        let entries = group.map(|group| {
            let members = stale_records(&caller, group.block(), group.name(), Listed::StaleMembers);
            members.map_ok(|stored| Entry::of(&stored))
        });
        std::future::ready(entries).try_flatten_stream()
    }

    /// As [`Node::get_json`](crate::Node::get_json).
    pub async fn get_json<T: DeserializeOwned>(&self, key: impl AsRef<[u8]>) -> Result<Option<T>> {
        self.get(key).await?.map(|entry| entry.json()).transpose()
    }

    /// As [`Node::put`](crate::Node::put).
    pub fn put(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Write<'_> {
        Write::new(&self.caller, Step::put(&self.scope, key.as_ref(), value.as_ref()))
    }

    /// As [`Node::put_json`](crate::Node::put_json).
    pub fn put_json(&self, key: impl AsRef<[u8]>, value: &impl Serialize) -> Write<'_> {
        Write::put_json(&self.caller, &self.scope, key.as_ref(), value)
    }

    /// As [`Node::delete`](crate::Node::delete).
    pub fn delete(&self, key: impl AsRef<[u8]>) -> Write<'_> {
        self.write(key.as_ref(), Action::Delete)
    }

    /// As [`Node::touch`](crate::Node::touch).
    pub fn touch(&self, key: impl AsRef<[u8]>, ttl: Duration) -> Write<'_> {
        self.write(key.as_ref(), Action::Touch).ttl(ttl)
    }

    /// As [`Node::update`](crate::Node::update).
    pub async fn update<V: AsRef<[u8]>>(
        &self,
        key: impl AsRef<[u8]>,
        change: impl FnMut(Option<&Entry>) -> V,
    ) -> Result<V> {
        write::update(&self.caller, &self.scope, key.as_ref(), change).await
    }

    /// As [`Node::watch`](crate::Node::watch), for one key.
    pub async fn watch_key(&self, key: impl AsRef<[u8]>) -> Result<Watch> {
        Watch::start(self.caller.clone(), self.scope.id(key.as_ref())?.into()).await
    }

    /// The group's current owner and replicas.
    pub async fn lookup(&self) -> Result<Location> {
        Tracer(&self.caller).lookup(self.scope.group()?.head()).await
    }

    /// For [`Group::commit`]: a condition on a key that it does not write.
    pub fn check(&self, key: impl AsRef<[u8]>, condition: Condition) -> Write<'_> {
        self.write(key.as_ref(), Action::Check).condition(condition)
    }

    /// Makes all of these puts and deletes at one instant, with one version. If the condition of any of them
    /// or of a [check](Group::check) does not hold, it makes none and fails with [`Error::CheckFailed`].
    ///
    /// A transaction has at most 1,024 steps and 8 MiB, and writes no key twice.
    pub async fn commit(&self, steps: impl IntoIterator<Item = Write<'_>>) -> Result<Written> {
        let (transaction, keys) = self.transaction(steps)?;
        match self
            .caller
            .request(self.scope.group()?.head(), GroupOp::Commit(transaction).into())
            .await?
        {
            Outcome::UnmetAt { id, current } => {
                let key = keys.into_iter().find_map(|(at, key)| (at == id).then_some(key));
                Err(Error::CheckFailed { key: key.unwrap_or_default(), current })
            }
            outcome => write::written(outcome),
        }
    }

    fn transaction<'a>(
        &self,
        steps: impl IntoIterator<Item = Write<'a>>,
    ) -> Result<(Transaction, Vec<(crate::Id, Bytes)>)> {
        let group = self.scope.group()?.name().clone();
        let mut transaction = Transaction { group, checks: Vec::new(), writes: Vec::new() };
        let mut keys = Vec::new();
        for write in steps {
            let step = write.step?;
            if step.scope != self.scope {
                return Err(Error::Usage("all keys of a transaction must be in its group"));
            }
            if keys.len() == MAX_TRANSACTION_STEPS {
                return Err(Error::TransactionTooLarge);
            }
            keys.push((step.id, step.key.clone()));
            step.add_to(&mut transaction)?;
        }
        if transaction.size() > MAX_TRANSACTION_BYTES {
            return Err(Error::TransactionTooLarge);
        }
        if !transaction.writes.iter().map(|&(id, _)| id).all_unique() {
            return Err(Error::Usage("a transaction may write each key only once"));
        }
        Ok((transaction, keys))
    }

    /// The keys that start with `prefix`, in order and with their values, as they were at one instant.
    pub async fn list(&self, prefix: impl AsRef<[u8]>) -> Result<Vec<Entry>> {
        let prefix = Bytes::copy_from_slice(prefix.as_ref());
        let (_, records) = recipes::snapshot(&self.caller, self.scope.group()?, &prefix).await?;
        Ok(records.iter().map(Entry::of).collect())
    }

    /// Like [`Group::list`], a page at a time.
    pub fn entries<P: AsRef<[u8]>>(
        &self,
        prefix: P,
    ) -> impl Stream<Item = Result<Entry>> + Send + Unpin + use<P> {
        self.page(prefix).into_stream()
    }

    /// Like [`Group::entries`], without fetching the values.
    pub fn keys<P: AsRef<[u8]>>(
        &self,
        prefix: P,
    ) -> impl Stream<Item = Result<Bytes>> + Send + Unpin + use<P> {
        self.page(prefix).without_values().into_stream().map_ok(|entry| entry.key)
    }

    /// One page of such a listing, for those who hand its cursor on. Add options to it, then await it.
    pub fn page(&self, prefix: impl AsRef<[u8]>) -> PageRequest {
        PageRequest::new(self.clone(), prefix.as_ref())
    }

    /// Starts to watch the group. The first change is a snapshot, and each later write follows with no gap.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> chordial::Result<()> {
    /// # let node = chordial::Node::builder().start().await?;
    /// let web = node.group("services/web");
    /// let _registration = web.announce("host-1", "10.0.0.1:80").await?;
    /// let mut members = web.watch().await?;
    /// members.next().await;
    /// assert_eq!(members.entries().count(), 1);
    /// # Ok(()) }
    /// ```
    pub async fn watch(&self) -> Result<GroupWatch> {
        self.watch_prefix("").await
    }

    /// The same for the keys that start with `prefix`.
    pub async fn watch_prefix(&self, prefix: impl AsRef<[u8]>) -> Result<GroupWatch> {
        GroupWatch::start(self, Bytes::copy_from_slice(prefix.as_ref())).await
    }

    /// Sets a key that lives for as long as the [`Announcement`] does. Add options to it, then await it.
    pub fn announce(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Announce {
        Announce::new(self.clone(), key.as_ref(), value.as_ref())
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Group").field(&self.scope.group().ok().map(|group| group.head())).finish()
    }
}
