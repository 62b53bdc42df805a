//! What it takes to reach a peer through others.

use crate::{Lane, Lives, Peer, Stamp};

/// These always travel with a [`Relay`].
#[derive(Clone, Debug)]
pub(crate) enum Message {
    /// "Can you hear me this way?"
    Seek,
    /// "Yes."
    Found,
    /// "I have seen your data folder at this stamp, which it lacks."
    Refused(Stamp),
    /// "What you have sent to this peer through me queues in this lane, and is getting across."
    Progress(Peer, Lane),
}

/// The envelope of a message that other peers pass on.
#[derive(Clone, Debug)]
pub(crate) struct Relay {
    /// From its sender to its receiver. Each has a link to the next.
    pub route: Vec<Peer>,
    /// Those of the sender's data folder, which a link would have shown at admission. A message
    /// that is returned keeps those that it set out with.
    pub lives: Option<Lives>,
    pub cause: Cause,
}

/// Why a message does not go straight to its receiver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    /// That spares a link, or the wait for one.
    Shortcut,
    /// Its sender has no room for another link.
    NoRoom,
    /// The link between the two does not work.
    LinkFailed,
    /// It goes back to its sender, since a peer on its way had no link onward to this receiver.
    Returned(Peer),
}
