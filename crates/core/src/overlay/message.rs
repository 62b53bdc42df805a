//! What overlays say to each other.

use std::{fmt, sync::Arc};

use itertools::Itertools;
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

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sits = |profile: &Option<Arc<Profile>>| match profile {
            Some(profile) => format!("at {:?}", profile.positions),
            None => "with no place yet".into(),
        };
        match self {
            Message::Hello { profile, .. } => write!(f, "Hello {}", sits(profile)),
            Message::Welcome { profile, .. } => write!(f, "Welcome {}", sits(profile)),
            Message::Stabilize { at } => write!(f, "Stabilize {at:?}"),
            Message::Neighbours { at, positions } => {
                write!(f, "Neighbours of {at:?}: {}", positions.iter().join(" "))
            }
            Message::Doubt(peer) => write!(f, "Doubt {peer:?}"),
            Message::Lookup(_, lookup) => write!(f, "Lookup {:?}", lookup.target),
            Message::Taken(_) => f.write_str("Taken"),
            Message::Declined(_) => f.write_str("Declined"),
            Message::Found(_, found) => write!(f, "Found {}", found.owner),
            Message::AskTurn => f.write_str("AskTurn"),
            Message::QueueAt(gate) => write!(f, "QueueAt {gate:?}"),
            Message::Turn => f.write_str("Turn"),
            Message::TurnDone => f.write_str("TurnDone"),
            Message::Weigh => f.write_str("Weigh"),
            Message::Load(load) => write!(f, "Load {:.3} for weight {}", load.share, load.weight),
        }
    }
}
