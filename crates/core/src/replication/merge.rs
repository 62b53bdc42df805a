//! Brings the writes of a lineage that lost into the one that took over.
//!
//! A replica of the losing lineage keeps its copy, and refuses to be overwritten, until a roster
//! of the winner says that it includes that copy. Whatever the winner saw before the two parted is
//! left out, so a key that it deleted does not come back. For keys that it could not have seen,
//! because it started from an older copy or none, its deletes leave tombstones.

use super::{
    context::Cx,
    message::{Merge, Message},
    view::{Provenance, Roster, View},
};
use crate::{Epoch, Id, Mark, Range, Record, Stored, Time, group, io::Io, store::Store};

const CHUNK_BYTES: usize = 128 << 10;

/// The sending side.
pub(super) struct Merging {
    /// What the owner has not confirmed yet.
    rest: Option<Range>,
    /// The nonce and the last id of the chunk on its way.
    sent: Option<(u64, Id)>,
    due: Time,
}

impl Merging {
    pub fn new(view: &View) -> Merging {
        Merging { rest: Some(view.range), sent: None, due: Time::ZERO }
    }

    pub fn deadline(&self) -> Time {
        self.due
    }

    pub fn advance(&mut self, cx: &mut Cx, view: &View, source: &Provenance) {
        if cx.io.now < self.due {
            return;
        }
        let nonce = self.sent.map_or_else(|| cx.io.nonce(), |sent| sent.0);
        let mut records = Vec::new();
        if let Some(rest) = self.rest {
            // A repeat may cover more than the first try did, so it never reaches further.
            let rest = self.sent.and_then(|(_, last)| rest.upto(last)).unwrap_or(rest);
            if !cx.has_fetched_page(view, rest, CHUNK_BYTES) {
                return;
            }
            let (page, covered) = cx.store.page(rest, CHUNK_BYTES, cx.io.now);
            records = page;
            // The winner keeps the heads of groups right as their keys come.
            records.retain(|Stored { record, .. }| {
                !view.has_seen(record.version()) && !record.is_head()
            });
            self.sent = Some((nonce, covered.last()));
            if records.is_empty() {
                self.on_merged(nonce);
                return cx.wake_now();
            }
        }
        let upto = self.sent.map_or(view.range.last(), |(_, last)| last);
        let merge = Box::new(Merge { nonce, source: source.clone(), upto, records });
        cx.io.send(view.owner(), Message::Merge(view.clone(), merge));
        self.due = cx.io.now + cx.io.timings.merge;
    }

    /// The chunk may still be queueing on a slow link.
    pub fn on_progress(&mut self, io: &Io) {
        if self.sent.is_some() && io.now < self.due {
            self.due = io.now + io.timings.merge;
        }
    }

    pub fn on_merged(&mut self, nonce: u64) {
        if let Some((_, last)) = self.sent.take_if(|sent| sent.0 == nonce) {
            self.rest = self.rest.and_then(|rest| rest.after(last));
            self.due = Time::ZERO;
        }
    }
}

/// The receiving side: for each copy that is being merged in, the last id that has come.
#[derive(Clone, Default)]
pub(super) struct Merged(Vec<(Epoch, Id)>);

impl Merged {
    /// Notes that `chunk` has come, and returns how far its source had got before.
    pub fn advance(&mut self, view: &View, chunk: &Merge) -> Option<Id> {
        let source = chunk.source.roster.epoch;
        let as_late = self.0.iter().filter(|(epoch, _)| epoch.follows(source));
        let before = as_late.map(|&(_, upto)| upto).max();
        self.0.retain(|&(epoch, _)| epoch != source && !view.includes(epoch));
        self.0.push((source, before.map_or(chunk.upto, |before| before.max(chunk.upto))));
        before
    }
}

/// What must be in memory to merge `theirs`. A tombstone does not say whether it is in a group.
pub(super) fn needed_for(theirs: &Record) -> impl Iterator<Item = Range> + use<> {
    let id = theirs.id();
    let head = (theirs.is_member() || theirs.is_tombstone()).then(|| group::block(id).first());
    [id].into_iter().chain(head).map(Range::from)
}

/// What `view` is to write at `id` for a record from `source`, if anything.
pub(super) fn resolve(
    io: &Io,
    store: &Store,
    view: &View,
    theirs: Stored,
    source: &Roster,
) -> Option<Stored> {
    let id = theirs.record.id();
    let Some(ours) = store.get_or_tombstone(id) else {
        return Some(theirs).filter(|theirs| !theirs.record.is_tombstone());
    };
    if source.has_seen(ours.version()) {
        // They saw our record, so theirs came after it.
        return Some(theirs);
    }
    // A delete outranks what its side had given up. A value that was written meanwhile outranks it.
    if ours.is_tombstone() {
        let holds = view.has_given_up(theirs.record.version());
        if holds {
            io.mark(Mark::TombstoneHeld);
        }
        return (!holds).then_some(theirs);
    }
    if theirs.record.is_tombstone() {
        return source.has_given_up(ours.version()).then_some(theirs);
    }
    let record = ours.with_conflicts_from(&theirs.record)?;
    io.mark(Mark::MergeConflict);
    let ttl = store.ttl(id, io.now);
    Some(Stored { record, ttl: ttl.zip(theirs.ttl).map(|(ours, theirs)| ours.max(theirs)) })
}
