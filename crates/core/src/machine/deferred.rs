//! Holds messages back while this peer may not vote or serve yet, or may not speak of its views.

use crate::{Message, Peer};

/// At most this many messages wait. Others are lost.
const MAX_DEFERRED: usize = 4096;
const MAX_DEFERRED_BYTES: usize = 16 << 20;

/// Each with its sender or its receiver.
#[derive(Default)]
pub(super) struct Deferred {
    messages: Vec<(Peer, Message)>,
    bytes: usize,
}

impl Deferred {
    pub fn push(&mut self, from: Peer, message: Message) {
        if self.messages.len() < MAX_DEFERRED && self.bytes < MAX_DEFERRED_BYTES {
            self.bytes += message.size();
            self.messages.push((from, message));
        }
    }

    pub fn take(&mut self) -> Vec<(Peer, Message)> {
        std::mem::take(self).messages
    }
}
