//! Holds messages back while this peer may not vote or serve yet.

use crate::{Message, Peer};

/// While we may not vote or serve yet, at most this many messages wait. Others are lost.
const MAX_DEFERRED: usize = 4096;
const MAX_DEFERRED_BYTES: usize = 16 << 20;

/// The messages that wait for our life to begin.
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
