//! Checks that the operations on one key are linearizable.
//!
//! The checker knows nothing of the protocol and ignores versions. It walks the history in time
//! order, keeping every state that some ordering of the operations so far could have left (Lowe's
//! just-in-time linearization). If none is left, no ordering explains what the clients saw.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

/// What a key holds: nothing, or a value that only one put ever writes.
pub type State = Option<u64>;

/// What an operation did, as far as its client could tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// It saw this.
    Read(State),
    /// It set the key to `to`, which held `from` if that is given.
    Write {
        /// The write's condition.
        from: Option<State>,
        /// The new state.
        to: State,
    },
}

/// One operation. Those that were refused are left out of a history.
#[derive(Clone, Copy, Debug)]
pub struct Operation {
    /// When it was made.
    pub start: Duration,
    /// When it was answered. Nothing if its outcome is unknown: it happens at any later time, or
    /// never.
    pub end: Option<Duration>,
    /// What it did.
    pub effect: Effect,
}

/// An operation whose answer no ordering explains.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("no ordering explains {0:?}")]
pub struct NotLinearizable(pub Operation);

/// One way that things may stand.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Possibility {
    state: State,
    /// The open operations that have taken effect, by slot.
    applied: u128,
    /// How many of the deletes with an unknown outcome have.
    deletes_used: usize,
}

#[derive(Default)]
struct Checker {
    open: BTreeMap<u32, Effect>,
    /// Deletes of unknown outcome are all alike, so they are only counted.
    spare_deletes: usize,
    /// Values that an unknown conditional delete, or expiry, may take away.
    may_vanish: BTreeSet<State>,
}

/// Checks the `history` of a key that starts with no value.
pub fn check(history: &[Operation]) -> Result<(), NotLinearizable> {
    let history = bound_unknown_puts(history);
    // At equal times starts come first, so that such operations count as overlapping.
    let starts =
        history.iter().enumerate().map(|(index, operation)| (operation.start, false, index));
    let ends = history
        .iter()
        .enumerate()
        .filter_map(|(index, operation)| Some((operation.end?, true, index)));
    let mut moments: Vec<_> = starts.chain(ends).collect();
    moments.sort_unstable();

    let mut checker = Checker::default();
    let mut slots = BTreeMap::new();
    let mut possible = BTreeSet::from([Possibility { state: None, applied: 0, deletes_used: 0 }]);
    for (_, is_end, index) in moments {
        match history[index] {
            operation if is_end => {
                possible = checker.close(slots.remove(&index).expect("it started"), possible);
                if possible.is_empty() {
                    return Err(NotLinearizable(operation));
                }
            }
            Operation { end: Some(_), effect, .. } => {
                let slot = (0..u128::BITS).find(|slot| !checker.open.contains_key(slot));
                let slot = slot.expect("at most 128 operations on one key overlap");
                checker.open.insert(slot, effect);
                slots.insert(index, slot);
            }
            Operation { effect: Effect::Write { from: None, to: None }, .. } => {
                checker.spare_deletes += 1;
            }
            Operation { effect: Effect::Write { from: Some(from), to: None }, .. } => {
                checker.may_vanish.insert(from);
            }
            // A put that nobody saw may as well never have happened.
            Operation { .. } => {}
        }
    }
    Ok(())
}

/// A put of unknown outcome whose value was seen did happen, and before it was first seen.
fn bound_unknown_puts(history: &[Operation]) -> Vec<Operation> {
    let mut first_seen: BTreeMap<u64, Duration> = BTreeMap::new();
    for operation in history {
        if let (
            Effect::Read(Some(value)) | Effect::Write { from: Some(Some(value)), .. },
            Some(end),
        ) = (operation.effect, operation.end)
        {
            first_seen.entry(value).and_modify(|first| *first = end.min(*first)).or_insert(end);
        }
    }
    let vanishing = history.iter().filter_map(|operation| match operation.effect {
        Effect::Write { from: Some(value), to: None } => value,
        _ => None,
    });
    let vanishing: BTreeSet<u64> = vanishing.collect();
    let bound = |&operation: &Operation| match operation {
        Operation { end: None, effect: Effect::Write { from, to: Some(value) }, start } => {
            match first_seen.get(&value) {
                Some(&seen) => Operation { end: Some(seen.max(start)), ..operation },
                // It may have come and gone unseen, and taken the earlier value with it.
                None if vanishing.contains(&value) => {
                    Operation { effect: Effect::Write { from, to: None }, ..operation }
                }
                None => operation,
            }
        }
        _ => operation,
    };
    history.iter().map(bound).collect()
}

