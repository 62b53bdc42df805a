//! Stops puts before the disk fills, and lets them go on once deletes have made room.
//!
//! A store that runs out of space cannot even write a delete. And a delete frees nothing until a
//! compaction, which needs space of its own and which only further puts bring about.

/// For the journal and a flush.
const BASE_RESERVE: u64 = 64 << 20;
/// About the most that one of the store's own compactions rewrites.
const LARGEST_COMPACTION: u64 = 1 << 30;
/// What a record takes in a file beyond its key and value, generously.
pub(super) const RECORD_OVERHEAD: u64 = 80;

#[derive(Clone, Copy)]
pub(super) struct Usage {
    /// Bytes free on the disk.
    pub free: u64,
    /// Bytes in the store's files, deleted records included.
    pub files: u64,
    /// Bytes of live keys and values.
    pub live: u64,
    pub keys: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// Take puts while the live bytes are below this.
    Limit(u64),
    Compact,
}

#[derive(Default)]
pub(super) struct Room {
    /// The live bytes when space ran short, if it is.
    short_at: Option<u64>,
    /// The live bytes at the last compaction since then.
    compacted_at: Option<u64>,
    /// There is room for a second copy of all live records, beyond the reserve.
    is_ample: bool,
}

impl Room {
    pub fn is_ample(&self) -> bool {
        self.is_ample
    }

    pub fn judge(&mut self, Usage { free, files, live, keys }: Usage) -> Verdict {
        let reserve = BASE_RESERVE + files.min(LARGEST_COMPACTION);
        // Puts may use this in place of what has been deleted and is not compacted yet.
        let credit = files / 8;
        if free >= reserve + credit {
            let is_ample = free >= reserve + live + RECORD_OVERHEAD * keys;
            *self = Room { is_ample, ..Room::default() };
            return Verdict::Limit(u64::MAX);
        }
        self.is_ample = false;
        let level = *self.short_at.get_or_insert(live);
        let fits = free >= files.min(live + RECORD_OVERHEAD * keys) + BASE_RESERVE / 2;
        // Writes wait meanwhile, so a large store does this only when it has no other way on.
        let bearable = files <= LARGEST_COMPACTION || free < reserve;
        if fits && bearable && self.compacted_at.is_none_or(|then| live < then - then / 16) {
            self.compacted_at = Some(live);
            return Verdict::Compact;
        }
        Verdict::Limit(if free >= reserve { level } else { 0 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: u64 = 1 << 30;

    #[test]
    fn a_large_store_takes_puts_in_place_of_deletes_and_keeps_its_reserve() {
        let mut room = Room::default();
        let mut judge = |free, live| {
            room.judge(Usage { free: free * GIB, files: 80 * GIB, live: live * GIB, keys: 1000 })
        };
        assert_eq!(judge(20, 69), Verdict::Limit(u64::MAX));
        assert_eq!(judge(11, 70), Verdict::Limit(70 * GIB));
        assert_eq!(judge(9, 40), Verdict::Limit(70 * GIB));
        assert_eq!(judge(1, 50), Verdict::Limit(0));
        assert_eq!(judge(30, 50), Verdict::Limit(u64::MAX));
    }

    #[test]
    fn what_was_deleted_before_space_ran_short_is_compacted_away_once() {
        for files in [GIB / 16, 80 * GIB] {
            let mut room = Room::default();
            let emptied = Usage { free: GIB / 10, files, live: 0, keys: 0 };
            assert_eq!(room.judge(emptied), Verdict::Compact);
            assert_eq!(room.judge(emptied), Verdict::Limit(0));
            assert_eq!(room.judge(Usage { files: 0, ..emptied }), Verdict::Limit(u64::MAX));
        }
    }
}
