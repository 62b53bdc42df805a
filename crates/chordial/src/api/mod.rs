//! The parts behind a [`Node`](crate::Node)'s calls, one file for each kind of call.

pub(crate) mod batch;
pub(crate) mod caller;
pub(crate) mod entry;
pub(crate) mod limits;
pub(crate) mod listing;
pub(crate) mod routed;
pub(crate) mod scope;
mod session;
pub(crate) mod tokens;
pub(crate) mod trace;
pub(crate) mod watch;
mod window;
pub(crate) mod write;
