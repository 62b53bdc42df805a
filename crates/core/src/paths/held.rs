//! The messages that wait for a way to one peer.

use crate::Message;

/// What a message counts for, beside its user data.
const OVERHEAD: usize = 1 << 10;

/// Boxed, since most paths hold nothing.
#[derive(Default)]
pub(super) struct Held(Option<Box<Queue>>);

#[derive(Default)]
struct Queue {
    messages: Vec<Message>,
    bytes: usize,
}

impl Held {
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Gives `message` back if too much waits already.
    pub fn push(&mut self, message: Message) -> Option<Message> {
        if !message.fits_behind(self.0.as_ref().map_or(0, |queue| queue.bytes)) {
            return Some(message);
        }
        let queue = self.0.get_or_insert_default();
        queue.bytes += OVERHEAD + message.size();
        queue.messages.push(message);
        None
    }

    pub fn take(&mut self) -> Vec<Message> {
        self.0.take().map(|queue| queue.messages).unwrap_or_default()
    }
}
