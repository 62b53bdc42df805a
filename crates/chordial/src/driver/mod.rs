//! Runs the core: the lock around it, and the tasks that feed it links, time and a disk.
//!
//! Handles, connections and the disk thread each take the lock and drive the core themselves, so a
//! message crosses no channel on its way. Nothing outside this module sees what is under the lock.

mod access;
mod behaviour;
mod bootstrap;
mod calls;
mod circuit;
mod connection;
#[cfg(feature = "disk")]
mod disk;
mod health;
mod life;
mod linked;
mod lock;
mod logbook;
#[cfg(feature = "disk")]
mod readers;
mod relaying;
mod state;
mod swarm;
#[cfg(test)]
mod tests;
mod traversal;
mod updates;
mod waiters;

pub use self::behaviour::Behaviour;
pub(crate) use self::{
    bootstrap::{Role, Status},
    calls::Submission,
    lock::{Driver, Start},
    swarm::OwnSwarm,
    updates::{Next, UpdateReader},
    waiters::{Ended, Owned},
};
