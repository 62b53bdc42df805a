//! What still holds for a key whose range was restarted, once the forgotten peers are back.

use chordial_core::{
    Epoch, Record,
    survey::{Remains, Restart},
};

use super::key::{Key, state};
use crate::history::Effect;

fn generation(epoch: Epoch) -> u128 {
    u128::from(epoch) >> 96
}

/// `last` is the key's record in the healed ring.
pub(super) fn check(
    key: &Key,
    restart: &Restart,
    last: Option<&Record>,
) -> Result<(), &'static str> {
    let Some(last) = last else {
        let may_have_gone =
            key.history.iter().any(|done| matches!(done.effect, Effect::Write { to: None, .. }));
        let was_put = key.written.values().any(Option::is_some);
        return if was_put && !may_have_gone { Err("it was lost in a merge") } else { Ok(()) };
    };
    let is_new = |epoch| generation(epoch) > generation(restart.latest);
    let Some((&put, _)) = key.written.iter().find(|&(_, &put)| put == state(Some(last))) else {
        return Ok(());
    };
    // A copy that seemed up to date may lack a write of its last epoch, which then counts as made meanwhile.
    let came_before = put.epoch() < restart.latest
        || put.epoch() == restart.latest && restart.copy < Remains::Unconfirmed
        || is_new(put.epoch());
    let was_deleted =
        key.written.range(put..).any(|(delete, state)| state.is_none() && is_new(delete.epoch()));
    if came_before && was_deleted && restart.is_known {
        Err("it came back after a delete")
    } else {
        Ok(())
    }
}
