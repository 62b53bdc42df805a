//! The thread that writes the core's batches to the data folder.

use std::{sync::Arc, time::Instant};

use chordial_core::Batch;

use super::{bootstrap::Status, lock::Driver};
use crate::{
    Result, clock,
    storage::{Folder, Verdict},
    timings,
};

impl Driver {
    /// Serves the node on a thread of its own, and returns what waits for that to end.
    pub fn use_folder(self: Arc<Driver>, mut folder: Folder) -> impl Future<Output = ()> {
        self.readers.open(&self, folder.reader());
        let (done, finished) = tokio::sync::oneshot::channel();
        let driver = self.clone();
        // Not in tokio's blocking pool: a runtime that shuts down would wait for it for ever.
        std::thread::spawn(move || {
            if let Err(error) = self.serve(&mut folder) {
                self.end(Err(error));
            }

            drop(folder);
            done.send(())
        });
        async move {
            tokio::select! {
                finished = finished => finished.expect("the disk thread panicked"),
                () = driver.ended_with_disk_hung() => {
                    tracing::warn!("ending without the disk, which hangs; its folder stays locked until it answers");
                }
            }
        }
    }

    /// Nothing unsynced has been acknowledged, so not to wait for it is no worse than a crash.
    async fn ended_with_disk_hung(&self) {
        let _always_fails = self.reached(Status::Ended).await;
        while self.read(|state| state.core.slow_disk(clock::now())) < Some(timings::LAST_WRITE) {
            tokio::time::sleep(timings::POLL).await;
        }
    }

    /// Each sync covers all that came in during the last.
    fn serve(&self, folder: &mut Folder) -> Result<()> {
        let mut next_upkeep = Instant::now();
        loop {
            let batch = self.next_batch(timings::FOLDER_UPKEEP);
            if batch.is_none() && self.has_ended() {
                return Ok(());
            }
            self.write(folder, batch)?;
            if next_upkeep <= Instant::now() {
                next_upkeep = Instant::now() + timings::FOLDER_UPKEEP;
                if let Some(used) = folder.measure_if_changed() {
                    self.with(|state, _| state.core.set_disk_use(used));
                }
                folder.save_tickets(self.ticket(), self.first_ticket());
                folder.reclaim_space(self.read(|state| state.core.stored()))?;
            }
        }
    }

    /// Also looks at the room that is left, since a fast disk fills between two upkeeps.
    fn write(&self, folder: &mut Folder, batch: Option<Batch>) -> Result<()> {
        let written = batch.map(|batch| folder.write(batch)).transpose()?.is_some();
        if written {
            self.feign_slowness();
        }
        let space = folder.space()?;
        let verdict = self.with(|state, now| {
            let verdict = folder.judge(space, state.core.stored());
            if let Verdict::Limit(limit) = verdict {
                state.core.set_capacity(limit);
            }
            if written {
                state.core.on_synced(now);
            }
            verdict
        });
        if verdict == Verdict::Compact { folder.compact() } else { Ok(()) }
    }

    /// For tests. It looks again and again, so that a disk that was made to hang can be healed.
    fn feign_slowness(&self) {
        let began = Instant::now();
        while let Some(rest) = self.line.slowness().disk.checked_sub(began.elapsed())
            && !rest.is_zero()
        {
            std::thread::sleep(rest.min(timings::POLL));
        }
    }
}
