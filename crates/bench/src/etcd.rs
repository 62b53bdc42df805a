//! Three members of etcd with its default settings, asked through gRPC at their leader.

use std::{net::TcpListener, process::Stdio, time::Duration};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use prost::Message;
use tempfile::TempDir;
use tokio::process::{Child, Command};
use tonic::{
    client::Grpc,
    transport::{Channel, Endpoint},
};
use tonic_prost::ProstCodec;

use crate::load::{Contender, IN_FLIGHT, KEYS, key, value};

const PATIENCE: Duration = Duration::from_secs(60);

// The fields of etcd's messages that the workload needs.

#[derive(Message)]
pub struct Empty {}

/// A `PutRequest`, and with no value a linearizable `RangeRequest` for one key.
#[derive(Message)]
struct KeyRequest {
    #[prost(bytes, tag = "1")]
    key: Vec<u8>,
    #[prost(bytes, tag = "2")]
    value: Vec<u8>,
}

#[derive(Message)]
struct RangeResponse {
    #[prost(message, repeated, tag = "2")]
    found: Vec<KeyValue>,
}

#[derive(Message)]
struct KeyValue {
    #[prost(bytes, tag = "5")]
    value: Vec<u8>,
}

#[derive(Message)]
struct StatusResponse {
    #[prost(message, required, tag = "1")]
    header: Header,
    #[prost(uint64, tag = "4")]
    leader: u64,
}

#[derive(Message)]
struct Header {
    #[prost(uint64, tag = "2")]
    member: u64,
}

pub struct Etcd {
    pub leader: Channel,
    _members: Vec<Child>,
    _folder: TempDir,
}

pub async fn call<A>(
    member: &Channel,
    method: &'static str,
    request: impl Message + 'static,
) -> Result<A>
where
    A: Message + Default + 'static,
{
    let mut grpc = Grpc::new(member.clone());
    grpc.ready().await?;
    let answer =
        grpc.unary(tonic::Request::new(request), method.try_into()?, ProstCodec::default());
    Ok(answer.await?.into_inner())
}

async fn find_leader(members: &[Channel]) -> Channel {
    for member in members.iter().cycle() {
        let status = call::<StatusResponse>(member, "/etcdserverpb.Maintenance/Status", Empty {});
        if status.await.is_ok_and(|status| status.leader == status.header.member) {
            return member.clone();
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    unreachable!("there are members")
}

impl Etcd {
    /// Nothing if `etcd` is not installed.
    pub async fn start() -> Result<Option<Etcd>> {
        if Command::new("etcd").arg("--version").output().await.is_err() {
            return Ok(None);
        }
        let folder = TempDir::new()?;
        let ports: Vec<TcpListener> =
            (0..6).map(|_| TcpListener::bind("127.0.0.1:0")).collect::<Result<_, _>>()?;
        let url = |port: TcpListener| Ok(format!("http://{}", port.local_addr()?));
        let urls: Vec<String> = ports.into_iter().map(url).collect::<Result<_>>()?;
        let (for_clients, for_peers) = urls.split_at(3);
        let cluster: Vec<String> =
            (0..3).map(|number| format!("{number}={}", for_peers[number])).collect();
        let (mut members, mut channels) = (Vec::new(), Vec::new());
        for (number, (client, peer)) in for_clients.iter().zip(for_peers).enumerate() {
            let mut etcd = Command::new("etcd");
            etcd.args(["--name", &number.to_string(), "--initial-cluster", &cluster.join(",")])
                .args(["--listen-client-urls", client, "--advertise-client-urls", client])
                .args(["--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer]);
            members
                .push(etcd.current_dir(&folder).stderr(Stdio::null()).kill_on_drop(true).spawn()?);
            channels.push(Endpoint::new(client.clone())?.connect_lazy());
        }
        let leader = tokio::time::timeout(PATIENCE, find_leader(&channels)).await;
        let etcd = Etcd {
            leader: leader.context("etcd has no leader")?,
            _members: members,
            _folder: folder,
        };
        let fill = stream::iter(0..KEYS)
            .map(Ok)
            .try_for_each_concurrent(IN_FLIGHT, |number| etcd.write(number));
        fill.await?;
        Ok(Some(etcd))
    }

    async fn write(&self, number: u64) -> Result<()> {
        let request = KeyRequest { key: key(number).into(), value: value(number).into() };
        call::<Empty>(&self.leader, "/etcdserverpb.KV/Put", request).await.map(drop)
    }
}

impl Contender for Etcd {
    fn nodes(&self) -> usize {
        1
    }

    async fn get(&self, _: usize, number: u64) -> bool {
        let request = KeyRequest { key: key(number).into(), value: Vec::new() };
        let answer = call::<RangeResponse>(&self.leader, "/etcdserverpb.KV/Range", request).await;
        answer.is_ok_and(|answer| matches!(&answer.found[..], [one] if one.value == value(number)))
    }

    async fn put(&self, _: usize, number: u64) -> bool {
        self.write(number).await.is_ok()
    }
}
