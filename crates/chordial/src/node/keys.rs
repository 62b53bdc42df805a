//! What an application does with keys.

use std::time::Duration;

use bytes::Bytes;
use chordial_core::{Listed, Op, Target};
use futures::{Stream, TryStreamExt};
use serde::{Serialize, de::DeserializeOwned};

use super::Node;
use crate::{
    Calls, Campaign, Election, Entry, Group, Id, KeyPage, Location, OwnershipEvents, Range, Result,
    Trace, Watch, Write, Written,
    api::{
        batch, entry,
        limits::id_of,
        listing, routed,
        scope::Scope,
        trace::Tracer,
        write::{self, Action, Step},
    },
};

impl Node {
    fn target(&self, key: &[u8]) -> Result<Target> {
        Ok(self.caller.target(id_of(key)?, key))
    }

    /// The key's latest value, or `None` if it has none. It is never stale: when the ring cannot
    /// be sure, this fails.
    pub async fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Entry>> {
        Scope::Plain.get(&self.caller, key.as_ref(), Op::Get).await
    }

    /// Whichever copy of the key can be reached, even while its range is blocked. It may be out
    /// of date, or show a write that was never acknowledged.
    pub async fn get_stale(&self, key: impl AsRef<[u8]>) -> Result<Option<Entry>> {
        Scope::Plain.get(&self.caller, key.as_ref(), Op::GetStale).await
    }

    /// The key's value as written by [`Node::put_json`].
    pub async fn get_json<T: DeserializeOwned>(&self, key: impl AsRef<[u8]>) -> Result<Option<T>> {
        self.get(key).await?.map(|entry| entry.json()).transpose()
    }

    /// Sets the key's value. It succeeds once every replica has it, on disk where there is one.
    pub fn put(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Write<'_> {
        Write::new(&self.caller, Step::put(&Scope::Plain, key.as_ref(), value.as_ref()))
    }

