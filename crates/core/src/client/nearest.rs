//! Picks the replica to read from, where the owner is far away.

use crate::{Peer, View, io::Io, liveness::Liveness, round_trips::FAR};

/// A replica that is clearly nearer than the owner. It has those measured that are not yet.
pub(super) fn nearer_replica(io: &mut Io, liveness: &Liveness, view: &View) -> Option<Peer> {
    if io.round_trips.farthest() < FAR || view.owner() == io.me {
        return None;
    }
    let to_owner = io.round_trips.distance(view.owner()).filter(|&distance| distance >= FAR)?;
    let mut nearest = (to_owner * 2 / 3, None);
    for &replica in view.replicas[1..].iter().filter(|&&peer| liveness.is_staying(peer)) {
        match io.round_trips.distance(replica) {
            _ if replica == io.me => return Some(replica),
            Some(distance) if distance < nearest.0 => nearest = (distance, Some(replica)),
            Some(_) => {}
            None => io.probe(replica),
        }
    }
    nearest.1
}
