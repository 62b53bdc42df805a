//! The Chordial protocol as state machines, with no I/O, clock or runtime.
//!
//! [`Core`] is one peer. Time and a random seed come in as arguments; messages, disk writes and
//! answers come out. The real node and the simulator both drive it. Applications want the
//! `chordial` crate instead.
//!
//! There are two layers. The *overlay* is Chord: positions, lists, fingers and lookups. The
//! *ranges* layer holds the data, and takes the overlay's word only as a hint.

pub mod codec;
mod control;
mod id;
mod io;
mod liveness;
mod lives;
mod machine;
mod marks;
mod membership;
mod message;
mod overlay;
mod peer;
pub mod placement;
mod ranges;
pub mod report;
mod requests;
mod settings;
mod store;
pub mod survey;
mod time;
mod timings;
mod version;

pub use crate::{
    control::{Answer, Query},
    id::{Id, Range, Sector, turns},
    io::{Call, Output},
    lives::{Ending, Lives, Stamp},
    machine::{Config, Core, StartError},
    marks::{Mark, Marks},
    message::Message,
    overlay::{By, Finger, Found, Hop, Neighbourhood, Position, Positions, Profile, RoutingState},
    peer::{Peer, Presence, Zone},
    placement::Placement,
    ranges::{Crew, DEFAULT_TRANSFER_RATE, Roster, View},
    requests::{Change, Condition, Failure, Leg, List, Op, Outcome, RequestId, Update, Write},
    settings::{BadSetting, MAX_KEY, MAX_POSITIONS, MAX_VALUE, Routing, Settings},
    store::{Batch, Disk, DiskError, Record, Rows, Scan, Slot, Stored, Summary},
    time::Time,
    timings::{TimingKind, Timings},
    version::{BadVersion, Epoch, Version},
};

/// The same few cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases: 128,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
