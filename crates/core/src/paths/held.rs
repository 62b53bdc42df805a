//! The messages that wait for a way to one peer.

use crate::Message;

/// What a message counts for, beside its user data.
const OVERHEAD: usize = 1 << 10;

#[derive(Default)]
pub(super) struct Held {
    messages: Vec<Message>,
    bytes: usize,
}

impl Held {
    pub fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    /// Gives `message` back if too much waits already.
    pub fn push(&mut self, message: Message) -> Option<Message> {
        if !message.fits_behind(self.bytes) {
            return Some(message);
        }
        self.bytes += OVERHEAD + message.size();
        self.messages.push(message);
        None
    }

    pub fn take(&mut self) -> Vec<Message> {
        std::mem::take(self).messages
    }
}
