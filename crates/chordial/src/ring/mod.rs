//! Looking at a whole ring, and looking after it.
//!
//! No peer knows all the others. [`Node::ring`](crate::Node::ring) finds them by asking each for its
//! neighbours, so it costs a message to every peer, and is for operators' tools rather than
//! for each request.

mod forget;
mod founding;
mod inspect;
mod metrics;
mod moves;
mod operator;
mod registrar;
mod relays;
mod snapshot;
mod status;

pub use self::{
    forget::ForgetPlan,
    inspect::{Entry, FingerEntry, HotKey, Inspection, PositionTables, RangeRole},
    metrics::{Counters, Metrics},
    moves::Move,
    registrar::{Eviction, Issued, describe_setting},
    relays::Relayed,
    snapshot::Ring,
    status::{Arc, PeerStatus, State, Transfer},
};
pub(crate) use self::{
    founding::{found, found_if_new, found_together},
    metrics::is_short,
    operator::Operator,
    registrar::Registrar,
};
