//! What commands need of a ring, whether it is real or the lab's.

use std::{
    ops::Deref,
    sync::LazyLock,
    time::{Duration, Instant},
};

use chordial::{
    Bytes, Entry, Id, Location, Member, Node, Range, Result, Settings, Trace, Written,
    ring::{ForgetPlan, Inspection, Ring},
    simulated::{Edit, Scope, WriteOptions},
};
use futures::{Stream, StreamExt};

/// Real time, or virtual.
pub trait Clock {
    /// The time since some moment in the past.
    fn now(&self) -> Duration {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        START.elapsed()
    }

    async fn sleep(&self, time: Duration) {
        tokio::time::sleep(time).await;
    }
}

/// A key, or the start of some.
#[derive(Clone, Copy)]
pub struct Key<'a> {
    pub group: Option<&'a [u8]>,
    pub key: &'a [u8],
}

impl<'a> Key<'a> {
    pub fn plain(key: &'a [u8]) -> Key<'a> {
        Key { group: None, key }
    }

    pub fn scope(self) -> Scope {
        Scope::of(self.group)
    }
}

/// What a trace follows.
#[derive(Clone, Copy)]
pub enum Traced<'a> {
    Lookup(Id),
    Warm(&'a [u8]),
    Get(&'a [u8]),
    Put(&'a [u8], &'a [u8]),
}

/// Its methods are those of a [`Node`], where they are described.
pub trait Client: Clock + Clone {
    fn settings(&self) -> Settings;
    fn via(&self, peer: Member) -> Self;
    fn with_timeout(&self, timeout: Duration) -> Self;
    async fn get(&self, key: Key<'_>, stale: bool) -> Result<Option<Entry>>;
    async fn write(&self, key: Key<'_>, edit: Edit<'_>, options: WriteOptions) -> Result<Written>;
    fn keys(&self, prefix: Key<'_>) -> impl Stream<Item = Result<Bytes>> + Unpin;
    async fn lookup(&self, key: Key<'_>) -> Result<Location>;
    async fn trace(&self, traced: Traced<'_>) -> Result<Trace>;
    async fn find(&self, name: &str) -> Result<Member>;
    async fn ring(&self) -> Result<Ring>;
    async fn audit(&self) -> Result<(Ring, Vec<Range>)>;
    async fn inspect(&self, peer: &Member) -> Result<Inspection>;
    async fn forget(&self, plan: &ForgetPlan) -> Result<()>;
}

/// A client with what `--via` and `--timeout` say.
pub struct Aimed<C> {
    client: C,
    pub has_a_start: bool,
}

impl<C: Client> Aimed<C> {
    pub async fn new(
        mut client: C,
        via: Option<&str>,
        timeout: Option<Duration>,
    ) -> anyhow::Result<Aimed<C>> {
        if let Some(timeout) = timeout {
            client = client.with_timeout(timeout);
        }
        if let Some(peer) = via {
            client = client.via(client.find(peer).await?);
        }
        Ok(Aimed { client, has_a_start: via.is_some() })
    }
}

impl<C> Deref for Aimed<C> {
    type Target = C;

    fn deref(&self) -> &C {
        &self.client
    }
}

impl Clock for Node {}

impl Client for Node {
    fn settings(&self) -> Settings {
        self.settings()
    }

    fn via(&self, peer: Member) -> Node {
        self.via(peer)
    }

    fn with_timeout(&self, timeout: Duration) -> Node {
        self.with_timeout(timeout)
    }

    async fn get(&self, Key { group, key }: Key<'_>, stale: bool) -> Result<Option<Entry>> {
        match (group, stale) {
            (None, false) => self.get(key).await,
            (None, true) => self.get_stale(key).await,
            (Some(group), false) => self.group(group).get(key).await,
            (Some(group), true) => self.group(group).get_stale(key).await,
        }
    }

    async fn write(
        &self,
        Key { group, key }: Key<'_>,
        edit: Edit<'_>,
        options: WriteOptions,
    ) -> Result<Written> {
        let (group, ttl) = (group.map(|name| self.group(name)), options.ttl.unwrap_or_default());
        let write = match (&group, edit) {
            (None, Edit::Put(value)) => self.put(key, value),
            (None, Edit::Delete) => self.delete(key),
            (None, Edit::Touch) => self.touch(key, ttl),
            (Some(group), Edit::Put(value)) => group.put(key, value),
            (Some(group), Edit::Delete) => group.delete(key),
            (Some(group), Edit::Touch) => group.touch(key, ttl),
        };
        write.ttl(options.ttl).condition(options.condition).await
    }

    fn keys(&self, Key { group, key }: Key<'_>) -> impl Stream<Item = Result<Bytes>> + Unpin {
        match group {
            None => self.keys(key.to_vec()).left_stream(),
            Some(group) => self.group(group).keys(key.to_vec()).right_stream(),
        }
    }

    async fn lookup(&self, Key { group, key }: Key<'_>) -> Result<Location> {
        match group {
            None => self.lookup(key).await,
            Some(group) => self.group(group).lookup().await,
        }
    }

    async fn trace(&self, traced: Traced<'_>) -> Result<Trace> {
        match traced {
            Traced::Lookup(id) => self.trace_id(id).await,
            Traced::Warm(key) => self.trace_warm(key).await,
            Traced::Get(key) => self.trace_get(key).await,
            Traced::Put(key, value) => self.trace_put(key, value).await,
        }
    }

    async fn find(&self, name: &str) -> Result<Member> {
        self.find(name).await
    }

    async fn ring(&self) -> Result<Ring> {
        self.ring().await
    }

    async fn audit(&self) -> Result<(Ring, Vec<Range>)> {
        self.audit().await
    }

    async fn inspect(&self, peer: &Member) -> Result<Inspection> {
        self.inspect(peer).await
    }

    async fn forget(&self, plan: &ForgetPlan) -> Result<()> {
        self.forget(plan).await
    }
}
