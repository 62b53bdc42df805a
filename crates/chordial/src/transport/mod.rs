//! Carries the core's messages over libp2p.
//!
//! Two peers share one *link*: a long-lived stream each way for small messages, and another for
//! large ones so that they never hold up a ping. Whatever is queued when a stream can be written
//! goes out in one write. A connection's own task feeds the core and sends its answers, so a
//! request never waits for the swarm's task.

pub(crate) mod dial;
pub(crate) mod directory;
pub(crate) mod frame;
pub(crate) mod links;
mod names;
mod outbox;
pub(crate) mod ports;
pub(crate) mod shaping;
pub(crate) mod stack;
pub(crate) mod strangers;
