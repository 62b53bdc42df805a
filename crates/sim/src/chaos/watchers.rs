//! The watches of a chaos run. A watcher must see committed states only, in order, end on the
//! last one, and skip none without being told.

use std::{collections::BTreeMap, ops::Bound::Excluded, time::Duration};

use chordial_core::{Id, RequestId, Update, Version};

use super::{
    key::{Key, name, state},
    verdict::Violation,
};
use crate::{Host, World, history::State};

const MAX_WATCHES: usize = 6;

struct Watch {
    key: usize,
    start: Duration,
    updates: Vec<(Duration, Update)>,
    alive: bool,
}

#[derive(Default)]
pub(super) struct Watchers(BTreeMap<(Host, RequestId), Watch>);

impl Watchers {
    pub fn start(&mut self, world: &mut World, host: Host, key: usize) {
        if self.0.len() < MAX_WATCHES {
            let watch = world
                .with(host, |core, now| core.watch(now, Id::of(&name(key))))
                .expect("a live host");
            self.0.insert(
                (host, watch),
                Watch { key, start: world.now(), updates: Vec::new(), alive: true },
            );
        }
    }

    pub fn on_update(&mut self, now: Duration, host: Host, watch: RequestId, update: Update) {
        // Any other is one that an application has just dropped.
        if let Some(watch) = self.0.get_mut(&(host, watch)) {
            watch.updates.push((now, update));
        }
    }

    pub fn end(&mut self, host: Host, watch: RequestId) {
        self.0.entry((host, watch)).and_modify(|watch| watch.alive = false);
    }

    pub fn drop_dead(&mut self, world: &World) {
        for (&(host, _), watch) in &mut self.0 {
            watch.alive &= world.is_running(host);
        }
    }

    /// `last` holds the final state of each key.
    pub fn check(&self, keys: &mut [Key], last: &[State]) -> Result<(), Violation> {
        for watch in self.0.values() {
            let key = &mut keys[watch.key];
            let end = watch.updates.last().map(|(_, update)| state(update.record.as_ref()));
            if watch.alive && end != Some(last[watch.key]) {
                return Err(Violation::Watch(watch.key, "did not end on the last state"));
            }
            if key.was_restarted {
                continue;
            }
            let misled = |how| Err(Violation::Watch(watch.key, how));
            if let Some((at, first)) = watch.updates.first() {
                key.saw(watch.start, *at, first.record.as_ref());
            }
            // The last record seen, and how many absences were reported since, if none was missed.
            let (mut previous, mut absences): (Option<Version>, Option<usize>) = (None, None);
            for (_, Update { record, missed, .. }) in &watch.updates {
                absences = absences.filter(|_| !missed);
                let Some(record) = record else {
                    absences = absences.map(|count| count + 1);
                    continue;
                };
                if previous >= Some(record.version()) {
                    return misled("went back in time");
                }
                if key
                    .versions
                    .get(&record.version())
                    .is_some_and(|&known| known != state(Some(record)))
                {
                    return misled("saw the wrong value for a version");
                }
                if let (Some(previous), Some(absences)) = (previous, absences) {
                    let between =
                        key.versions.range((Excluded(previous), Excluded(record.version())));
                    if between.clone().any(|(_, state)| state.is_some())
                        || between.count() > absences
                    {
                        return misled("skipped a change and was not told");
                    }
                }
                previous = Some(record.version());
                absences = Some(0);
            }
        }
        Ok(())
    }
}
