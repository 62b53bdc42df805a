//! libp2p-kad at its best: server mode, a store with no limit, full routing tables, connections
//! that are already open, no republishing, and gets that stop at the first value.

use std::{collections::HashMap, num::NonZeroUsize};

use anyhow::Result;
use futures::StreamExt;
use libp2p::{
    Swarm,
    kad::{
        self, GetRecordOk, KBucketKey, QueryResult, Quorum, Record, RecordKey,
        store::{MemoryStore, MemoryStoreConfig, RecordStore},
    },
    swarm::SwarmEvent,
};
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinSet,
};

use crate::{
    load::{Contender, IN_FLIGHT, KEYS, Op, key, value},
    swarm::{self, Place},
};

type Request = (Op, u64, oneshot::Sender<bool>);

pub struct Kad {
    nodes: Vec<mpsc::Sender<Request>>,
    _tasks: JoinSet<()>,
}

fn record(number: u64) -> Record {
    Record::new(key(number).to_vec(), value(number).to_vec())
}

impl Kad {
    pub async fn start(peers: usize, copies: usize) -> Result<Kad> {
        Kad::start_at(&vec![Place::Loopback; peers], copies).await
    }

    pub async fn start_at(places: &[Place], copies: usize) -> Result<Kad> {
        let peers = places.len();
        let mut config = kad::Config::default();
        config.set_replication_factor(NonZeroUsize::try_from(copies)?);
        config
            .set_periodic_bootstrap_interval(None)
            .set_replication_interval(None)
            .set_publication_interval(None);
        let mut swarms = Vec::new();
        for &place in places {
            let store = |id| {
                MemoryStore::with_config(
                    id,
                    MemoryStoreConfig { max_records: usize::MAX, ..Default::default() },
                )
            };
            let (mut swarm, address) = swarm::listening(place, |key| {
                let id = key.public().to_peer_id();
                Ok(kad::Behaviour::with_config(id, store(id), config.clone()))
            })
            .await?;
            swarm.behaviour_mut().set_mode(Some(kad::Mode::Server));
            swarms.push((swarm, address));
        }
        swarm::connect_all(&mut swarms).await?;
        let all: Vec<_> = swarms
            .iter()
            .map(|(swarm, address)| (*swarm.local_peer_id(), address.clone()))
            .collect();
        for (swarm, _) in &mut swarms {
            for (id, address) in &all {
                swarm.behaviour_mut().add_address(id, address.clone());
            }
        }

        // Each record goes straight to its closest nodes, where a perfect put would leave it.
        let places: Vec<_> = all.iter().map(|&(id, _)| KBucketKey::from(id)).collect();
        for record in (0..KEYS).map(record) {
            let target = KBucketKey::new(record.key.clone());
            let mut closest = Vec::from_iter(0..peers);
            closest.sort_by_key(|&node| target.distance(&places[node]));
            closest.iter().take(copies).try_for_each(|&node| {
                swarms[node].0.behaviour_mut().store_mut().put(record.clone())
            })?;
        }

        let quorum = Quorum::N(NonZeroUsize::try_from(copies.min(peers - 1))?);
        let (nodes, inboxes): (Vec<_>, Vec<_>) =
            (0..peers).map(|_| mpsc::channel(IN_FLIGHT)).unzip();
        Ok(Kad {
            nodes,
            _tasks: swarms
                .into_iter()
                .zip(inboxes)
                .map(|((swarm, _), inbox)| serve(swarm, inbox, quorum))
                .collect(),
        })
    }

    async fn ask(&self, node: usize, op: Op, number: u64) -> bool {
        let (reply, replied) = oneshot::channel();
        self.nodes[node].send((op, number, reply)).await.is_ok() && replied.await.unwrap_or(false)
    }
}

async fn serve(
    mut swarm: Swarm<kad::Behaviour<MemoryStore>>,
    mut inbox: mpsc::Receiver<Request>,
    quorum: Quorum,
) {
    let mut open = HashMap::new();
    loop {
        tokio::select! {
            Some((op, number, reply)) = inbox.recv() => {
                let query = match op {
                    Op::Get => swarm.behaviour_mut().get_record(RecordKey::new(&key(number))),
                    Op::Put => swarm.behaviour_mut().put_record(record(number), quorum).expect("the store has no limit"),
                };
                open.insert(query, (number, reply));
            }
            event = swarm.select_next_some() => {
                let SwarmEvent::Behaviour(kad::Event::OutboundQueryProgressed { id, result, .. }) = event else { continue };
                let Some((number, reply)) = open.remove(&id) else { continue };
                let _ = reply.send(match result {
                    QueryResult::GetRecord(Ok(GetRecordOk::FoundRecord(found))) => {
                        if let Some(mut query) = swarm.behaviour_mut().query_mut(&id) { query.finish(); }
                        found.record.value == value(number)
                    }
                    other => matches!(other, QueryResult::PutRecord(Ok(_))),
                });
            }
        }
    }
}

impl Contender for Kad {
    fn nodes(&self) -> usize {
        self.nodes.len()
    }

    async fn get(&self, node: usize, number: u64) -> bool {
        self.ask(node, Op::Get, number).await
    }

    async fn put(&self, node: usize, number: u64) -> bool {
        self.ask(node, Op::Put, number).await
    }
}
