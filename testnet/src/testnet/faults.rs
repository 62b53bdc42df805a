//! Stopping and disturbing a testnet's peers.

use std::{
    fs::{self},
    time::Duration,
};

use chordial::{Member, Node, ring::Ring, testing::Slowness};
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
        let client = self.client().await?;
        if self.peers().filter(Peer::is_answering).count() == peers.len() {
            return Err(chordial::Error::LastPeer.into());
        }
        let members = self.members(&client.ring().await?, &peers)?;
        try_join_all(peers.iter().zip(&members).map(async |(peer, member)| {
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
        let client = self.client().await?;
        let is_inside = |peer: &Peer| inside.iter().any(|named| named.name == peer.name);
        let outside: Vec<Peer> =
            self.peers().filter(|peer| peer.is_answering() && !is_inside(peer)).collect();
        let ring = client.ring().await?;
        let inside = self.members(&ring, &inside)?;
        let outside = self.members(&ring, &outside)?;
        // Peers take a while to notice, and until then the ring would pass for settled.
        let cut_off = inside.iter().filter(|_| !outside.is_empty()).map(|peer| peer.name.as_str());
        fs::write(self.folder.join(SPLIT), cut_off.collect::<Vec<_>>().join(" "))?;
        let orders = inside
            .iter()
            .map(|peer| (peer, &outside))
            .chain(outside.iter().map(|peer| (peer, &inside)));
        try_join_all(orders.map(|(peer, others)| client.cut_off(peer, others))).await?;
        Ok(())
    }

    /// Makes these peers slower than the rest by this much, until they are healed or restart.
    pub async fn slow(&self, names: &[impl AsRef<str>], slowness: Slowness) -> Result<()> {
        let peers = self.named(names, Peer::is_answering)?;
        let client = self.client().await?;
        let members = self.members(&client.ring().await?, &peers)?;
        let slowness = Slowness { delay: slowness.delay + self.manifest.latency / 2, ..slowness };
        try_join_all(members.iter().map(|peer| client.slow_down(peer, slowness))).await?;
        Ok(())
    }

    /// Ends a split, and all slowness but the testnet's own latency.
    pub async fn heal(&self) -> Result<()> {
        let client = self.client().await?;
        let ring = client.ring().await?;
        let usual = Slowness { delay: self.manifest.latency / 2, ..Slowness::default() };
        fs::write(self.folder.join(SPLIT), "")?;
        try_join_all(self.peers().filter(Peer::is_answering).map(async |peer| {
            let card = peer.card().ok_or_else(|| peer.wrong_state())?;
            let (client, member) = match ring.find(&card.id) {
                Ok(member) => (client.clone(), member),
                // No table names a peer that has been sick for long, so only its address leads to it.
                Err(_) => {
                    let ticket = self.ticket()?.with_addresses(card.addresses);
                    let client = Node::builder().client(ticket).start().await?;
                    let member = client.ring().await?.find(&card.id)?;
                    (client, member)
                }
            };
            client.cut_off(&member, &[]).await?;
            Ok(client.slow_down(&member, usual).await?)
        }))
        .await
        .map(drop)
    }

    fn members(&self, ring: &Ring, peers: &[Peer]) -> Result<Vec<Member>> {
        peers
            .iter()
            .map(|peer| Ok(ring.find(&peer.card().ok_or_else(|| peer.wrong_state())?.id)?))
            .collect()
    }
}
