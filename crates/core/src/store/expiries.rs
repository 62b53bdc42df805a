//! When records with a TTL expire.
//!
//! Expiries count in the peer's uptime, which stands still while it is down, so nothing expires
//! early. After a restart they are *late* by the downtime, until a replica that ran corrects them.

use std::{collections::BTreeMap, time::Duration};

use rangemap::RangeInclusiveSet;

use crate::{DiskError, Id, Range, Rows, Slot, Time};

pub(crate) struct Expiries {
    /// In uptime.
    by_id: BTreeMap<Id, Duration>,
    late: RangeInclusiveSet<Id>,
    started: Time,
    earlier_uptime: Duration,
}

impl Expiries {
    pub(super) fn restore(rows: &Rows, now: Time) -> Result<Expiries, DiskError> {
        let by_id: BTreeMap<Id, Duration> =
            rows.select(|slot| if let Slot::Expiry(id) = slot { Some(id) } else { None })?;
        Ok(Expiries {
            late: (!by_id.is_empty()).then_some(Range::ALL.ids()).into_iter().collect(),
            by_id,
            started: now,
            earlier_uptime: rows.get(Slot::Uptime)?.unwrap_or_default(),
        })
    }

    pub(super) fn uptime(&self, now: Time) -> Duration {
        self.earlier_uptime + (now - self.started)
    }

    fn time_at(&self, uptime: Duration) -> Time {
        self.started + uptime.saturating_sub(self.earlier_uptime)
    }

    /// Returns the expiry as it is to be stored.
    pub(super) fn insert(&mut self, id: Id, ttl: Duration, now: Time) -> Duration {
        let expiry = self.uptime(now).saturating_add(ttl);
        self.by_id.insert(id, expiry);
        expiry
    }

    /// Says whether `id` had an expiry.
    pub(super) fn remove(&mut self, id: Id) -> bool {
        self.by_id.remove(&id).is_some()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub fn get(&self, id: Id) -> Option<Time> {
        self.by_id.get(&id).map(|&uptime| self.time_at(uptime))
    }

    pub fn is_due(&self, id: Id, now: Time) -> bool {
        self.get(id).is_some_and(|expiry| expiry <= now)
    }

    /// In the order of their ids.
    pub fn within(&self, range: Range) -> impl Iterator<Item = (Time, Id)> {
        self.by_id.range(range.ids()).map(|(&id, &uptime)| (self.time_at(uptime), id))
    }

    /// Whether some record in `range` may expire late.
    pub fn are_late(&self, range: Range) -> bool {
        self.late.overlaps(&range.ids()) && self.within(range).next().is_some()
    }

    /// No other replica knows better.
    pub fn set_on_time(&mut self, range: Range) {
        self.late.remove(range.ids());
    }
}
