//! What can go wrong with a testnet.

use std::{io, path::PathBuf};

/// The result of this crate's calls.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message says it all")]
pub enum Error {
    #[error("there is no testnet in {}; start one with `chordial testnet up`", .0.display())]
    NoTestnet(PathBuf),
    #[error("there is a testnet in {} already; remove it with `chordial testnet down`, or choose another folder with `--testnet`", .0.display())]
    Exists(PathBuf),
    #[error("{} holds other files; choose an empty or a new folder for the testnet", .0.display())]
    NotEmpty(PathBuf),
    #[error("the testnet has no peer {0:?}; `chordial testnet status` lists them")]
    NoSuchPeer(String),
    #[error("{name} is {state}")]
    WrongState { name: String, state: &'static str },
    #[error(
        "no peer of the testnet is running; use `chordial testnet restart` if they have data folders, or `chordial testnet down`"
    )]
    NoneRunning,
    #[error("{name} did not start: {log}")]
    Start { name: String, code: Option<i32>, log: String },
    #[error("{0} does not exit")]
    Lingers(String),
    #[error(transparent)]
    Ring(#[from] chordial::Error),
    #[error("cannot use the testnet's folder or processes: {0}")]
    Io(#[from] io::Error),
}
