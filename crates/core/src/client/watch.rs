//! The watcher's side of a watch: it puts changes in order and notices gaps.

use std::collections::BTreeMap;

use crate::{
    Change, Failure, Mark, Op, Output, Record, RequestId, Target, Time, Update, Version, io::Io,
    ops::Cursor, time::Alarm,
};

struct Seen {
    cursor: Cursor,
    at: Version,
    version: Option<Version>,
}

struct Watch {
    target: Target,
    seen: Option<Seen>,
    /// Never, while a renewal is on its way.
    renew_at: Time,
    /// How far we had seen when that renewal was made. Its answer can only be later.
    floor: Version,
    /// Its reader has been told that a renewal has failed, and nothing since.
    is_out_of_touch: bool,
}

#[derive(Default)]
pub(super) struct Watches {
    watches: BTreeMap<RequestId, Watch>,
    pub alarm: Alarm,
}

impl Watches {
    pub fn add(&mut self, watch: RequestId, target: Target, now: Time) {
        self.watches.insert(
            watch,
            Watch {
                target,
                seen: None,
                renew_at: now,
                floor: Version::default(),
                is_out_of_touch: false,
            },
        );
        self.alarm.set(now);
    }

    /// Returns what it watched.
    pub fn remove(&mut self, watch: RequestId) -> Option<Target> {
        self.watches.remove(&watch).map(|watch| watch.target)
    }

    /// Renews now, unless a renewal is on its way.
    pub fn hurry(&mut self, watch: RequestId, now: Time) {
        if let Some(watch) = self.watches.get_mut(&watch).filter(|w| w.renew_at != Time::NEVER) {
            watch.renew_at = now;
            self.alarm.set(now);
        }
    }

    /// The renewals to make now.
    pub fn take_due(&mut self, now: Time) -> Vec<(Target, Op)> {
        let mut due = Vec::new();
        if self.alarm.take_due(now) {
            for (&id, watch) in &mut self.watches {
                if now < watch.renew_at {
                    self.alarm.set(watch.renew_at);
                } else {
                    watch.renew_at = Time::NEVER;
                    watch.floor = watch.seen.as_ref().map(|seen| seen.at).unwrap_or_default();
                    due.push((
                        watch.target.clone(),
                        Op::Watch(id, watch.seen.as_ref().and_then(|seen| seen.version)),
                    ));
                }
            }
        }
        due
    }

    /// Says whether the watch has ever had a state, so that a failed renewal is not the end of it.
    pub fn on_renewed(
        &mut self,
        io: &mut Io,
        id: RequestId,
        change: Result<Change, Failure>,
    ) -> bool {
        let Some(watch) = self.watches.get_mut(&id) else { return true };
        let period = io.timings.watch_renewal;
        watch.renew_at = io.now + if change.is_ok() { period } else { period / 10 };
        self.alarm.set(watch.renew_at);
        match change {
            Ok(change) => {
                // The ring was founded again, or restored from a backup. The new cursor shows the gap.
                if let Some(seen) = watch.seen.as_mut().filter(|_| change.at < watch.floor) {
                    seen.at = change.at;
                }
                watch.take(io, id, change);
                if std::mem::take(&mut watch.is_out_of_touch) {
                    io.emit(Output::OutOfTouch(id, None));
                }
            }
            Err(failure) if watch.seen.is_some() && !watch.is_out_of_touch => {
                watch.is_out_of_touch = true;
                io.emit(Output::OutOfTouch(id, Some(failure)));
            }
            Err(_) => {}
        }
        watch.seen.is_some()
    }

    pub fn on_changed(&mut self, io: &mut Io, id: RequestId, change: Change) {
        if let Some(watch) = self.watches.get_mut(&id) {
            watch.take(io, id, change);
        }
    }
}

impl Watch {
    fn take(&mut self, io: &mut Io, id: RequestId, Change { cursor, at, record, delta }: Change) {
        let version = record.as_ref().map(Record::version);
        let missed = match &self.seen {
            None => Some(false),
            Some(seen) if at < seen.at => return,
            // A version is never reused, so a record that is still there has not changed.
            Some(seen)
                if version == seen.version && (cursor == seen.cursor || version.is_some()) =>
            {
                None
            }
            Some(seen) => Some(cursor != seen.cursor.next()),
        };
        self.seen = Some(Seen { cursor, at, version });
        if missed == Some(true) {
            io.mark(Mark::WatchMissed);
        }
        if let Some(missed) = missed {
            self.is_out_of_touch = false;
            io.emit(Output::Changed(id, Update { record, delta, missed }));
        }
    }
}
