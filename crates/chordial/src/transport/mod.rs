//! Carries the core's messages over libp2p.
//!
//! Two peers share one *link*: a long-lived stream each way for small messages, and another for
//! large ones so that they never hold up a ping. Whatever is queued when a stream can be written
//! goes out in one write. A connection's own task feeds the core and sends its answers, so a
//! request never waits for the swarm's task.

mod admission;
mod behaviour;
mod directory;
mod frame;
mod handler;
mod links;
mod names;
mod ports;
mod strangers;
mod swarm;

use libp2p::StreamProtocol;

pub use self::{behaviour::Behaviour, frame::reframe};
pub(crate) use self::{
    directory::{Directory, INTRODUCTIONS_LAST},
    frame::Frame,
    links::{Dial, Link, Links},
    ports::default_addresses,
    swarm::OwnSwarm,
};

pub(crate) const PROTOCOL: StreamProtocol = StreamProtocol::new("/chordial/2");
