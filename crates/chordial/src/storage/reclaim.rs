//! Gives the space of deleted and overwritten records back, even if nothing more is written.
//!
//! fjall compacts only in the course of puts, and then seldom reaches its large values. So once
//! over half of the store is waste, and writes are few, it is [rewritten](super::rewrite).

use super::{room::RECORD_OVERHEAD, store::Store};

/// Less waste than this is not worth a rewrite.
const LEAST_WASTE: u64 = 32 << 20;
/// The most bytes written between two looks. A rewrite would slow a busy store, and fall behind it.
const QUIET: u64 = 256 << 10;

#[derive(Default)]
pub(super) struct Reclaimer {
    /// The bytes that had been written at the last look.
    written: u64,
    /// The waste that the last rewrite has left.
    lasting_waste: u64,
}

impl Reclaimer {
    /// To be called about every second, with the `keys` that are stored and their `bytes`.
    pub fn look(
        &mut self,
        store: &mut Store,
        keys: u64,
        bytes: u64,
        has_room: bool,
    ) -> fjall::Result<()> {
        let is_quiet = store.written - std::mem::replace(&mut self.written, store.written) < QUIET;
        let live = bytes + RECORD_OVERHEAD * keys;
        let waste = store.size().saturating_sub(live);
        // The copy itself may have taken the room.
        if store.has_rewritten() {
            store.finish_rewrite()?;
            let left = store.size().saturating_sub(live);
            self.lasting_waste = if left < waste - waste / 16 { 0 } else { left };
        } else if has_room
            && !store.is_rewriting()
            && is_quiet
            && waste > live.max(LEAST_WASTE) + self.lasting_waste
        {
            tracing::debug!(waste, "rewriting the store to give space back");

            store.begin_rewrite();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use chordial_core::{Batch, Id, Record};

    use super::{super::files::disk_use, *};

    #[test]
    fn the_space_of_scattered_deletes_comes_back_with_no_further_write() {
        const VALUE: usize = 64 << 10;
        let folder = tempfile::tempdir().unwrap();
        let (mut store, _) = Store::open(folder.path(), 1 << 20).unwrap();
        let record = |key: [u8; 4]| (Id::of(&key), Some(Record::new(&key, &[7; VALUE])));
        let records = (0..1000).map(u32::to_be_bytes).map(record).collect();
        store.write(Batch { records, ..Batch::default() }).unwrap();
        // This leaves all of it in tables, without waiting for fjall to flush.
        store.begin_rewrite();
        store.finish_rewrite().unwrap();
        let deletes =
            (0..1000u32).filter(|key| key % 10 > 0).map(|key| (Id::of(&key.to_be_bytes()), None));
        store.write(Batch { records: deletes.collect(), ..Batch::default() }).unwrap();

        let live = 100 * VALUE as u64;
        assert!(disk_use(folder.path()) > 8 * live);
        let mut reclaimer = Reclaimer::default();
        reclaimer.look(&mut store, 100, live, true).unwrap();
        assert!(!store.is_rewriting(), "it waits for a quiet spell");
        reclaimer.look(&mut store, 100, live, true).unwrap();
        while store.is_rewriting() {
            std::thread::sleep(crate::timings::POLL);
            reclaimer.look(&mut store, 100, live, false).unwrap();
        }
        assert!(disk_use(folder.path()) < 2 * live);
        assert_eq!(store.reader.read(&[chordial_core::Range::ALL]).unwrap().len(), 100);
    }
}
