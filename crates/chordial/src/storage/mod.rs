//! A node's data folder.
//!
//! ```text
//! format    the version of this layout; locked while a node runs
//! ticket    a ticket with current addresses, for `chordial ticket`
//! synced    how many batches the store must hold at least
//! log       the latest small batches
//! store/    all earlier ones: records and protocol state, in fjall
//! ```

mod changes;
mod errors;
mod files;
mod log;
mod reader;
mod reclaim;
mod rewrite;
mod room;
mod store;
mod tree;

use std::{
    fs::File,
    path::{Path, PathBuf},
};

use chordial_core::{Batch, Rows, Summary};

pub(crate) use self::{reader::Reader, room::Verdict};
use self::{
    reclaim::Reclaimer,
    room::{Room, Usage},
    store::Store,
};
use crate::{Error, Result, Ticket};

pub(crate) struct Folder {
    path: PathBuf,
    reclaimer: Reclaimer,
    store: Store,
    room: Room,
    /// The core's share of the cache. The store has the rest for its blocks, filters and indexes.
    pub record_cache: u64,
    capacity: u64,
    saved_tickets: Option<(Ticket, Option<Ticket>)>,
    /// The count of batches and the store's size when the folder was last measured.
    measured_at: Option<(u64, u64)>,
    _lock: File,
}

/// The bytes that are free on the disk, and those in the store's files.
#[derive(Clone, Copy)]
pub(crate) struct Space {
    free: u64,
    files: u64,
}

impl Folder {
    pub fn open(path: &Path, cache: u64, capacity: u64) -> Result<(Folder, Rows)> {
        let lock = files::claim(path)?;
        let record_cache = cache / 2;
        let (store, rows) = Store::open(path, cache - record_cache)?;
        let folder = Folder {
            path: path.to_owned(),
            store,
            reclaimer: Reclaimer::default(),
            room: Room::default(),
            record_cache,
            capacity,
            saved_tickets: None,
            measured_at: None,
            _lock: lock,
        };
        Ok((folder, rows))
    }

    pub fn reader(&self) -> Reader {
        self.store.reader.clone()
    }

    /// Writes all of a batch or none, and syncs it.
    pub fn write(&mut self, batch: Batch) -> Result<()> {
        self.store.write(batch).map_err(|error| errors::failure(&self.path, error))
    }

    pub fn space(&self) -> Result<Space> {
        let free = crate::platform::bytes_free(&self.path)
            .map_err(|source| Error::Folder { folder: self.path.clone(), source })?;
        Ok(Space { free, files: self.store.size() })
    }

    /// What to do about room, given what is `stored`.
    pub fn judge(&mut self, Space { free, files }: Space, stored: Summary) -> Verdict {
        match self.room.judge(Usage { free, files, live: stored.bytes, keys: stored.keys }) {
            Verdict::Limit(limit) => Verdict::Limit(limit.min(self.capacity)),
            Verdict::Compact => Verdict::Compact,
        }
    }

    pub fn compact(&mut self) -> Result<()> {
        tracing::info!("compacting the store to make room on the disk");
        self.store.begin_rewrite();
        self.store.finish_rewrite().map_err(|error| errors::failure(&self.path, error))
    }

    /// Starts a rewrite in the background, if one is due and the disk has room for it, or finishes one.
    pub fn reclaim_space(&mut self, stored: Summary) -> Result<()> {
        let looked =
            self.reclaimer.look(&mut self.store, stored.keys, stored.bytes, self.room.is_ample());
        looked.map_err(|error| errors::failure(&self.path, error))
    }

    /// The bytes that the folder takes, if it has changed since the last time.
    pub fn measure_if_changed(&mut self) -> Option<u64> {
        let last = self.measured_at.replace((self.store.batches, self.store.size()));
        (last != self.measured_at).then(|| files::disk_use(&self.path))
    }

    /// The `first` gets a file of its own only where that differs from the node's `own`.
    pub fn save_tickets(&mut self, own: Ticket, first: Option<Ticket>) {
        let first = first.filter(|_| own.is_named());
        let tickets = (own, first);
        if self.saved_tickets.as_ref() != Some(&tickets) {
            let write = |name, ticket| files::write_ticket(&self.path, name, ticket);
            let written = write("ticket", &tickets.0)
                .and_then(|()| tickets.1.iter().try_for_each(|first| write("first-ticket", first)));
            match written {
                Ok(()) => self.saved_tickets = Some(tickets),
                // No promise rests on this, so it can wait for the next time.
                Err(error) => tracing::warn!(%error, "cannot update the ticket file"),
            }
        }
    }
}
