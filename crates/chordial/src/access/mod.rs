//! Who a node is, and who may link to it.

pub(crate) mod admission;
pub(crate) mod identity;
pub(crate) mod ticket;
