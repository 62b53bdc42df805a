//! What commands need of a ring, whether it is real or the lab's.

use std::{
    ops::Deref,
    sync::LazyLock,
    time::{Duration, Instant},
};

use chordial::{
    Bytes, Entry, Id, Location, Member, Node, Range, Result, Settings, Trace, Written,
    ring::{ForgetPlan, Inspection, Ring},
    simulated::WriteOptions,
};
use futures::Stream;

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
    async fn get(&self, key: &[u8], stale: bool) -> Result<Option<Entry>>;
    /// A put, or with no `value` a delete.
    async fn write(
        &self,
        key: &[u8],
        value: Option<&[u8]>,
        options: WriteOptions,
    ) -> Result<Written>;
    fn keys(&self, prefix: &[u8]) -> impl Stream<Item = Result<Bytes>> + Unpin;
    async fn lookup(&self, key: &[u8]) -> Result<Location>;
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

    async fn get(&self, key: &[u8], stale: bool) -> Result<Option<Entry>> {
        if stale { self.get_stale(key).await } else { self.get(key).await }
    }

    async fn write(
        &self,
        key: &[u8],
        value: Option<&[u8]>,
        options: WriteOptions,
    ) -> Result<Written> {
        let write = value.map_or_else(|| self.delete(key), |value| self.put(key, value));
        write.ttl(options.ttl).condition(options.condition).await
    }

    fn keys(&self, prefix: &[u8]) -> impl Stream<Item = Result<Bytes>> + Unpin {
        self.keys(prefix.to_vec())
    }

    async fn lookup(&self, key: &[u8]) -> Result<Location> {
        self.lookup(key).await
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
