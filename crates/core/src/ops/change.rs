//! What a watcher is told.

use std::sync::Arc;

use super::group::Delta;
use crate::{Record, Version};

/// Numbers the changes that one watcher is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Cursor {
    /// New whenever an owner did not know the watcher.
    pub stream: u64,
    pub count: u64,
}

impl Cursor {
    pub fn start(stream: u64) -> Cursor {
        Cursor { stream, count: 0 }
    }

    pub fn next(self) -> Cursor {
        Cursor { count: self.count.wrapping_add(1), ..self }
    }
}

/// A committed state of a watched key, as its owner reports it.
#[derive(Clone, Debug)]
pub struct Change {
    pub(crate) cursor: Cursor,
    /// The owner's last write to the range at the time.
    pub(crate) at: Version,
    pub(crate) record: Option<Record>,
    pub(crate) delta: Option<Arc<Delta>>,
}

impl Change {
    pub(crate) fn size(&self) -> usize {
        self.record.as_ref().map_or(0, Record::size) + self.delta.as_deref().map_or(0, Delta::size)
    }
}

/// A state of a watched key.
#[derive(Clone, Debug)]
pub struct Update {
    /// The record, unless the key has none.
    pub record: Option<Record>,
    /// For the head of a group, the change that gave it this state, if that is small.
    pub delta: Option<Arc<Delta>>,
    /// Whether there may have been other states since the last update.
    pub missed: bool,
}
