//! etcd's side of the [groups](crate::groups) workload. A group is a prefix, and the lock is etcd's own.

use anyhow::{Result, ensure};
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use prost::Message;
use tonic::client::Grpc;
use tonic_prost::ProstCodec;

use crate::{
    etcd::{Empty, Etcd, call},
    groups::Coordinator,
    load::value,
};

// The fields of etcd's messages that the workload needs.

/// A `PutRequest` has a value second. A linearizable `RangeRequest` and a `WatchCreateRequest` have the
/// end of a range there, and an `UnlockRequest` nothing.
#[derive(Message)]
struct Pair {
    #[prost(bytes, tag = "1")]
    key: Vec<u8>,
    #[prost(bytes, tag = "2")]
    second: Vec<u8>,
}

#[derive(Message)]
struct RangeResponse {
    #[prost(message, repeated, tag = "2")]
    found: Vec<KeyValue>,
}

#[derive(Message)]
struct KeyValue {
    #[prost(bytes, tag = "1")]
    key: Vec<u8>,
    #[prost(bytes, tag = "5")]
    value: Vec<u8>,
}

#[derive(Message)]
struct TxnRequest {
    #[prost(message, repeated, tag = "1")]
    compare: Vec<Compare>,
    #[prost(message, repeated, tag = "2")]
    success: Vec<RequestOp>,
}

#[derive(Message)]
struct Compare {
    /// 2 compares the revision of the last change.
    #[prost(int32, tag = "2")]
    target: i32,
    #[prost(bytes, tag = "3")]
    key: Vec<u8>,
    #[prost(int64, optional, tag = "6")]
    revision: Option<i64>,
}

#[derive(Message)]
struct RequestOp {
    #[prost(message, required, tag = "2")]
    put: Pair,
}

#[derive(Message)]
struct TxnResponse {
    #[prost(message, required, tag = "1")]
    header: Header,
    #[prost(bool, tag = "2")]
    succeeded: bool,
}

#[derive(Message)]
struct Header {
    #[prost(int64, tag = "3")]
    revision: i64,
}

#[derive(Message)]
struct LeaseGrantRequest {
    #[prost(int64, tag = "1")]
    seconds: i64,
    #[prost(int64, tag = "2")]
    lease: i64,
}

#[derive(Message)]
struct LockRequest {
    #[prost(bytes, tag = "1")]
    name: Vec<u8>,
    #[prost(int64, tag = "2")]
    lease: i64,
}

#[derive(Message)]
struct LockResponse {
    #[prost(bytes, tag = "2")]
    key: Vec<u8>,
}

#[derive(Message)]
struct WatchRequest {
    #[prost(message, required, tag = "1")]
    create: Pair,
}

#[derive(Message)]
struct WatchResponse {
    #[prost(message, repeated, tag = "11")]
    events: Vec<Event>,
}

#[derive(Message)]
struct Event {
    #[prost(message, required, tag = "2")]
    new: KeyValue,
}

fn all_of(group: &str) -> Pair {
    Pair { key: format!("{group}/").into(), second: format!("{group}0").into() }
}

impl Etcd {
    /// Grants a lease to each contender ahead, as a client's session would.
    pub async fn with_leases(self, contenders: usize) -> Result<Etcd> {
        for lease in 1..=contenders as i64 {
            call::<Empty>(
                &self.leader,
                "/etcdserverpb.Lease/LeaseGrant",
                LeaseGrantRequest { seconds: 600, lease },
            )
            .await?;
        }
        Ok(self)
    }
}

impl Coordinator for Etcd {
    type Revision = i64;
    type Lock = Vec<u8>;

    async fn put(&self, group: &str, key: &str, value: &[u8]) -> Result<()> {
        let put = Pair { key: format!("{group}/{key}").into(), second: value.into() };
        call::<Empty>(&self.leader, "/etcdserverpb.KV/Put", put).await.map(drop)
    }

    async fn list(&self, group: &str) -> Result<usize> {
        Ok(call::<RangeResponse>(&self.leader, "/etcdserverpb.KV/Range", all_of(group))
            .await?
            .found
            .len())
    }

    async fn transfer(&self, group: &str, keys: &[String; 2], from: i64) -> Result<i64> {
        let keys = keys.each_ref().map(|key| format!("{group}/{key}").into_bytes());
        let request = TxnRequest {
            compare: keys
                .clone()
                .map(|key| Compare { target: 2, key, revision: Some(from) })
                .into(),
            success: keys
                .map(|key| RequestOp { put: Pair { key, second: value(0).into() } })
                .into(),
        };
        let answer: TxnResponse = call(&self.leader, "/etcdserverpb.KV/Txn", request).await?;
        ensure!(answer.succeeded, "a transaction's condition did not hold");
        Ok(answer.header.revision)
    }

    async fn lock(&self, contender: usize) -> Result<Vec<u8>> {
        let request = LockRequest { name: "lock".into(), lease: contender as i64 + 1 };
        Ok(call::<LockResponse>(&self.leader, "/v3lockpb.Lock/Lock", request).await?.key)
    }

    async fn unlock(&self, key: Vec<u8>) -> Result<()> {
        call::<Empty>(&self.leader, "/v3lockpb.Lock/Unlock", Pair { key, second: Vec::new() })
            .await
            .map(drop)
    }

    /// All on one stream, as etcd's own client has them.
    async fn watch(&self, group: &str, count: usize) -> Result<BoxStream<'static, ()>> {
        let creates: Vec<_> = (0..count).map(|_| WatchRequest { create: all_of(group) }).collect();
        let requests = tonic::Request::new(stream::iter(creates).chain(stream::pending()));
        let mut grpc = Grpc::new(self.leader.clone());
        grpc.ready().await?;
        let codec = ProstCodec::<WatchRequest, WatchResponse>::default();
        let mut answers = grpc
            .streaming(requests, "/etcdserverpb.Watch/Watch".try_into()?, codec)
            .await?
            .into_inner();
        ensure!(answers.by_ref().take(count).count().await == count);
        let counts = answers.map(|answer| answer.map_or(0, |answer| answer.events.len()));
        Ok(counts.flat_map(|events| stream::repeat(()).take(events)).boxed())
    }
}
