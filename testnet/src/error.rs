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
    #[error("there is an N{0} already; no two peers can have one id")]
    Taken(u32),
    #[error("{number} is not an id of {bits} bits, which go from 0 to {}", (1u64 << bits) - 1)]
    PastTheEnd { number: u32, bits: u32 },
    #[error("ids of {0} bits have room for {room} peers; give more `--bits`", room = 1u64 << .0)]
    NoRoom(u32),
    #[error("the ring's ids are not numbered; start one with `up --bits M`")]
    NotNumbered,
    #[error("the ring is all in memory, so some peer must keep running; or start a new testnet")]
    NoneStaying,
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
