//! Who can decide a view's successor, as far as the failure detector can tell.

use super::view::Members;
use crate::{Peer, liveness::Liveness};

/// So many `votes` `of` these voters decide.
pub(super) struct Quorum {
    pub votes: usize,
    pub of: Vec<Peer>,
}

impl Quorum {
    /// Half of the voters meet every majority. So they may decide alone if the other half can
    /// never vote again, which rules out the only quorum that they do not meet.
    pub fn new(members: &Members, liveness: &Liveness) -> Quorum {
        let mut survivors = members.voters.clone();
        survivors.retain(|&voter| !liveness.has_ended(voter));
        if 2 * survivors.len() == members.voters.len() {
            Quorum { votes: survivors.len(), of: survivors }
        } else {
            Quorum { votes: members.majority(), of: members.voters.clone() }
        }
    }
}

/// Whether the peers that are down keep a view of `members` from changing.
pub(super) fn is_blocked(members: &Members, liveness: &Liveness) -> bool {
    let is_down = |peer| liveness.is_down(peer);
    members.is_blocked(is_down) && members.lacks(Quorum::new(members, liveness).votes, is_down)
}
