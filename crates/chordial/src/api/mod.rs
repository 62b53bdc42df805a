//! What applications do with a [`Node`](crate::Node), one file for each kind of thing.

mod batch;
mod listing;
mod read;
mod request;
mod routed;
mod trace;
mod watch;
mod window;
mod write;

use chordial_core::{Id, MAX_KEY, MAX_VALUE, Outcome};

pub use self::{
    read::Entry,
    routed::{Call, Calls, Ownership, OwnershipEvents},
    trace::{Hop, Location, Trace},
    watch::{Change, Watch},
    write::{Write, Written},
};
pub(crate) use self::{watch::WatchQueue, window::Window};
use crate::{Error, Result};

fn id_of(key: &[u8]) -> Result<Id> {
    if key.len() > MAX_KEY {
        return Err(Error::KeyTooLarge { size: key.len(), limit: MAX_KEY });
    }
    Ok(Id::of(key))
}

fn check_value(value: &[u8]) -> Result<()> {
    if value.len() > MAX_VALUE {
        return Err(Error::ValueTooLarge { size: value.len(), limit: MAX_VALUE });
    }
    Ok(())
}

/// An owner answered one kind of request with the outcome of another, so we know nothing.
fn mismatched(outcome: &Outcome) -> Error {
    tracing::warn!(kind = ?std::mem::discriminant(outcome), "an answer of the wrong kind");
    Error::OutcomeUnknown
}
