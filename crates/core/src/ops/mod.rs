//! What can be asked of a key's owner and what it answers, shared by both sides.

mod change;
mod message;
mod op;

pub(crate) use self::{
    change::Cursor,
    message::{Reply, Request, Response},
};
pub use self::{
    change::{Change, Update},
    op::{Condition, Failure, Leg, List, Op, Outcome, SentBy, Timeout, Write},
};
