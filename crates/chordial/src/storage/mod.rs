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
    sync::Arc,
    time::{Duration, Instant},
};

use chordial_core::{Batch, Disk, Rows, Slot, Summary, codec};
use serde::Serialize;

use self::{
    room::{Room, Usage, Verdict},
    store::Store,
};
use crate::{Result, Ticket, engine::Shared};

const UPKEEP_PERIOD: Duration = Duration::from_secs(1);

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

    /// Stores one row, in a folder on which no node runs.
    pub fn save(mut self, slot: Slot, row: &impl Serialize) -> Result<()> {
        let batch = Batch { rows: [(slot, Some(codec::encode(row)))].into(), ..Batch::default() };
        self.store.write(batch).map_err(|error| store::failure(&self.path, error))
    }

    /// Serves the node on a thread of its own, and returns what waits for that to end.
    pub fn spawn(mut self, shared: Arc<Shared>) -> impl Future<Output = ()> {
        let (done, finished) = tokio::sync::oneshot::channel();
        // Not in tokio's blocking pool: a runtime that shuts down would wait for it for ever.
        std::thread::spawn(move || {
            if let Err(error) = self.serve(&shared) {
                shared.with(|engine, _| engine.end(Err(store::failure(&self.path, error))));
            }
            drop(self);
            done.send(())
        });
        async { finished.await.expect("the disk thread panicked") }
    }

    /// Writes the core's batches until the node ends. Each sync covers all that came in during
    /// the last.
    fn serve(&mut self, shared: &Shared) -> fjall::Result<()> {
        let mut next_upkeep = Instant::now();
        while let Some(batch) = shared.next_batch(UPKEEP_PERIOD) {
            self.write(shared, batch)?;
            if next_upkeep <= Instant::now() {
                next_upkeep = Instant::now() + UPKEEP_PERIOD;
                self.keep_up(shared);
            }
        }
        Ok(())
    }

    /// Also looks at the room that is left, since a fast disk fills between two upkeeps.
    fn write(&mut self, shared: &Shared, batch: Option<Batch>) -> fjall::Result<()> {
        let written = batch.map(|batch| self.store.write(batch)).transpose()?.is_some();
        let space = rustix::fs::statvfs(&self.path).map_err(std::io::Error::from)?;
        let free = space.f_bavail.saturating_mul(space.f_frsize);
        let files = self.store.size();
        let verdict = shared.with(|engine, now| {
            let Summary { bytes: live, keys, .. } = engine.core.stored();
            let verdict = self.room.judge(Usage { free, files, live, keys });
            if let Verdict::Limit(limit) = verdict {
                engine.core.set_capacity(limit.min(self.capacity));
            }
            if written {
                engine.core.on_synced(now);
            }
            verdict
        });
        if verdict == Verdict::Compact {
            tracing::info!("compacting the store to make room on the disk");
            self.store.compact()?;
        }
        Ok(())
    }

    fn keep_up(&mut self, shared: &Shared) {
        if self.measured_at.replace(self.store.batches) != Some(self.store.batches) {
            let used = files::disk_use(&self.path);
            shared.with(|engine, _| engine.core.set_disk_use(used));
        }
        let ticket = shared.with(|engine, _| engine.ticket());
        if self.saved_ticket.as_ref() != Some(&ticket) {
            match files::write_ticket(&self.path, &ticket) {
                Ok(()) => self.saved_ticket = Some(ticket),
                // No promise rests on this, so it can wait for the next time.
                Err(error) => tracing::warn!(%error, "cannot update the ticket file"),
            }
        }
    }
}
