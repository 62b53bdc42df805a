//! The transport's ceiling: a value goes to another node and back, on one long-lived stream for
//! each pair, pipelined and written in batches. There is no routing, storage or replication.

use std::io;

use anyhow::Result;
use futures::{AsyncReadExt, AsyncWriteExt, StreamExt, io::BufReader};
use libp2p::{Stream, StreamProtocol};
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinSet,
};

use crate::{
    load::{Contender, VALUE_BYTES, value},
    swarm,
};

const PROTOCOL: StreamProtocol = StreamProtocol::new("/echo/1");
const DEPTH: usize = 4096;

type Value = [u8; VALUE_BYTES];
type Request = (Value, oneshot::Sender<Value>);

pub struct Echo {
    /// For each node, its streams to the others.
    streams: Vec<Vec<mpsc::Sender<Request>>>,
    _tasks: JoinSet<io::Result<()>>,
}

impl Echo {
    pub async fn start(peers: usize) -> Result<Echo> {
        let mut swarms = Vec::new();
        let mut tasks = JoinSet::new();
        for _ in 0..peers {
            swarms.push(
                swarm::listening(swarm::Place::Loopback, |_| Ok(libp2p_stream::Behaviour::new()))
                    .await?,
            );
        }
        swarm::connect_all(&mut swarms).await?;
        let mut nodes = Vec::new();
        for (swarm, _) in swarms {
            let mut control = swarm.behaviour().new_control();
            nodes.push((*swarm.local_peer_id(), control.accept(PROTOCOL)?, control));
            tasks.spawn(async {
                swarm.count().await;
                Ok(())
            });
        }
        let mut streams = vec![Vec::new(); peers];
        for (from, to) in (0..peers)
            .flat_map(|from| (0..peers).map(move |to| (from, to)))
            .filter(|(from, to)| from != to)
        {
            let mut control = nodes[from].2.clone();
            let (id, incoming, _) = &mut nodes[to];
            let (opened, accepted) =
                futures::join!(control.open_stream(*id, PROTOCOL), incoming.next());
            let (sender, requests) = mpsc::channel(DEPTH);
            streams[from].push(sender);
            tasks.spawn(ask(opened?, requests));
            tasks.spawn(answer(accepted.expect("the swarm runs").1));
        }
        Ok(Echo { streams, _tasks: tasks })
    }
}

async fn ask(stream: Stream, mut requests: mpsc::Receiver<Request>) -> io::Result<()> {
    let ((reader, mut writer), (sent, mut awaited)) = (stream.split(), mpsc::unbounded_channel());
    let write = async {
        let mut batch = Vec::new();
        let mut bytes = Vec::new();
        while requests.recv_many(&mut batch, DEPTH).await > 0 {
            bytes.clear();
            for (value, reply) in batch.drain(..) {
                bytes.extend(value);
                let _ = sent.send(reply);
            }
            writer.write_all(&bytes).await?;
            writer.flush().await?;
        }
        Ok(())
    };
    let read = async {
        let mut reader = BufReader::new(reader);
        let mut value = [0; VALUE_BYTES];
        loop {
            reader.read_exact(&mut value).await?;
            let Some(reply) = awaited.recv().await else { return io::Result::Ok(()) };
            let _ = reply.send(value);
        }
    };
    futures::try_join!(write, read).map(drop)
}

async fn answer(mut stream: Stream) -> io::Result<()> {
    let mut bytes = vec![0; 16 << 10];
    while let count @ 1.. = stream.read(&mut bytes).await? {
        stream.write_all(&bytes[..count]).await?;
        stream.flush().await?;
    }
    Ok(())
}

impl Contender for Echo {
    fn nodes(&self) -> usize {
        self.streams.len()
    }

    async fn get(&self, node: usize, number: u64) -> bool {
        let (streams, (reply, replied)) = (&self.streams[node], oneshot::channel());
        streams[number as usize % streams.len()].send((value(number), reply)).await.is_ok()
            && replied.await == Ok(value(number))
    }

    async fn put(&self, node: usize, number: u64) -> bool {
        self.get(node, number).await
    }
}
