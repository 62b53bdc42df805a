//! Starts a node: opens its folder, makes its core, listens, and takes it into its ring.

use std::sync::Arc;

use chordial_core::{Config, Core, Ending, Positions, Query, StartError, charter::Charter};
use libp2p::{Multiaddr, identity::Keypair, multiaddr::Protocol};
use tokio::task::JoinSet;

use super::{Builder, open::Opened};
use crate::{
    Behaviour, Error, Member, Node, Result, Ticket,
    api::caller::Caller,
    clock,
    driver::{Driver, OwnSwarm, Role, Start, Status},
    member::client_number,
    ring::{self, Operator},
    timings,
    transport::ports::default_addresses,
};

impl Builder {
    /// Starts the node, and returns once it has its place in the ring.
    pub async fn start(self) -> Result<Node> {
        let node = self.launch().await?;
        node.joined().await?;
        Ok(node)
    }

    /// Starts the node, and returns once it listens. It joins in the background: see
    /// [`Node::joined`].
    pub async fn launch(self) -> Result<Node> {
        if self.folder.is_none() {
            let opened = self.open(None)?;
            return self.launch_with(opened).await;
        }
        // Opening a folder replays its journal, which can take seconds.
        let opening = tokio::task::spawn_blocking(|| self.open(None).map(|opened| (self, opened)));
        let (builder, opened) = opening.await.map_err(|_| Error::Stopped)??;
        builder.launch_with(opened).await
    }

    async fn launch_with(self, mut opened: Opened) -> Result<Node> {
        let keypair = opened.identity.keypair()?;
        let stored = opened.identity.listen.clone();
        let (node, behaviour) = self.assemble(&mut opened, &keypair)?;
        let driver = node.caller().driver().clone();
        let mut swarm = OwnSwarm::new(keypair, behaviour)?;
        let mut bound = Vec::new();
        if self.founds_if_new && self.listen.is_empty() && stored.is_empty() {
            for address in opened.identity.ticket.addresses() {
                if let Ok(address) = swarm.listen(address).await {
                    bound.push(address);
                    break;
                }
            }
        }
        let addresses = if bound.is_empty() {
            self.addresses(&opened.identity.ticket, &stored)
        } else {
            Vec::new()
        };
        for address in addresses {
            // Where any port will do, last time's comes first, so that old tickets keep working.
            let earlier = stored.iter().find(|stored| without_port(stored) == address);
            let again = match earlier {
                Some(earlier) => swarm.listen(earlier).await.ok(),
                None => None,
            };
            bound.push(match again {
                Some(address) => address,
                None => swarm.listen(&address).await?,
            });
        }
        driver.set_listeners(bound);
        Ok(self.run(node, opened, JoinSet::from_iter([swarm.run(driver)])))
    }

    /// Makes the node for a swarm of your own, which has `keypair` and does its own listening.
    /// Add the behaviour to the swarm and run that; then wait for [`Node::joined`].
    ///
    /// This opens the data folder, if there is one, and blocks meanwhile.
    pub fn attach(self, keypair: &Keypair) -> Result<(Node, Behaviour)> {
        let mut opened = self.open(Some(keypair.public().to_peer_id()))?;
        let (node, behaviour) = self.assemble(&mut opened, keypair)?;
        Ok((self.run(node, opened, JoinSet::new()), behaviour))
    }

