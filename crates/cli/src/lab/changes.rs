//! What a message has changed in the peer that got it, in words.

use chordial::Notation;
use chordial_core::{
    Neighbourhood, Peer, Position,
    report::{RangeReport, Report},
};
use itertools::Itertools;

use crate::output::count;

/// A peer with many positions can change in many places at once.
const MOST: usize = 6;

/// Compares what one peer has reported `before` a message and `after` it.
pub struct Changes<'a> {
    pub before: &'a Report,
    pub after: &'a Report,
    pub name: &'a dyn Fn(Peer) -> String,
    pub notation: Notation,
}

impl Changes<'_> {
    pub fn sentences(&self) -> Vec<String> {
        let mut all = self.lists().chain(self.fingers()).chain(self.ranges()).chain(self.keys());
        let mut sentences = all.by_ref().take(MOST).collect_vec();
        sentences.extend(
            Some(all.count()).filter(|&more| more > 0).map(|more| format!("And {more} more.")),
        );
        sentences
    }

    fn me(&self) -> String {
        (self.name)(self.after.peer)
    }

    fn names(&self, peers: impl IntoIterator<Item = Peer>) -> String {
        peers.into_iter().map(self.name).join(", ")
    }

    fn lists(&self) -> impl Iterator<Item = String> {
        let all = &self.after.routing.neighbourhoods;
        all.iter().flat_map(move |new| {
            let (me, id) = (self.me(), self.notation.id(new.id));
            let Some(old) = self.before.routing.neighbourhoods.iter().find(|old| old.id == new.id)
            else {
                return vec![format!("{me} now has its place at {id}.")];
            };
            let place = if all.len() > 1 { format!(" at {id}") } else { String::new() };
            let compare = |side: &str, pick: fn(&Neighbourhood) -> &[Position]| {
                let peers = |lists| self.names(pick(lists).iter().map(|position| position.peer));
                match pick(new) {
                    list if list == pick(old) => None,
                    [] => Some(format!("{me} knows no {side}{place} any more.")),
                    [_] => Some(format!("The {side} of {me}{place} is now {}.", peers(new))),
                    _ => Some(format!("The {side}s of {me}{place} are now {}.", peers(new))),
                }
            };
            let successors = compare("successor", |lists| &lists.successors);
            successors
                .into_iter()
                .chain(compare("predecessor", |lists| &lists.predecessors))
                .collect()
        })
    }

    fn fingers(&self) -> impl Iterator<Item = String> {
        self.after.routing.fingers.iter().filter_map(|new| {
            let mut old = self.before.routing.fingers.iter();
            let old = old.find(|old| (old.from, old.target) == (new.from, new.target));
            let now = new.position.filter(|&now| Some(now) != old.and_then(|old| old.position))?;
            let (me, offset) = (self.me(), self.notation.offset(new.turns));
            Some(format!("The finger {me}{offset} now reaches {}.", (self.name)(now.peer)))
        })
    }

    fn ranges(&self) -> impl Iterator<Item = String> {
        self.after.data.ranges.iter().filter_map(|new| {
            let is_the_same = |old: &RangeReport| {
                old.view.range.covers(new.view.range) && old.view.replicas == new.view.replicas
            };
            let (me, range) = (self.me(), self.notation.range(new.view.range));
            let holders = self.names(new.view.replicas.iter().copied());
            let is_known = self.before.data.ranges.iter().any(is_the_same);
            (!is_known).then(|| format!("{me} now knows that {range} is held by {holders}."))
        })
    }

    fn keys(&self) -> Option<String> {
        let (old, new) = (self.before.stored, self.after.stored);
        match new.keys {
            _ if old == new => None,
            keys if keys == old.keys => Some(format!("{} has a new value for a key.", self.me())),
            keys => Some(format!("{} now stores {}.", self.me(), count(keys, "key"))),
        }
    }
}
