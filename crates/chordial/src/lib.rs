#![doc = include_str!("../README.md")]

mod api;
mod builder;
mod clock;
mod engine;
mod error;
#[cfg(feature = "disk")]
mod folder;
mod identity;
pub mod json;
mod member;
mod net;
mod node;
pub mod ring;
pub mod testing;
mod text;
mod ticket;

pub use bytes::Bytes;
pub use chordial_core::{
    BadSetting, BadVersion, By, Condition, DEFAULT_TRANSFER_RATE, Epoch, Id, MAX_KEY, MAX_VALUE,
    Range, Routing, Settings, Version,
};
pub use libp2p;

pub use crate::{
    api::{
        Call, Calls, Change, Entry, Hop, Location, Ownership, OwnershipEvents, Trace, Watch, Write,
        Written,
    },
    builder::Builder,
    error::{Error, Refusal, Result},
    member::{Contact, Member},
    net::Behaviour,
    node::Node,
    text::Text,
    ticket::{BadTicket, Ticket},
};
