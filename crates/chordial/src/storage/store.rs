//! Batches go to the [log](super::log) while it has room, and then all together to the
//! [tree](super::tree).

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    sync::Arc,
};

use chordial_core::{Batch, Rows};
use parking_lot::RwLock;

use super::{
    changes::Changes,
    errors::failure,
    log::Log,
    reader::Reader,
    rewrite::{self, Rewrite},
    tree::{Position, Tree},
};
use crate::platform::{FileExt, private_file};
use crate::{Error, Result};

/// A rewrite holds later writes in memory, so it is given up after this many bytes of them.
const MOST_DURING_REWRITE: u64 = 64 << 20;

/// The batch that takes the log to the tree waits about a microsecond for each change in it. A
/// full log of deletes would hold requests up for tens of milliseconds.
const MOST_LOGGED_CHANGES: usize = 2048;

pub(super) struct Store {
    folder: PathBuf,
    cache: u64,
    rewrite: Option<Rewrite>,
    pub reader: Reader,
    log: Log,
    /// A damaged log or journal looks like one that was torn by a crash, whose rest is dropped.
    /// That would forget acknowledged writes and votes, so this file keeps count outside them.
    synced: File,
    pub batches: u64,
    /// The bytes written since the store was opened.
    pub written: u64,
}

impl Store {
    pub fn open(folder: &Path, cache: u64) -> Result<(Store, Rows)> {
        let unusable = |error| failure(folder, error);
        let failed = |source| Error::Folder { folder: folder.to_owned(), source };
        rewrite::put_in_place(folder)
            .and_then(|()| rewrite::remove_leftovers(folder))
            .map_err(failed)?;
        let tree = Tree::open(&folder.join("store"), cache).map_err(unusable)?;
        let position = tree.position().map_err(unusable)?;
        let (log, entries) = Log::open(&folder.join("log"), position.round).map_err(failed)?;
        let batches = position.batches + entries.len() as u64;
        let mut logged = Changes::default();
        for entry in entries {
            logged.extend(entry);
        }
        let rows = tree.rows(&logged).map_err(unusable)?;

        let synced = private_file(&folder.join("synced")).map_err(failed)?;
        let count = fs::read(folder.join("synced")).map_err(failed)?;
        let expected = count.first_chunk().map_or(0, |&bytes| u64::from_le_bytes(bytes));
        if expected > batches {
            let missing = expected - batches;
            return Err(Error::damaged(format!("the last {missing} synced batches are missing")));
        }
        let reader = Reader {
            tree: Arc::new(RwLock::new(Some(tree))),
            logged: Arc::new(RwLock::new(logged)),
        };
        let folder = folder.to_owned();
        Ok((Store { folder, cache, rewrite: None, reader, log, synced, batches, written: 0 }, rows))
    }

    fn tree(&self) -> Tree {
        self.reader.tree.read().clone().expect("a store that has failed is not used again")
    }

    /// The bytes that compaction may have to rewrite.
    pub fn size(&self) -> u64 {
        self.tree().size()
    }

    /// Writes all of a batch or none, and syncs it.
    pub fn write(&mut self, batch: Batch) -> fjall::Result<()> {
        let changes = Changes::from(batch);
        let bytes = changes.bytes();
        self.batches += 1;
        self.written += bytes;
        self.rewrite.take_if(|rewrite| {
            rewrite.add(&changes);
            rewrite.bytes_since > MOST_DURING_REWRITE
        });
        if self.log.takes(bytes) && self.reader.logged.read().count() < MOST_LOGGED_CHANGES {
            self.log.append(&changes)?;
            self.reader.logged.write().extend(changes);
        } else {
            self.reader.logged.write().extend(changes);
            let position = self.next_position();
            self.tree().commit(&self.reader.logged.read(), position)?;
            self.empty_log(position);
        }
        Ok(self.synced.write_all_at(&self.batches.to_le_bytes(), 0)?)
    }

    fn next_position(&self) -> Position {
        Position { batches: self.batches, round: rand::random() }
    }

    /// The tree has got to `position`.
    fn empty_log(&mut self, position: Position) {
        self.log.restart(position.round);
        let _freed_once_unlocked = std::mem::take(&mut *self.reader.logged.write());
    }

    /// Starts to rewrite the tree without what has been deleted, in the background.
    pub fn begin_rewrite(&mut self) {
        if self.rewrite.is_none() {
            let logged = self.reader.logged.read().clone();
            self.rewrite = Some(Rewrite::begin(&self.folder, self.tree(), logged));
        }
    }

    pub fn is_rewriting(&self) -> bool {
        self.rewrite.is_some()
    }

    /// Whether a rewrite can be finished without waiting.
    pub fn has_rewritten(&self) -> bool {
        self.rewrite.as_ref().is_some_and(Rewrite::has_copied)
    }

    /// Waits for the rewrite, if there is one, and changes to its tree.
    pub fn finish_rewrite(&mut self) -> fjall::Result<()> {
        let Some(rewrite) = self.rewrite.take() else { return Ok(()) };
        let position = self.next_position();
        rewrite.complete(position)?;
        let mut tree = self.reader.tree.write();
        *tree = None;
        rewrite::put_in_place(&self.folder)?;
        *tree = Some(Tree::open(&self.folder.join("store"), self.cache)?);
        drop(tree);
        self.empty_log(position);
        Ok(rewrite::remove_leftovers(&self.folder)?)
    }
}

