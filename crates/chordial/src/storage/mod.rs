//! A node's data folder.
//!
//! ```text
//! format    the version of this layout; locked while a node runs
//! ticket    a ticket with current addresses, for `chordial ticket`
//! synced    how many batches the store must hold at least
//! store/    records and protocol state, in fjall
//! ```

mod files;
mod room;
mod store;

use std::{
    fs::File,
    path::{Path, PathBuf},
};

use chordial_core::{Batch, Disk, Rows, Summary};

pub(crate) use self::room::Verdict;
use self::{
    room::{Room, Usage},
    store::Store,
};
use crate::{Error, Result, Ticket};

pub(crate) struct Folder {
    path: PathBuf,
    store: Store,
    room: Room,
    capacity: u64,
    saved_ticket: Option<Ticket>,
    /// How many batches had been written when the folder's size was last measured.
    measured_at: Option<u64>,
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
        let (store, rows) = Store::open(path, cache)?;
        let folder = Folder {
            path: path.to_owned(),
            store,
            room: Room::default(),
            capacity,
            saved_ticket: None,
            measured_at: None,
            _lock: lock,
        };
        Ok((folder, rows))
    }

    pub fn reader(&self) -> Box<dyn Disk> {
        self.store.reader()
    }

    /// Writes all of a batch or none, and syncs it.
    pub fn write(&mut self, batch: Batch) -> Result<()> {
        self.store.write(batch).map_err(|error| store::failure(&self.path, error))
    }

    pub fn space(&self) -> Result<Space> {
        let disk = rustix::fs::statvfs(&self.path)
            .map_err(|error| Error::Folder { folder: self.path.clone(), source: error.into() })?;
        Ok(Space { free: disk.f_bavail.saturating_mul(disk.f_frsize), files: self.store.size() })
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
        self.store.compact().map_err(|error| store::failure(&self.path, error))
    }

    /// The bytes that the folder takes, if it has been written to since the last time.
    pub fn measure_if_changed(&mut self) -> Option<u64> {
        let last = self.measured_at.replace(self.store.batches);
        (last != self.measured_at).then(|| files::disk_use(&self.path))
    }

    pub fn save_ticket(&mut self, ticket: Ticket) {
        if self.saved_ticket.as_ref() != Some(&ticket) {
            match files::write_ticket(&self.path, &ticket) {
                Ok(()) => self.saved_ticket = Some(ticket),
                // No promise rests on this, so it can wait for the next time.
                Err(error) => tracing::warn!(%error, "cannot update the ticket file"),
            }
        }
    }
}