    /// Sets the key's value to `value` as JSON.
    pub fn put_json(&self, key: impl AsRef<[u8]>, value: &impl Serialize) -> Write<'_> {
        Write::put_json(&self.caller, &Scope::Plain, key.as_ref(), value)
    }

    /// Removes the key's value, if it has one.
    pub fn delete(&self, key: impl AsRef<[u8]>) -> Write<'_> {
        Write::new(&self.caller, Step::new(&Scope::Plain, key.as_ref(), Action::Delete))
    }

    /// Has the key live for `ttl` from now. Its version stays, and no watcher is woken. If it has no
    /// value, this fails with [`ConditionNotMet`](crate::Error::ConditionNotMet).
    pub fn touch(&self, key: impl AsRef<[u8]>, ttl: Duration) -> Write<'_> {
        Write::new(&self.caller, Step::new(&Scope::Plain, key.as_ref(), Action::Touch)).ttl(ttl)
    }

    /// Replaces the key's value with what `change` makes of it, and returns that. If another write
    /// comes in between, `change` is called again. The new value expires when the old one would have.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> chordial::Result<()> {
    /// # let node = chordial::Node::builder().start().await?;
    /// let raise = |old: Option<&chordial::Entry>| {
    ///     (old.map_or(0, |entry| entry.json().unwrap_or(0)) + 1).to_string()
    /// };
    /// node.update("visits", raise).await?;
    /// assert_eq!(node.update("visits", raise).await?, "2");
    /// # Ok(()) }
    /// ```
    pub async fn update<V: AsRef<[u8]>>(
        &self,
        key: impl AsRef<[u8]>,
        change: impl FnMut(Option<&Entry>) -> V,
    ) -> Result<V> {
        write::update(&self.caller, &Scope::Plain, key.as_ref(), change).await
    }

    /// The result of [`Node::get`] for each key, in order. The keys are not read at one instant.
    pub async fn get_many(
        &self,
        keys: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Vec<Result<Option<Entry>>> {
        let ops = keys.into_iter().map(|key| Ok((self.target(key.as_ref())?, Op::Get))).collect();
        batch::run(&self.caller, ops, entry::from_outcome).await
    }

    /// The result of [`Node::put`] for each pair, in order. Each succeeds or fails by itself, and
    /// of two pairs with one key either may win.
    pub async fn put_many(
        &self,
        pairs: impl IntoIterator<Item = (impl AsRef<[u8]>, impl AsRef<[u8]>)>,
    ) -> Vec<Result<Written>> {
        self.write_many(pairs.into_iter().map(|(key, value)| self.put(key, value))).await
    }

    /// Like [`Node::put_many`], for any puts and deletes with their options.
    pub async fn write_many(
        &self,
        writes: impl IntoIterator<Item = Write<'_>>,
    ) -> Vec<Result<Written>> {
        let ops = writes.into_iter().map(Write::into_op).collect();
        batch::run(&self.caller, ops, write::written).await
    }

    /// Every key that starts with `prefix` and is in no group, with its value, in no particular order.
    ///
    /// A listing is no snapshot. Each entry was current when it was read, and a key that is there
    /// throughout comes exactly once.
    ///
    /// ```
    /// # use futures::TryStreamExt;
    /// # #[tokio::main] async fn main() -> chordial::Result<()> {
    /// # let node = chordial::Node::builder().start().await?;
    /// node.put_many([("user/1", "a"), ("user/2", "b"), ("other", "c")]).await;
    /// let users: Vec<_> = node.entries("user/").try_collect().await?;
    /// assert_eq!(users.len(), 2);
    /// # Ok(()) }
    /// ```
    pub fn entries<P: AsRef<[u8]>>(
        &self,
        prefix: P,
    ) -> impl Stream<Item = Result<Entry>> + Send + Unpin + use<P> {
        listing::records(&self.caller, prefix.as_ref(), Listed::Entries)
            .map_ok(|stored| Entry::of(&stored))
    }

    /// Like [`Node::entries`], from whichever copies can be reached, even in a blocked range. It may lack the latest writes,
    /// and have some that were never acknowledged. If some range has no such copy, all the others are read first, and the
    /// last item is [`Error::RangeLost`](crate::Error::RangeLost). After any other error, more than those ranges may be unread.
    pub fn stale_entries<P: AsRef<[u8]>>(
        &self,
        prefix: P,
    ) -> impl Stream<Item = Result<Entry>> + Send + Unpin + use<P> {
        listing::stale_records(&self.caller, Range::ALL, prefix.as_ref(), Listed::StaleEntries)
            .map_ok(|stored| Entry::of(&stored))
    }

    /// The same for the groups whose names start with `prefix`. Each entry comes with its group's name. It is no snapshot.
    pub fn stale_group_entries<P: AsRef<[u8]>>(
        &self,
        prefix: P,
    ) -> impl Stream<Item = Result<(Bytes, Entry)>> + Send + Unpin + use<P> {
        listing::stale_records(&self.caller, Range::ALL, prefix.as_ref(), Listed::StaleMembers)
            .map_ok(|stored| {
                (
                    Bytes::copy_from_slice(stored.record.group().unwrap_or_default()),
                    Entry::of(&stored),
                )
            })
    }

    /// Like [`Node::entries`], without fetching the values.
    pub fn keys<P: AsRef<[u8]>>(
        &self,
        prefix: P,
    ) -> impl Stream<Item = Result<Bytes>> + Send + Unpin + use<P> {
        listing::records(&self.caller, prefix.as_ref(), Listed::Keys)
            .map_ok(|stored| Entry::of(&stored).key)
    }

    /// One page of such a listing, for those who hand its cursor on: at most `limit` keys, whose ids are `from` or
    /// higher. Start from [`Id::MIN`]. The values are left empty unless they are wanted.
    pub async fn page(
        &self,
        prefix: impl AsRef<[u8]>,
        from: Id,
        limit: usize,
        values: bool,
    ) -> Result<KeyPage> {
        let wanted = if values { Listed::Entries } else { Listed::Keys };
        listing::key_page(
            &self.caller,
            Bytes::copy_from_slice(prefix.as_ref()),
            wanted,
            from,
            limit,
        )
        .await
    }

    /// The group with this name, of 1 to 255 bytes. It exists for as long as it has keys.
    pub fn group(&self, name: impl AsRef<[u8]>) -> Group {
        Group::new(self.caller.clone(), name.as_ref())
    }

    /// The names of the groups that start with `prefix`. Like [`Node::entries`], it visits the whole ring.
    pub fn groups<P: AsRef<[u8]>>(
        &self,
        prefix: P,
    ) -> impl Stream<Item = Result<Bytes>> + Send + Unpin + use<P> {
        listing::records(&self.caller, prefix.as_ref(), Listed::Groups)
            .map_ok(|stored| Bytes::copy_from_slice(stored.record.group().unwrap_or_default()))
    }

    /// Waits for the lock with this name, behind those who have asked earlier. It waits through outages too;
    /// drop the future to give up.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> chordial::Result<()> {
    /// # let node = chordial::Node::builder().start().await?;
    /// # let back_up = async |_| ();
    /// let lock = node.lock("backup").await?;
    /// tokio::select! {
    ///     () = back_up(lock.fence()) => {}
    ///     () = lock.lost() => eprintln!("stopped before anyone else could start"),
    /// }
    /// lock.release().await?;
    /// # Ok(()) }
    /// ```
    pub fn lock(&self, name: impl AsRef<[u8]>) -> Campaign {
        self.election(name).campaign(&self.member().name)
    }

    /// The election with this name. Its leader is the holder of the [lock](Node::lock) with the same name.
    pub fn election(&self, name: impl AsRef<[u8]>) -> Election {
        Election::new(self.caller.clone(), name.as_ref())
    }

    /// Starts to watch `key`. Every write made after this returns will be seen, or reported missed.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> chordial::Result<()> {
    /// # let node = chordial::Node::builder().start().await?;
    /// let mut mood = node.watch("mood").await?;
    /// node.put("mood", "sunny").await?;
    /// assert_eq!(mood.next().await.unwrap().entry, None);
    /// assert_eq!(mood.next().await.unwrap().entry.unwrap().value, "sunny");
    /// # Ok(()) }
    /// ```
    pub async fn watch(&self, key: impl AsRef<[u8]>) -> Result<Watch> {
        Watch::start(self.caller.clone(), self.target(key.as_ref())?).await
    }

    /// Sends `payload` to the peer that owns `key`, and returns what its application answers.
    /// It is handed to an application at most once.
    pub async fn call(&self, key: impl AsRef<[u8]>, payload: impl Into<Bytes>) -> Result<Bytes> {
        routed::call(&self.caller, key.as_ref(), payload.into()).await
    }

    /// Takes the calls for the keys that this peer owns, in place of any earlier taker.
    pub fn calls(&self) -> Calls {
        Calls::new(self.caller.driver().clone())
    }

    /// Follows the ranges that this peer owns.
    pub fn ownership(&self) -> OwnershipEvents {
        OwnershipEvents::new(self.caller.driver().owned())
    }

    /// The keys in `range` of which this peer has a copy, such as those of a range that it has
    /// just [gained](crate::Ownership::Gained). It asks no other peer, and reads the data folder
    /// on the thread that iterates.
    pub fn local_keys(&self, range: Range) -> impl Iterator<Item = Bytes> {
        listing::local_keys(self.caller.driver(), range)
    }

    /// The key's current owner and replicas, on the owner's own word.
    pub async fn lookup(&self, key: impl AsRef<[u8]>) -> Result<Location> {
        Tracer(&self.caller).lookup(id_of(key.as_ref())?).await
    }

    /// Looks the key up without the cache, and records each hop.
    pub async fn trace(&self, key: impl AsRef<[u8]>) -> Result<Trace> {
        Tracer(&self.caller).trace(id_of(key.as_ref())?).await
    }

    /// The same for any place on the ring.
    pub async fn trace_id(&self, id: Id) -> Result<Trace> {
        Tracer(&self.caller).trace(id).await
    }

    /// Traces the key's lookup, and then follows a real get of it to the end: see [`Trace::steps`].
    pub async fn trace_get(&self, key: impl AsRef<[u8]>) -> Result<Trace> {
        Tracer(&self.caller).follow(self.target(key.as_ref())?, Op::Get).await
    }

    /// The same for a real put, through the owner to each replica's disk.
    pub async fn trace_put(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<Trace> {
        let (id, op) = self.put(key, value).into_op()?;
        Tracer(&self.caller).follow(id, op).await
    }

    /// Records how a request gets to the key's owner once its view is cached, which is the usual
    /// case. In a textbook ring there is no cache, so this is [`Node::trace`].
    pub async fn trace_warm(&self, key: impl AsRef<[u8]>) -> Result<Trace> {
        Tracer(&self.caller).trace_warm(id_of(key.as_ref())?).await
    }
}