impl Checker {
    /// All that is possible once the operation in `slot` has taken effect.
    fn close(&mut self, slot: u32, possible: BTreeSet<Possibility>) -> BTreeSet<Possibility> {
        let mut todo: Vec<Possibility> = possible.iter().copied().collect();
        let mut visited = possible;
        let mut closed = BTreeSet::new();
        while let Some(mut now) = todo.pop() {
            // Reading changes nothing, so a read that can happen now may as well.
            for (&open, _) in
                self.open.iter().filter(|&(_, &effect)| effect == Effect::Read(now.state))
            {
                now.applied |= 1 << open;
            }
            if now.applied & 1 << slot != 0 {
                closed.insert(Possibility { applied: now.applied & !(1 << slot), ..now });
                continue;
            }
            todo.extend(self.successors(now).filter(|&next| visited.insert(next)));
        }
        self.open.remove(&slot);
        // Of two that differ only in the deletes used up, the thriftier can do all the other can.
        let mut last = None;
        closed.retain(|next| {
            last.replace((next.state, next.applied)) != Some((next.state, next.applied))
        });
        closed
    }

    fn successors(&self, now: Possibility) -> impl Iterator<Item = Possibility> {
        let writes = self.open.iter().filter_map(move |(&slot, &effect)| match effect {
            Effect::Write { from, to }
                if now.applied & 1 << slot == 0 && from.is_none_or(|from| from == now.state) =>
            {
                Some(Possibility { state: to, applied: now.applied | 1 << slot, ..now })
            }
            _ => None,
        });
        let deletes_used = now.deletes_used + usize::from(!self.may_vanish.contains(&now.state));
        let vanishes = now.state.is_some() && deletes_used <= self.spare_deletes;
        writes.chain(vanishes.then_some(Possibility { state: None, deletes_used, ..now }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn during(start: u64, end: impl Into<Option<u64>>, effect: Effect) -> Operation {
        Operation {
            start: Duration::from_secs(start),
            end: end.into().map(Duration::from_secs),
            effect,
        }
    }

    const fn put(value: u64) -> Effect {
        Effect::Write { from: None, to: Some(value) }
    }

    const DELETE: Effect = Effect::Write { from: None, to: None };

    #[test]
    fn overlapping_operations_may_take_either_order() {
        for seen in [1, 2] {
            check(&[
                during(0, 3, put(1)),
                during(1, 2, put(2)),
                during(4, 5, Effect::Read(Some(seen))),
            ])
            .unwrap();
        }
    }

    #[test]
    fn stale_lost_and_invented_values_are_caught() {
        for seen in [Some(1), None, Some(9)] {
            let history =
                [during(0, 1, put(1)), during(2, 3, put(2)), during(4, 5, Effect::Read(seen))];
            assert!(check(&history).is_err(), "{seen:?}");
        }
    }

    #[test]
    fn a_value_that_was_seen_cannot_be_unseen() {
        let flicker = [during(2, 3, Effect::Read(Some(1))), during(4, 5, Effect::Read(None))];
        assert!(check(&[during(0, None, put(1)), flicker[0], flicker[1]]).is_err());
        check(&[during(0, None, put(1)), flicker[0]]).unwrap();
        check(&[during(0, None, put(1)), flicker[1]]).unwrap();
    }

    #[test]
    fn an_unknown_delete_happens_at_most_once() {
        let gone = Effect::Read(None);
        let mut history = vec![during(0, None, DELETE), during(1, 2, put(1)), during(3, 4, gone)];
        check(&history).unwrap();
        history.extend([during(5, 6, put(2)), during(7, 8, gone)]);
        assert!(check(&history).is_err());
    }

    #[test]
    fn two_writes_cannot_both_win_one_condition() {
        let claim = |value| Effect::Write { from: Some(None), to: Some(value) };
        assert!(check(&[during(0, 2, claim(1)), during(1, 3, claim(2))]).is_err());
    }
}