impl Drop for Store {
    /// Waits for the reads that are under way, so that the folder can be opened again at once.
    fn drop(&mut self) {
        self.rewrite = None;
        *self.reader.tree.write() = None;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use chordial_core::{Id, Range, Record, Slot};
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    fn open(folder: &Path) -> Store {
        Store::open(folder, 1 << 20).unwrap().0
    }

    fn write(store: &mut Store, key: &[u8], value: &[u8]) {
        let records = [(Id::of(key), Some(Record::new(key, value)))].into();
        store.write(Batch { records, ..Batch::default() }).unwrap();
    }

    fn keys(store: &Store) -> Vec<Vec<u8>> {
        let records = store.reader.read(&[Range::ALL]).unwrap();
        itertools::sorted(records.iter().map(|(_, record)| record.key().to_vec())).collect()
    }

    fn any_file_holds(folder: &Path, bytes: &[u8]) -> bool {
        let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        paths
            .filter(|path| path.is_file())
            .any(|path| fs::read(path).unwrap().windows(bytes.len()).any(|window| window == bytes))
    }

    #[test]
    fn it_has_what_was_written_through_rounds_of_the_log_rewrites_and_restarts() {
        let folder = tempfile::tempdir().unwrap();
        let rng = &mut StdRng::seed_from_u64(1);
        let (mut records, mut rows) = (BTreeMap::new(), BTreeMap::new());
        let mut store = open(folder.path());
        for step in 0..400u32 {
            let key = [rng.random_range(0..30u8)];
            let value = step.to_le_bytes().repeat([1, 1, 25_000, 40_000][rng.random_range(0..4)]);
            let record = rng.random_bool(0.8).then(|| Record::new(&key, &value));
            let slot = Slot::Transport(rng.random_range(0..5));
            let row = rng.random_bool(0.5).then(|| step.to_le_bytes().to_vec());
            records.insert(Id::of(&key), record.clone());
            rows.insert(slot, row.clone());
            let batch =
                Batch { records: [(Id::of(&key), record)].into(), rows: [(slot, row)].into() };
            store.write(batch).unwrap();
            match rng.random_range(0..40) {
                0 | 1 => store.begin_rewrite(),
                2 | 3 => store.finish_rewrite().unwrap(),
                4 => {
                    drop(store);
                    let (again, found) = Store::open(folder.path(), 1 << 20).unwrap();
                    let expected =
                        rows.iter().filter_map(|(slot, row)| Some((slot, row.as_ref()?)));
                    assert!(found.0.iter().eq(expected));
                    store = again;
                }
                _ => {}
            }
            let live = records.iter().filter_map(|(&id, record)| Some((id, record.clone()?)));
            assert!(store.reader.read(&[Range::ALL]).unwrap().into_iter().eq(live), "step {step}");
        }
    }

    #[test]
    fn many_deletes_go_to_the_tree_a_few_at_a_time() {
        let folder = tempfile::tempdir().unwrap();
        let mut store = open(folder.path());
        for first in (0..10_000u128).step_by(500) {
            let records = (first..first + 500).map(|id| (id.into(), None)).collect();
            store.write(Batch { records, ..Batch::default() }).unwrap();
            assert!(store.reader.logged.read().count() < MOST_LOGGED_CHANGES + 500);
        }
    }

    #[test]
    fn an_entry_that_a_crash_has_torn_is_dropped_and_written_over() {
        let folder = tempfile::tempdir().unwrap();
        let (log, synced) = (folder.path().join("log"), folder.path().join("synced"));
        let mut store = open(folder.path());
        write(&mut store, b"a", b"in the tree");
        write(&mut store, b"b", b"in the log");
        let count = fs::read(&synced).unwrap();
        write(&mut store, b"c", b"torn");
        drop(store);
        fs::write(synced, count).unwrap();
        private_file(&log).unwrap().set_len(log.metadata().unwrap().len() - 2).unwrap();

        let mut store = open(folder.path());
        write(&mut store, b"d", b"in the tree");
        write(&mut store, b"e", b"in the log");
        drop(store);
        assert_eq!(keys(&open(folder.path())), [b"a", b"b", b"d", b"e"]);
    }

    #[test]
    fn a_crash_at_any_step_of_a_rewrite_loses_nothing() {
        for renames in 0..3 {
            let folder = tempfile::tempdir().unwrap();
            let path = |name| folder.path().join(name);
            let mut store = open(folder.path());
            write(&mut store, b"a", b"in the tree");
            write(&mut store, b"b", b"in the log");
            store.begin_rewrite();
            write(&mut store, b"c", b"meanwhile");
            store.rewrite.take().unwrap().complete(store.next_position()).unwrap();
            drop(store);
            match renames {
                0 => fs::rename(path("store.next"), path("store.new")).unwrap(),
                1 => {}
                _ => fs::rename(path("store"), path("store.old")).unwrap(),
            }
            assert_eq!(keys(&open(folder.path())), [b"a", b"b", b"c"]);
            assert!(
                ["store.new", "store.next", "store.old"].iter().all(|name| !path(name).exists())
            );
        }
    }

    #[test]
    fn nothing_is_written_compressed_although_fjall_could() {
        let folder = tempfile::tempdir().unwrap();
        let mut store = open(folder.path());
        let (small, large) = ([b's'; 8 << 10], vec![b'l'; 256 << 10]);
        write(&mut store, b"small", &small);
        write(&mut store, b"large", &large);
        assert!(any_file_holds(&folder.path().join("store"), &small), "the journal");
        store.begin_rewrite();
        store.finish_rewrite().unwrap();
        drop(store);
        let keyspace = folder.path().join("store/keyspaces/1");
        assert!(any_file_holds(&keyspace.join("tables"), &small), "the tables");
        assert!(any_file_holds(&keyspace.join("blobs"), &large), "the large values");
    }
}
