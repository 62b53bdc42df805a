//! Stopping and disturbing a testnet's peers.

use std::{fs, time::Duration};

use chordial::{Member, Node, testing::Slowness};
use futures::future::try_join_all;
use rustix::process::Signal;

use crate::{
    Error, Result,
    peer::{Mark, Peer},
};

use super::{EXIT_TIMEOUT, SPLIT, Testnet};

impl Testnet {
    /// Makes these peers hand over their ranges and exit.
    pub async fn leave(&self, names: &[impl AsRef<str>]) -> Result<()> {
        let peers = self.named(names, Peer::is_answering)?;
        if self.peers().filter(Peer::is_answering).count() == peers.len() {
            return Err(chordial::Error::LastPeer.into());
        }
        let reached = self.reach(&peers).await?;
        try_join_all(peers.iter().zip(&reached).map(async |(peer, Reached { client, member })| {
            client.remove(member).await?;
            peer.mark(Mark::Left)?;
            peer.exited(EXIT_TIMEOUT).await
        }))
        .await
        .map(drop)
    }

    /// Stops these peers cleanly, with SIGTERM.
    pub async fn stop(&self, names: &[impl AsRef<str>]) -> Result<()> {
        // A peer with no data folder must hand everything over first, however much that is.
        let patience = if self.manifest.memory { Duration::MAX } else { EXIT_TIMEOUT };
        self.end(&self.named(names, Peer::is_answering)?, Signal::TERM, Mark::Stopped, patience)
            .await
    }

    /// Kills these peers, with SIGKILL.
    pub async fn kill(&self, names: &[impl AsRef<str>]) -> Result<()> {
        self.end(&self.named(names, Peer::is_alive)?, Signal::KILL, Mark::Killed, EXIT_TIMEOUT)
            .await
    }

    pub(super) async fn end(
        &self,
        peers: &[Peer],
        signal: Signal,
        mark: Mark,
        patience: Duration,
    ) -> Result<()> {
        self.signal(peers, signal, mark)?;
        try_join_all(peers.iter().map(|peer| peer.exited(patience))).await.map(drop)
    }

    fn signal(&self, peers: &[Peer], signal: Signal, mark: Mark) -> Result<()> {
        for peer in peers {
            peer.signal(signal);
        }
        Ok(peers.iter().try_for_each(|peer| peer.mark(mark))?)
    }

    /// Freezes these peers, with SIGSTOP.
    pub fn pause(&self, names: &[impl AsRef<str>]) -> Result<()> {
        self.signal(&self.named(names, Peer::is_alive)?, Signal::STOP, Mark::Paused)
    }

    /// Thaws these peers.
    pub fn resume(&self, names: &[impl AsRef<str>]) -> Result<()> {
        self.signal(&self.named(names, Peer::is_alive)?, Signal::CONT, Mark::Started)
    }

    /// Starts these peers again, after a clean stop of those that are running. One that has left
    /// joins as a new peer.
    pub async fn restart(&self, names: &[impl AsRef<str>]) -> Result<()> {
        let peers = self.named(names, |peer| peer.state() != "paused")?;
        let staying =
            |peer: &Peer| peer.is_answering() && peers.iter().all(|named| named.name != peer.name);
        if self.manifest.memory && !self.peers().any(|peer| staying(&peer)) {
            return Err(Error::NoneStaying);
        }
        self.stop(
            &peers.iter().filter(|peer| peer.is_alive()).map(|peer| &peer.name).collect::<Vec<_>>(),
        )
        .await?;
        for peer in peers.iter().filter(|peer| peer.state() == "left") {
            peer.remove_data();
        }
        self.adopt(self.join(&peers).await?).await
    }

    /// Cuts these peers off from the rest, in place of any earlier split. Clients reach both sides.
    pub async fn split(&self, names: &[impl AsRef<str>]) -> Result<()> {
        let inside = self.named(names, Peer::is_answering)?;
        let is_inside = |peer: &Peer| inside.iter().any(|named| named.name == peer.name);
        let outside = self.peers().filter(|peer| peer.is_answering() && !is_inside(peer));
        let reached =
            self.reach(&inside.iter().cloned().chain(outside).collect::<Vec<_>>()).await?;
        let (inside, outside) = reached.split_at(inside.len());
        // Peers take a while to notice, and until then the ring would pass for settled.
        let cut_off = inside.iter().filter(|_| !outside.is_empty());
        let cut_off: Vec<_> = cut_off.map(|peer| peer.member.name.as_str()).collect();
        fs::write(self.folder.join(SPLIT), cut_off.join(" "))?;
        let orders = inside
            .iter()
            .map(|peer| peer.cut_off(outside))
            .chain(outside.iter().map(|peer| peer.cut_off(inside)));
        try_join_all(orders).await.map(drop)
    }

    /// Makes these peers slower than the rest by this much, until they are healed or restart.
    pub async fn slow(&self, names: &[impl AsRef<str>], slowness: Slowness) -> Result<()> {
        let reached = self.reach(&self.named(names, Peer::is_answering)?).await?;
        try_join_all(reached.iter().map(|peer| self.set_slowness(peer, slowness))).await.map(drop)
    }

    /// Ends a split, and all slowness but the testnet's own latency.
    pub async fn heal(&self) -> Result<()> {
        let peers: Vec<_> = self.peers().filter(Peer::is_answering).collect();
        let reached = self.reach(&peers).await?;
        fs::write(self.folder.join(SPLIT), "")?;
        try_join_all(reached.iter().map(async |peer| {
            peer.cut_off(&[]).await?;
            self.set_slowness(peer, Slowness::default()).await
        }))
        .await
        .map(drop)
    }

    /// The testnet's own latency comes on top.
    async fn set_slowness(&self, peer: &Reached, slowness: Slowness) -> Result<()> {
        let slowness = Slowness { delay: slowness.delay + self.manifest.latency / 2, ..slowness };
        Ok(peer.client.slow_down(&peer.member, slowness).await?)
    }

    async fn reach(&self, peers: &[Peer]) -> Result<Vec<Reached>> {
        let client = self.client().await?;
        let ring = client.ring().await?;
        try_join_all(peers.iter().map(async |peer| {
            let card = peer.card().ok_or_else(|| peer.wrong_state())?;
            if let Ok(member) = ring.find(&card.id) {
                return Ok(Reached { client: client.clone(), member });
            }
            // No table names a peer that has been sick for long, so only its address leads to it.
            let ticket = self.ticket()?.with_addresses(card.addresses);
            let client = Node::builder().client(ticket).start().await?;
            Ok(Reached { member: client.ring().await?.find(&card.id)?, client })
        }))
        .await
    }
}

/// A running peer, with a client that can give it orders.
struct Reached {
    client: Node,
    member: Member,
}

impl Reached {
    async fn cut_off(&self, others: &[Reached]) -> Result<()> {
        let others: Vec<_> = others.iter().map(|other| other.member.clone()).collect();
        Ok(self.client.cut_off(&self.member, &others).await?)
    }
}
