//! The Chordial protocol as state machines, with no I/O, clock or runtime.
//!
//! [`Core`] is one peer. Time and a random seed come in as arguments; messages, disk requests and
//! answers come out. The real node and the simulator both drive it. Applications want the
//! `chordial` crate instead.
//!
//! There are two layers. *Chord* keeps the ring and finds the successor of an id. *Replication*
//! holds the data, and takes Chord's word only as a hint. `docs/tour.md` has a reading order.

pub mod charter;
mod chord;
mod client;
mod control;
mod disk_health;
mod group;
mod id;
mod io;
mod liveness;
mod lives;
mod machine;
mod marks;
mod membership;
mod message;
mod news;
mod notation;
mod ops;
mod paths;
mod peer;
pub mod placement;
pub mod recipes;
mod replication;
pub mod report;
mod request_id;
mod round_trips;
mod settings;
mod spans;
mod store;
pub mod survey;
mod time;
mod timings;
mod version;
mod window;
pub mod wire;

pub use crate::{
    charter::{Denial, Grant, Name, Rights, Setting, Target},
    chord::{
        message::{Hop, LookupResult, TableEntry},
        position::{Finger, Lost, Neighbourhood, Position, Profile},
    },
    control::message::{Answer, Query, Slowness},
    disk_health::DiskTrouble,
    group::{
        Group, MAX_GROUP_BYTES, MAX_GROUP_KEYS, MAX_GROUP_NAME, MAX_TRANSACTION_BYTES,
        MAX_TRANSACTION_STEPS,
    },
    id::{Id, Range, Sector, turns},
    io::{Call, Output},
    lives::{Ending, Lives, Stamp},
    machine::{Config, Core, Disk, Handshake, LocalPage, StartError},
    marks::{Mark, Marks},
    message::{
        Lane, Message,
        explain::{Cast, Topic},
    },
    news::{Delay, News},
    notation::{BadId, MAX_BITS, Notation},
    ops::{
        Change, Condition, Declined, Delta, Deltas, Failure, GroupOp, GroupPage, Leg, List, Listed,
        Listing, Op, Outcome, SentBy, Timeout, Transaction, Update, Write,
    },
    paths::DEFAULT_MAX_LINKS,
    peer::{Peer, Presence, Zone},
    placement::{Founders, Placement, Positions},
    replication::{
        DEFAULT_TRANSFER_RATE,
        view::{Members, Roster, View},
    },
    request_id::RequestId,
    settings::{BadSetting, MAX_KEY, MAX_POSITIONS, MAX_VALUE, Routing, Settings},
    spans::{Span, SpanContext, Step},
    store::{Batch, DiskError, Read, Record, Rows, Slot, Stored, Summary},
    time::Time,
    timings::{TimingKind, Timings},
    version::{BadVersion, Epoch, Fence, Version},
    window::Window,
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
