#![doc = include_str!("../README.md")]

mod access;
mod api;
mod builder;
mod clock;
mod driver;
mod error;
pub mod failures;
mod group;
pub mod json;
mod member;
mod nat;
mod node;
mod platform;
pub mod ring;
mod serialize;
#[doc(hidden)]
#[allow(missing_docs)]
pub mod simulated;
pub mod spans;
#[cfg(feature = "disk")]
mod storage;
pub mod testing;
mod text;
mod timings;
mod transport;
mod wire;

pub use bytes::Bytes;
pub use chordial_core::{
    BadId, BadSetting, BadVersion, Condition, DEFAULT_TRANSFER_RATE, Denial, DiskTrouble, Epoch,
    Fence, Grant, Id, MAX_GROUP_BYTES, MAX_GROUP_KEYS, MAX_GROUP_NAME, MAX_KEY,
    MAX_TRANSACTION_BYTES, MAX_TRANSACTION_STEPS, MAX_VALUE, Notation, Range, Rights, Routing,
    Setting, Settings, Version,
};
pub use libp2p;

pub use crate::{
    access::ticket::Ticket,
    api::{
        entry::Entry,
        listing::KeyPage,
        routed::{Call, Calls, Ownership, OwnershipEvents},
        trace::{By, Hop, Location, Trace},
        watch::{Change, Watch},
        write::{Write, Written},
    },
    builder::Builder,
    driver::Behaviour,
    error::{BadTicket, Error, ErrorKind, Refusal, Result},
    group::{
        Announce, Announcement, BadCursor, Campaign, Cursor, Election, Group, GroupChange,
        GroupWatch, Leader, Lock, Page, PageRequest,
    },
    member::{Contact, Member},
    node::Node,
    text::Text,
};
