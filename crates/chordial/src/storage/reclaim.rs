//! Gives the space of deleted and overwritten records back, even if nothing more is written.
//!
//! The store compacts only in the course of puts, and then seldom reaches its large values. So once
//! over half of it is waste, and writes are few, a thread of its own rewrites all of it.

use std::thread::JoinHandle;

use super::{room::RECORD_OVERHEAD, store::Store};

/// Less waste than this is not worth a compaction.
const LEAST_WASTE: u64 = 32 << 20;
/// The most bytes written between two looks. Flushes wait for a compaction, and so would puts.
const QUIET: u64 = 256 << 10;

#[derive(Default)]
pub(super) struct Reclaimer {
    compaction: Option<JoinHandle<fjall::Result<()>>>,
    /// The bytes that had been written at the last look.
    written: u64,
    /// The waste as the running compaction began.
    waste_before: u64,
    /// The waste that the last compaction could do nothing about.
    lasting_waste: u64,
}

impl Reclaimer {
    /// To be called about every second, with the `keys` that are stored and their `bytes`.
    pub fn look(&mut self, store: &Store, keys: u64, bytes: u64) -> fjall::Result<()> {
        let is_quiet = store.written - std::mem::replace(&mut self.written, store.written) < QUIET;
        let live = bytes + RECORD_OVERHEAD * keys;
        let waste = store.tree.size().saturating_sub(live);
        match &self.compaction {
            Some(compaction) if compaction.is_finished() => {
                self.finish()?;
                let has_helped = waste < self.waste_before - self.waste_before / 16;
                self.lasting_waste = if has_helped { 0 } else { waste };
            }
            None if is_quiet && waste > live.max(LEAST_WASTE) + self.lasting_waste => {
                tracing::debug!(waste, "compacting the store to give space back");
                self.waste_before = waste;
                let tree = store.tree.clone();
                self.compaction = Some(std::thread::spawn(move || tree.compact()));
            }
            _ => {}
        }
        Ok(())
    }

    /// Waits for the compaction that is under way, if any.
    pub fn finish(&mut self) -> fjall::Result<()> {
        let ended = self.compaction.take().map(JoinHandle::join);
        ended.map_or(Ok(()), |ended| ended.unwrap_or(Err(fjall::Error::Poisoned)))
    }
}

impl Drop for Reclaimer {
    /// The folder must not be opened again while a compaction writes to it.
    fn drop(&mut self) {
        if let Err(error) = self.finish() {
            tracing::warn!(%error, "a compaction failed as the store closed");
        }
    }
}

#[cfg(test)]
mod tests {
    use chordial_core::{Batch, Id, Record};

    use super::*;

    #[test]
    fn the_space_of_scattered_deletes_comes_back_with_no_further_write() {
        const VALUE: usize = 64 << 10;
        let folder = tempfile::tempdir().unwrap();
        let (mut store, _) = Store::open(folder.path(), 1 << 20).unwrap();
        let mut write = |keys: Vec<u32>, value: Option<&[u8]>| {
            let record = |key: [u8; 4]| (Id::of(&key), value.map(|value| Record::new(&key, value)));
            let records = keys.into_iter().map(u32::to_be_bytes).map(record).collect();
            store.write(Batch { records, ..Batch::default() }).unwrap();
        };
        for hundred in 0..10 {
            write((100 * hundred..100 * (hundred + 1)).collect(), Some(&[7; VALUE]));
        }
        write((0..1000).filter(|key| key % 10 > 0).collect(), None);
        store.tree.flush().unwrap();

        let live = 100 * VALUE as u64;
        assert!(store.tree.size() > 8 * live);
        let mut reclaimer = Reclaimer::default();
        reclaimer.look(&store, 100, live).unwrap();
        assert!(reclaimer.compaction.is_none(), "it waits for a quiet spell");
        reclaimer.look(&store, 100, live).unwrap();
        reclaimer.finish().unwrap();
        assert!(store.tree.size() < 2 * live);
        assert_eq!(store.tree.reader().read(&[chordial_core::Range::ALL]).unwrap().len(), 100);
    }
}