    fn assemble(&self, opened: &mut Opened, keypair: &Keypair) -> Result<(Node, Behaviour)> {
        let (mut identity, id) = (opened.identity.clone(), keypair.public().to_peer_id());
        if self.client {
            identity.incarnation = client_number(id);
        }
        let me = identity.contact(id);
        let now = clock::now();

        let mut config =
            Config::new(me.peer, self.own_settings(identity.ticket.settings()), rand::random());
        config.generation = clock::generation();
        config.obeys_faults = self.obeys_faults;
        config.max_links = self.max_links;
        #[cfg(feature = "disk")]
        if let Some(folder) = &opened.folder {
            let rows = std::mem::take(&mut opened.rows);
            config.disk = Some(chordial_core::Disk { rows, cache: folder.record_cache });
        }
        let mut core = Core::new(config, now).map_err(|error| match error {
            StartError::Disk(error) => Error::of_disk(error),
            StartError::Ended(Ending::Left) => Error::Left,
            StartError::Ended(Ending::Outdated) => Error::Outdated(Member(Arc::new(me.clone()))),
        })?;
        core.set_capacity(self.capacity);
        if !self.client && !identity.ticket.is_named() {
            core.amend(now, &Charter::of_secret(identity.ticket.shared_secret()));
        }
        if opened.founds {
            tracing::info!("founding a new ring");
            let weight = self.weight.unwrap_or(1.0);
            match &self.positions[..] {
                [] => core.found(now, weight),
                given => core.found_at(now, weight, given.to_vec()),
            }
        }
        if self.awaits_founders && !core.has_place() {
            core.await_founders();
        }
        let role = if self.client {
            Role::Client
        } else if core.has_place() || self.awaits_founders {
            Role::Peer
        } else {
            Role::Newcomer
        };
        let contacts = std::mem::take(&mut opened.contacts);
        let tracing = self.tracing.clone();
        let driver = Driver::new(Start { core, identity, me, contacts, role, tracing });
        driver.slow_down(self.slowness);
        Ok((
            Node::new(Caller::new(driver.clone())),
            Behaviour::new(driver, keypair, self.announce.clone())?,
        ))
    }

    fn addresses(&self, ticket: &Ticket, stored: &[Multiaddr]) -> Vec<Multiaddr> {
        if self.client {
            Vec::new()
        } else if !self.listen.is_empty() {
            self.listen.clone()
        } else if !stored.is_empty() {
            stored.iter().map(without_port).collect()
        } else {
            default_addresses(ticket.addresses())
        }
    }

    /// Nothing is written before this, so a start that fails leaves a new folder unused.
    fn run(self, node: Node, opened: Opened, mut tasks: JoinSet<()>) -> Node {
        let driver = node.caller().driver();
        #[cfg(feature = "disk")]
        if let Some(folder) = opened.folder {
            tasks.spawn(driver.clone().use_folder(folder));
        }
        tasks.spawn(driver.clone().keep_time());
        let caller = node.caller().detached();
        tasks.spawn(async move {
            let entering = self.enter(&caller, opened.inheritance);
            let entered = tokio::time::timeout(self.join_timeout, entering).await;
            if let Err(error) = entered.unwrap_or_else(|_| Err(caller.driver().no_ring())) {
                caller.driver().end(Err(error));
            }
        });
        driver.clone().supervise(tasks);
        node
    }

    /// Takes a node from listening to having its place.
    async fn enter(&self, caller: &Caller, inheritance: Option<(Positions, f64)>) -> Result<()> {
        let driver = caller.driver();
        if !self.client && !self.awaits_founders && !driver.has_place() {
            driver.reached(Status::Connected).await?;
            let (positions, weight) = match (inheritance, &self.replace) {
                (Some(inheritance), _) => inheritance,
                (None, Some(peer)) => {
                    // The ticket may have led to this node itself first.
                    while !driver.is_linked_to_a_peer() && !driver.has_ended() {
                        tokio::time::sleep(timings::POLL).await;
                    }
                    Operator(caller).ring().await?.inheritance(&driver.me(), peer)?
                }
                (None, None) if self.positions.is_empty() => (Positions::Chosen, 1.0),
                (None, None) => (Positions::At(self.positions.clone()), 1.0),
            };
            driver.reached(Status::Reachable).await?;
            driver.join(self.weight.unwrap_or(weight), positions);
            if self.founds_if_new {
                ring::found_if_new(caller).await;
            }
        }
        let is_slow =
            tokio::time::timeout(timings::SLOW_JOIN, driver.reached(Status::Joined)).await.is_err();
        if is_slow && !driver.has_met_the_ring() {
            tracing::warn!("no member of the ring has answered yet");
        }
        driver.reached(Status::Joined).await?;
        if self.weight.is_some() && !self.client {
            // A stored or inherited set of positions may have been made for another weight.
            caller.ask(&driver.me(), Query::Reposition(self.weight, 0)).await?;
        }
        Ok(())
    }
}

fn without_port(address: &Multiaddr) -> Multiaddr {
    let any_port = |protocol| match protocol {
        Protocol::Tcp(_) => Protocol::Tcp(0),
        Protocol::Udp(_) => Protocol::Udp(0),
        other => other,
    };
    address.iter().map(any_port).collect()
}
