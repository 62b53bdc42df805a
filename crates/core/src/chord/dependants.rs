//! The paper's `update_others`: telling those whose fingers a join or a leave has made wrong.
//!
//! The first Chord paper has a joiner search for them, and the second leaves them to `fix_fingers`.
//! Here a peer remembers who has looked up a finger at it, and says when that target is no longer
//! its own. Only a textbook ring does this. Tuned lookups depend too little on any one finger.

use std::collections::BTreeMap;

use super::{message::Message, ring::Ring};
use crate::{Id, Peer, Time, io::Io};

const MAX_DEPENDANTS: usize = 4096;

/// When each peer last looked up each target.
#[derive(Default)]
pub(super) struct Dependants(BTreeMap<(Id, Peer), Time>);

impl Dependants {
    pub fn add(&mut self, io: &Io, target: Id, peer: Peer) {
        // A finger that is still in use has been looked up again since.
        self.0.retain(|_, asked| io.now - *asked < 2 * io.timings.fix_textbook_fingers);
        if self.0.len() < MAX_DEPENDANTS {
            self.0.insert((target, peer), io.now);
        }
    }

    pub fn update_others(&mut self, io: &mut Io, ring: &Ring) {
        let me = io.me;
        let has_moved = |&(target, _): &(Id, Peer), _: &mut Time| {
            ring.clockwise(target).next().is_none_or(|successor| successor.peer != me)
        };
        for ((target, peer), _) in self.0.extract_if(.., has_moved) {
            io.send(peer, Message::FixFinger(target));
        }
    }
}
