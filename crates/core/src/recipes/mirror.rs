//! Follows a group: a snapshot, and then each change.
//!
//! It watches the group's head. A small change comes with the notice. Each change names the revision
//! before it, so a gap shows, and is filled from the owner's history. Only where that no longer reaches
//! does it list the group again, and give the difference as one change.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use futures::StreamExt;

use super::{Notice, Session, snapshot, wait_out};
use crate::{Declined, Delta, Group, GroupOp, Outcome, Stored, Update, Version};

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
        };
        mirror.list(false).await?;
        Ok(mirror)
    }

    /// The versions of the keys, at least as late as the last changes that were read.
    pub fn versions(&self) -> &BTreeMap<Bytes, Version> {
        &self.versions
    }

    /// The next changes, or `None` once the node has ended.
    pub async fn next(&mut self) -> Option<Changes> {
        loop {
            if let Some(changes) = self.unread.pop_front() {
                return Some(changes);
            }
            if !self.is_behind {
                let notice = self.notices.next().await?;
                self.on_notice(notice);
            } else if let Err(error) = self.catch_up().await {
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
            }
            Outcome::Declined(Declined::RevisionGone) => {
                self.list(true).await?;
                self.is_behind = false;
            }
            other => return Err(S::unwanted(other)),
        }
        self.set_stale(false);
        Ok(())
    }

    async fn list(&mut self, missed: bool) -> Result<(), S::Error> {
        let (revision, mut put) = snapshot(&self.session, &self.group, &self.prefix).await?;
        let versions = put
            .iter()
            .map(|Stored { record, .. }| (Bytes::copy_from_slice(record.key()), record.version()));
        let mut old = std::mem::replace(&mut self.versions, versions.collect());
        put.retain(|Stored { record, .. }| old.remove(record.key()) != Some(record.version()));
        self.revision = revision;
        self.give(Changes {
            put,
            deleted: old.into_keys().collect(),
            missed,
            ..Changes::default()
        });
        Ok(())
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
