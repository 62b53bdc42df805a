//! What can be asked of a key's owner and what it answers, shared by both sides.

mod change;
mod group;
mod message;
mod op;

pub(crate) use self::{
    change::Cursor,
    message::{Reply, Request, Response},
};
pub use self::{
    change::{Change, Update},
    group::{Declined, Delta, Deltas, GroupOp, GroupPage, Listing, Transaction},
    op::{Condition, Failure, Leg, List, Listed, Op, Outcome, SentBy, Timeout, Write},
};
