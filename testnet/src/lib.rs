//! Starts, stops and disturbs real Chordial peers on one machine.
//!
//! Each peer is a `chordial node` process on loopback, and all that a testnet knows is in its
//! folder, so separate commands can share one.
//!
//! ```no_run
//! # use chordial_testnet::{Options, Testnet};
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> chordial_testnet::Result<()> {
//! let testnet = Testnet::temporary("chordial", &Options::default()).await?;
//! testnet.client().await?.put("key", "value").await?;
//! testnet.kill(&["p0", "p1"]).await?;
//! # Ok(()) }
//! ```

mod error;
mod peer;
mod plan;
mod secret;
mod testnet;

pub use crate::{
    error::{Error, Result},
    plan::{Options, PeerSpec},
    secret::write_private,
    testnet::{PeerStatus, Status, Testnet},
};
