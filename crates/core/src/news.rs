//! What the core has to say to an operator. Nothing depends on anyone listening.

use std::{sync::Arc, time::Duration};

use crate::{Denial, Failure, Peer, Presence, RequestId, charter::Charter};

/// Something that may be worth a line in a log.
#[derive(Debug)]
pub enum News {
    /// The failure detector has changed its mind about this peer. `None` means that it is silent.
    Standing(Peer, Option<Presence>),
    /// An operator's tool has told this peer to do something.
    Ordered {
        /// The tool.
        by: Peer,
        /// As in "told to leave".
        what: &'static str,
    },
    /// The charter has changed.
    Amended {
        /// Who has brought the change.
        by: Peer,
        /// Whether that peer only passes it on.
        is_hearsay: bool,
        /// What it was.
        before: Arc<Charter>,
    },
    /// A guest has asked for more than its ticket allows.
    Denied {
        /// The guest.
        asker: Peer,
        /// `None` for a message that no client sends.
        request: Option<RequestId>,
        /// Why not.
        denial: Denial,
    },
    /// One of our own requests was slow, or has failed.
    Delayed(Box<Delay>),
}

/// Where a request's time has gone, to within a tenth of a second.
#[derive(Debug)]
pub struct Delay {
    /// The request.
    pub request: RequestId,
    /// What it was, such as "put".
    pub op: &'static str,
    /// All of the time. What is not in the next two went on being sent back.
    pub time: Duration,
    /// Finding the key's owner.
    pub looking_up: Duration,
    /// Waiting for an answer.
    pub waiting: Duration,
    /// The last peer that it has waited for.
    pub waited_for: Option<Peer>,
    /// Unless it has succeeded.
    pub failure: Option<Failure>,
}
