//! What overlays say to each other.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Found, Position, Profile, balance::Load, lookup::Lookup};
use crate::{Id, Peer, Time};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Message {
    /// "Here is where I sit, if I am a member. Where do you?" The paper's `notify`.
    Hello {
        profile: Option<Arc<Profile>>,
        sent: Time,
    },
    Welcome {
        profile: Option<Arc<Profile>>,
        echo: Time,
    },
    /// "Whom do you know around my position?"
    Stabilize {
        at: Id,
    },
    Neighbours {
        at: Id,
        positions: Vec<Position>,
    },
    /// "You list this peer, but it does not answer me."
    Doubt(Peer),
    /// One hop of a lookup. The sender's nonce comes back in `Taken` or `Declined`.
    Lookup(u64, Lookup),
    Taken(u64),
    Declined(u64),
    Found(u64, Box<Found>),
    AskTurn,
    QueueAt(Peer),
    Turn,
    TurnDone,
    Weigh,
    Load(Load),
}

impl Message {
    pub fn mentions(&self, visit: &mut impl FnMut(Peer)) {
        match self {
            Message::Neighbours { positions, .. } => {
                for position in positions {
                    visit(position.peer);
                }
            }
            Message::Lookup(_, lookup) => visit(lookup.reply_to),
            Message::QueueAt(gate) => visit(*gate),
            Message::Found(_, found) => found.mentions(visit),
            _ => {}
        }
    }
}
