//! Migrates the rows of data folders of format 1. A holding had its last write inside it, and a
//! roster had no `given_up`.

use std::sync::Arc;

use serde::Deserialize;

use super::codec::encode;
use crate::{
    Batch, DiskError, Epoch, Id, Members, Range, Roster, Rows, Slot, Version, View,
    replication::{
        holding::Durable,
        paxos::{Ballot, Vote},
        view::Ancestor,
    },
};

#[derive(Deserialize)]
struct OldRoster {
    epoch: Epoch,
    members: Members,
    ancestors: Vec<Ancestor>,
    leases_ended: bool,
}

#[derive(Deserialize)]
struct OldHolding {
    range: Range,
    roster: OldRoster,
    promised: Ballot,
    accepted: Option<(Ballot, OldRoster)>,
    copy: Option<(OldRoster, Version)>,
}

fn roster(OldRoster { epoch, members, ancestors, leases_ended }: OldRoster) -> Arc<Roster> {
    Arc::new(Roster { epoch, members, ancestors, leases_ended, given_up: None })
}

/// Brings `rows` up to date, and returns the same change for the disk. That is one batch, so after a
/// crash the disk has either all the old rows or all the new.
pub(crate) fn migrate(rows: &mut Rows) -> Result<Batch, DiskError> {
    let old: Vec<(Id, OldHolding)> =
        rows.select(|slot| if let Slot::Format1Holding(last) = slot { Some(last) } else { None })?;
    let mut batch = Batch::default();
    for (last, old) in old {
        let (copy, applied) = old.copy.unzip();
        let accepted = old.accepted.map(|(ballot, next)| (ballot, roster(next)));
        let holding = Durable {
            view: View { range: old.range, roster: roster(old.roster) },
            vote: Vote { promised: old.promised, accepted },
            copy: copy.map(roster),
        };
        batch.rows.extend([
            (Slot::Format1Holding(last), None),
            (Slot::Holding(last), Some(encode(&holding))),
            (Slot::Applied(last), Some(encode(&applied.unwrap_or_default()))),
        ]);
    }
    rows.apply(&batch);
    Ok(batch)
}
