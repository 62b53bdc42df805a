//! Follows a group: a snapshot, and then each change.
//!
//! It watches the group's head. A small change comes with the notice. Each change names the revision
//! before it, so a gap shows, and is filled from the owner's history. Only where that no longer reaches
//! does it list the group again, and give the difference as one change. A listing is read a page at a time,
//! and starts over if the owner no longer has its revision.

use itertools::{Either, Itertools};
use std::{
    collections::{BTreeMap, VecDeque},
    ops::Bound,
};

use bytes::Bytes;
use futures::StreamExt;

use super::{Notice, Session, wait_out};
use crate::{
    Declined, Delta, Group, GroupOp, GroupPage, Listing, Outcome, Stored, Update, Version,
};

/// What has happened to the keys that a [`Mirror`] follows.
#[derive(Clone, Debug, Default)]
pub struct Changes {
    /// The group's revision afterwards.
    pub revision: Version,
    /// The keys that were set.
    pub put: Vec<Stored>,
    /// The keys that went.
    pub deleted: Vec<Bytes>,
    /// It may stand for several changes, whose states in between are not known.
    pub missed: bool,
    /// The group's owner cannot be reached, so there may be later changes.
    pub stale: bool,
    /// It is a part of a listing, and the keys are those of one instant only after the last part.
    pub more: bool,
}

/// The keys of a group that start with some prefix, kept up to date by whoever reads it.
pub struct Mirror<S: Session> {
    session: S,
    group: Group,
    prefix: Bytes,
    notices: S::Watch,
    /// The keys as they are after all that is `unread`.
    versions: BTreeMap<Bytes, Version>,
    revision: Version,
    /// The revision of the last notice.
    notified: Version,
    is_behind: bool,
    is_stale: bool,
    unread: VecDeque<Changes>,
    /// The next page, while the group is being listed.
    listing: Option<Listing>,
    /// Whether a first listing is complete.
    has_snapshot: bool,
    /// The parts that [`Mirror::next`] has put together so far. A key that went is `None`.
    parts: BTreeMap<Bytes, Option<Stored>>,
}

impl<S: Session> Mirror<S> {
    /// The first changes that it gives are the snapshot.
    pub async fn start(session: S, group: Group, prefix: Bytes) -> Result<Mirror<S>, S::Error> {
        // The watch comes first, so that nothing after the snapshot goes unnoticed.
        let notices = session.watch(group.head()).await?;
        let mut mirror = Mirror {
            session,
            group,
            prefix,
            notices,
            versions: BTreeMap::new(),
            revision: Version::default(),
            notified: Version::default(),
            is_behind: false,
            is_stale: false,
            unread: VecDeque::new(),
            listing: None,
            has_snapshot: false,
            parts: BTreeMap::new(),
        };
        mirror.list(mirror.first_page()).await?;
        Ok(mirror)
    }

    /// The versions of the keys, at least as late as the last changes that were read.
    pub fn versions(&self) -> &BTreeMap<Bytes, Version> {
        &self.versions
    }

    /// The next changes, or `None` once the node has ended.
    pub async fn next(&mut self) -> Option<Changes> {
        loop {
            let part = self.next_part().await?;
            if part.stale && self.has_snapshot || !part.stale && !part.more && self.parts.is_empty()
            {
                return Some(part);
            }
            let Changes { revision, put, deleted, missed, stale, more } = part;
            self.parts.extend(deleted.into_iter().map(|key| (key, None)));
            self.parts.extend(
                put.into_iter().map(|new| (Bytes::copy_from_slice(new.record.key()), Some(new))),
            );
            if !more && !stale {
                let (put, deleted) = std::mem::take(&mut self.parts)
                    .into_iter()
                    .partition_map(|(key, new)| new.map_or(Either::Right(key), Either::Left));
                return Some(Changes { revision, put, deleted, missed, stale, more });
            }
        }
    }

    /// The same, with each page of a listing by itself.
    pub async fn next_part(&mut self) -> Option<Changes> {
        loop {
            if let Some(changes) = self.unread.pop_front() {
                return Some(changes);
            }
            let step = match self.listing.clone() {
                Some(listing) => self.list(listing).await,
                None if self.is_behind => self.catch_up().await,
                None => {
                    let notice = self.notices.next().await?;
                    self.on_notice(notice);
                    continue;
                }
            };
            if let Err(error) = step {
                self.set_stale(true);
                wait_out(&self.session, error).await.ok()?;
            }
        }
    }

