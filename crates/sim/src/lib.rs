//! Runs many Chordial cores in virtual time. Everything follows from a seed.
//!
//! A [`World`] holds the hosts, their disks and the network between them. [`chaos`] throws faults
//! at one and checks the promises; [`routing`] and [`balance`] measure. The simulator's view of
//! the whole ring only ever judges: no core learns anything from it.

pub mod apps;
pub mod balance;
pub mod chaos;
mod disk;
pub mod history;
mod host;
mod network;
mod queue;
mod release;
pub mod routing;
mod world;

pub use crate::{
    disk::Folder,
    host::{Crash, Handicap, Host, HostSpec},
    network::{Latency, Network},
    release::Release,
    world::{Flight, World},
};

/// The simulator's random source: small, fast, and the same on every platform.
pub type Rng = rand::rngs::Xoshiro256PlusPlus;
