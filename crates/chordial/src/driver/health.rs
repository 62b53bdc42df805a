//! Looks at a peer's ranges and its disk now and then, and logs what has begun or ended.

use std::collections::BTreeSet;

use chordial_core::{
    Time,
    report::{Detail, RangeReport},
};
use itertools::Itertools;

use super::state::State;
use crate::{ring::is_short, timings};

/// Since when each trouble has lasted, and whether it has been logged.
#[derive(Default)]
pub(super) struct Health {
    pub next_look: Time,
    blocked: Trouble,
    short: Trouble,
    full: Trouble,
    slow_disk: Trouble,
    busy: Trouble,
    /// The requests that had been refused as busy at the last look.
    refused: u64,
}

#[derive(Default)]
struct Trouble {
    since: Option<Time>,
    is_logged: bool,
}

enum Turn {
    Began,
    Ended(std::time::Duration),
}

impl Trouble {
    /// One that is gone by the next look is not worth a line.
    fn turn(&mut self, is_present: bool, now: Time) -> Option<Turn> {
        match (self.since, is_present) {
            (None, true) => self.since = Some(now),
            (Some(_), true) if !std::mem::replace(&mut self.is_logged, true) => {
                return Some(Turn::Began);
            }
            (Some(since), false) if std::mem::take(self).is_logged => {
                return Some(Turn::Ended(now - since));
            }
            _ => {}
        }
        None
    }
}

impl State {
    /// `refused` counts the requests for which this node has had no room.
    pub fn look_at_health(&mut self, now: Time, refused: u64) {
        if now < self.log.health.next_look {
            return;
        }
        self.log.health.next_look = now + timings::HEALTH;
        self.log.turn_over(now);
        let is_busy = std::mem::replace(&mut self.log.health.refused, refused) != refused;
        match self.log.health.busy.turn(is_busy, now) {
            Some(Turn::Began) => {
                tracing::warn!(
                    "refusing requests as busy, since more come than the ring can serve"
                );
            }
            Some(Turn::Ended(time)) => tracing::info!("no longer busy, after {time:.0?}"),
            None => {}
        }
        if self.is_joined() && self.core.has_place() {
            self.look_at_ranges(now);
            self.look_at_disk(now);
        }
    }

    fn look_at_ranges(&mut self, now: Time) {
        let report = self.core.report(Detail::Ranges);
        let ranges = &report.data.ranges;
        let blocked = ranges.iter().filter(|range| range.blocked).collect_vec();
        let short = ranges
            .iter()
            .filter(|range| {
                is_short(range, self.core.settings().replicas, &report)
                    && !range.view.away.is_empty()
            })
            .collect_vec();
        let missing = |ranges: &[&RangeReport]| {
            let peers: BTreeSet<_> = ranges
                .iter()
                .flat_map(|range| range.view.peers())
                .filter(|&peer| self.core.is_down(peer))
                .collect();
            peers
                .into_iter()
                .map(|peer| self.directory.member(peer).to_string())
                .sorted()
                .join(", ")
        };
        match self.log.health.blocked.turn(!blocked.is_empty(), now) {
            Some(Turn::Began) => tracing::error!(
                missing = missing(&blocked),
                "{} ranges are blocked, since too many of their peers are missing; they resume when those return or are forgotten",
                blocked.len()
            ),
            Some(Turn::Ended(time)) => {
                tracing::info!("the blocked ranges have resumed, after {time:.0?}");
            }
            None => {}
        }
        match self.log.health.short.turn(!short.is_empty(), now) {
            Some(Turn::Began) => tracing::warn!(
                missing = missing(&short),
                "{} ranges are short of a copy; they get a new one unless its peer is back within {}",
                short.len(),
                humantime::format_duration(self.core.settings().repair_delay)
            ),
            Some(Turn::Ended(time)) => {
                tracing::info!("no range is waiting for a missing copy any more, after {time:.0?}");
            }
            None => {}
        }
    }

    fn look_at_disk(&mut self, now: Time) {
        match self.log.health.full.turn(self.core.is_full(), now) {
            Some(Turn::Began) => tracing::error!(
                "refusing puts, since the disk is full or the capacity is reached; delete keys or add a peer"
            ),
            Some(Turn::Ended(time)) => {
                tracing::info!("there is room for puts again, after {time:.0?}");
            }
            None => {}
        }
        let delay = self.core.slow_disk(now);
        match self.log.health.slow_disk.turn(delay.is_some(), now) {
            Some(Turn::Began) => tracing::warn!(
                "the disk is slow: it takes {:.1?} to answer",
                delay.unwrap_or_default()
            ),
            Some(Turn::Ended(time)) => tracing::info!("the disk is quick again, after {time:.0?}"),
            None => {}
        }
    }
}