    fn on_notice(&mut self, notice: Notice) {
        let Update { record, delta, missed } = match notice {
            Notice::Changed(update) => update,
            Notice::Stale(true) => return self.set_stale(true),
            Notice::Stale(false) => return self.is_behind = true,
        };
        let latest = record.as_ref().map(|head| head.version()).unwrap_or_default();
        let was_level = std::mem::replace(&mut self.notified, latest) == self.revision;
        match delta {
            _ if missed || self.is_stale => self.is_behind = true,
            Some(delta) if delta.from == self.revision => self.apply(&delta),
            // The head of an empty group expires, which changes no key.
            _ if record.is_none() && was_level => self.revision = latest,
            // Anything else is from before our snapshot, or has been fetched already.
            _ => self.is_behind = latest > self.revision || record.is_none(),
        }
    }

    async fn catch_up(&mut self) -> Result<(), S::Error> {
        match self.session.request(self.group.head(), GroupOp::Since(self.revision).into()).await? {
            Outcome::Deltas(first) => {
                for delta in &first.deltas {
                    self.apply(delta);
                }
                self.is_behind = first.has_more;
                self.set_stale(false);
            }
            Outcome::Declined(Declined::RevisionGone) => {
                (self.listing, self.is_behind) = (Some(self.first_page()), false);
            }
            other => return Err(S::unwanted(other)),
        }
        Ok(())
    }

    fn first_page(&self) -> Listing {
        Listing { prefix: self.prefix.clone(), values: true, ..Listing::default() }
    }

    async fn list(&mut self, listing: Listing) -> Result<(), S::Error> {
        match self.session.request(self.group.head(), GroupOp::List(listing.clone()).into()).await?
        {
            Outcome::GroupPage(page) => self.on_page(listing, page),
            Outcome::Declined(Declined::RevisionGone) => self.listing = Some(self.first_page()),
            other => return Err(S::unwanted(other)),
        }
        Ok(())
    }

    /// Gives the difference between `page` and what we had of the keys that it spans.
    fn on_page(&mut self, listing: Listing, page: GroupPage) {
        let next = page.next();
        let start =
            listing.after.clone().map_or(Bound::Unbounded, |(_, last)| Bound::Excluded(last));
        let end = next.clone().map_or(Bound::Unbounded, |(_, last)| Bound::Included(last));
        let mut old: BTreeMap<_, _> = self.versions.extract_if((start, end), |_, _| true).collect();
        let mut put = page.records;
        put.retain(|Stored { record, .. }| {
            self.versions.insert(Bytes::copy_from_slice(record.key()), record.version());
            old.remove(record.key()) != Some(record.version())
        });
        let (missed, more) = (self.has_snapshot, next.is_some());
        self.listing = more.then_some(Listing { after: next, ..listing });
        if !more {
            (self.revision, self.has_snapshot) = (page.revision, true);
        }
        self.give(Changes {
            put,
            deleted: old.into_keys().collect(),
            missed,
            more,
            ..Changes::default()
        });
    }

    fn apply(&mut self, delta: &Delta) {
        let put = delta.put.iter().filter(|new| new.record.key().starts_with(&self.prefix));
        let put: Vec<Stored> = put.cloned().collect();
        let deleted = delta.deleted.iter().filter(|&key| self.versions.remove(key).is_some());
        let deleted: Vec<Bytes> = deleted.cloned().collect();
        self.versions
            .extend(put.iter().map(|new| (Bytes::copy_from_slice(new.record.key()), delta.to)));
        self.revision = delta.to;
        if !put.is_empty() || !deleted.is_empty() {
            self.give(Changes { put, deleted, ..Changes::default() });
        }
    }

    fn set_stale(&mut self, stale: bool) {
        if self.is_stale != stale {
            self.give(Changes { stale, ..Changes::default() });
        }
    }

    fn give(&mut self, changes: Changes) {
        self.is_stale = changes.stale;
        self.unread.push_back(Changes { revision: self.revision, ..changes });
    }
}
