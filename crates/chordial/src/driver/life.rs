//! A node's life, from joining to ending.

use std::sync::Arc;

use chordial_core::{DiskTrouble, Positions};
use libp2p::Multiaddr;
use tokio::{sync::oneshot, task::JoinSet};

use super::{
    bootstrap::{Role, Status},
    lock::Driver,
    state::State,
};
use crate::{Error, Member, Result, clock, timings};

impl Driver {
    /// Remembers where we listen, for the next start.
    pub fn set_listeners(&self, addresses: Vec<Multiaddr>) {
        self.with(|state, _| {
            state.identity.listen = addresses;
            state.save_identity();
        });
    }

    /// Releases the node once all its `tasks` are over, and ends it if one of them panics.
    pub fn supervise(self: Arc<Driver>, mut tasks: JoinSet<()>) {
        tokio::spawn(async move {
            while let Some(task) = tasks.join_next().await {
                if task.is_err() {
                    self.end(Err(Error::Stopped));
                }
            }

            self.released.send_replace(true);
        });
    }

    pub fn join(&self, weight: f64, positions: Positions) {
        self.with(|state, now| state.core.join(now, weight, positions));
    }

    /// Starts to leave, and returns what fires if this turns out to be the last peer.
    pub fn leave(&self) -> oneshot::Receiver<()> {
        let (last_peer, refused) = oneshot::channel();
        self.with(|state, now| {
            if state.bootstrap.role == Role::Client || state.has_ended() {
                return state.end(Ok(()));
            }
            state.waiters.leavers.push(last_peer);
            state.core.leave(now);
        });
        refused
    }

    /// Waits until a leave is held up by a disk that hangs.
    pub async fn stalled(&self) {
        while !self.read(|state| state.core.is_stalled()) {
            tokio::time::sleep(timings::POLL).await;
        }
    }

    /// Starts to stop.
    pub fn stop(&self) {
        self.with(|state, now| {
            let is_outside = !state.core.has_place() && !state.is_joined();
            if state.bootstrap.role == Role::Client || is_outside {
                return state.end(Ok(()));
            }
            state.stopping = true;
            let has_folder = state.core.lives().is_some();
            if has_folder { state.core.stop(now) } else { state.core.leave(now) }
        });
    }

    /// Ends the node at once.
    pub fn end(&self, outcome: Result<()>) {
        self.with(|state, _| state.end(outcome));
    }

    /// Waits until the node has got as far as `wanted`. It fails if the node ends.
    pub async fn reached(&self, wanted: Status) -> Result<()> {
        match self.status.clone().wait_for(|&status| status >= wanted).await.as_deref() {
            Ok(Status::Ended) | Err(_) => Err(Error::Stopped),
            Ok(_) => Ok(()),
        }
    }

    /// Waits until the node has its place, or for what ended it.
    pub async fn joined(&self) -> Result<()> {
        let reached = self.reached(Status::Joined).await;
        if reached.is_err() {
            self.released().await?;
        }
        reached
    }

    /// Waits until the node has let go of everything. The first caller gets what ended it.
    pub async fn released(&self) -> Result<()> {
        self.over().await;
        self.with(|state, _| state.failure.take()).map_or(Ok(()), Err)
    }

    /// The same, leaving what ended it to others.
    pub async fn over(&self) {
        let _ = self.released.subscribe().wait_for(|&released| released).await;
    }

    pub fn is_client(&self) -> bool {
        self.read(|state| state.bootstrap.role == Role::Client)
    }

    pub fn is_ready(&self) -> bool {
        let is_client = self.is_client();
        self.read(|state| state.is_joined() && (is_client || state.core.is_ready()))
    }

    pub fn disk_trouble(&self) -> Option<DiskTrouble> {
        self.read(|state| state.core.disk_trouble(clock::now()))
    }

    pub fn has_ended(&self) -> bool {
        self.read(State::has_ended)
    }

    /// Whether it has positions, or is taking them.
    pub fn has_place(&self) -> bool {
        self.read(|state| state.core.has_place())
    }

    pub fn has_met_the_ring(&self) -> bool {
        self.read(|state| state.core.has_met_the_ring())
    }

    /// For each address of the ticket that leads to a node, that node. And how many addresses it has.
    pub fn nodes_at_the_ticket(&self) -> (Vec<Member>, usize) {
        let found: Vec<_> = self.read(|state| state.bootstrap.nodes_found(state.me.peer).collect());
        (self.members(found), self.ticket.addresses().len())
    }

    /// Whether each address of the ticket has given a link or failed.
    pub fn has_tried_the_ticket(&self) -> bool {
        self.read(|state| state.bootstrap.has_tried_all())
    }
}
