//! What is said while a peer chooses its positions.

use crate::Peer;

#[derive(Clone, Debug)]
pub(crate) enum Message {
    /// To the keeper of the queue: "Let me choose."
    Enqueue,
    /// "This peer keeps the queue now."
    QueueAt(Peer),
    GoAhead,
    /// "My neighbours know my positions, so the next can choose."
    Finished,
    /// "How much do you store?"
    Weigh,
    Load(Load),
}

/// How much one peer stores.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Load {
    /// The share of the ring of which it is a replica.
    pub share: f64,
    pub weight: f64,
}
