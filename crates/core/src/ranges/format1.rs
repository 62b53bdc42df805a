//! Reads the holdings of data folders of format 1, whose rosters had one field less.

use std::sync::Arc;

use serde::Deserialize;

use super::{Ballot, Crew, Roster, View, holding::Durable, paxos::Vote, view::Ancestor};
use crate::{DiskError, Epoch, Id, Range, Rows, Slot, Version, store::Store};

#[derive(Deserialize)]
struct OldRoster {
    epoch: Epoch,
    crew: Crew,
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

fn roster(OldRoster { epoch, crew, ancestors, leases_ended }: OldRoster) -> Arc<Roster> {
    Arc::new(Roster { epoch, crew, ancestors, leases_ended, given_up: None })
}

/// The caller saves them anew. That is one batch with the erasing, so a crash loses neither form.
pub(super) fn take_holdings(store: &mut Store, rows: &Rows) -> Result<Vec<Durable>, DiskError> {
    let old: Vec<(Id, OldHolding)> =
        rows.select(|slot| if let Slot::Format1Holding(last) = slot { Some(last) } else { None })?;
    let migrate = |(last, old): (Id, OldHolding)| {
        store.erase(Slot::Format1Holding(last));
        let (copy, applied) = old.copy.unzip();
        store.set_applied(old.range, applied.unwrap_or_default());
        let accepted = old.accepted.map(|(ballot, next)| (ballot, roster(next)));
        Durable {
            view: View { range: old.range, roster: roster(old.roster) },
            vote: Vote { promised: old.promised, accepted },
            copy: copy.map(roster),
        }
    };
    Ok(old.into_iter().map(migrate).collect())
}
