//! A disk that holds exactly the batches that were written to it.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
};

use chordial_core::{Batch, Disk, DiskError, Id, Range, Record, Rows, Scan};

/// A copy of a host's data folder.
#[derive(Clone, Default)]
pub struct Folder {
    records: BTreeMap<Id, Record>,
    rows: Rows,
}

#[derive(Clone, Default)]
pub(crate) struct SimDisk(Arc<Mutex<Folder>>);

impl SimDisk {
    fn contents(&self) -> MutexGuard<'_, Folder> {
        self.0.lock().expect("one thread uses a world")
    }

    pub fn holding(folder: Folder) -> SimDisk {
        SimDisk(Arc::new(Mutex::new(folder)))
    }

    pub fn copy(&self) -> Folder {
        self.contents().clone()
    }

    pub fn open(&self) -> (Box<dyn Disk>, Rows) {
        (Box::new(self.clone()), self.contents().rows.clone())
    }

    pub fn write(&self, batch: Batch) {
        let mut contents = self.contents();
        apply(&mut contents.records, batch.records);
        apply(&mut contents.rows.0, batch.rows);
    }
}

fn apply<K: Ord, V>(stored: &mut BTreeMap<K, V>, changes: BTreeMap<K, Option<V>>) {
    for (key, change) in changes {
        match change {
            Some(value) => stored.insert(key, value),
            None => stored.remove(&key),
        };
    }
}

impl Disk for SimDisk {
    fn get(&self, id: Id) -> Result<Option<Record>, DiskError> {
        Ok(self.contents().records.get(&id).cloned())
    }

    fn scan(&self, range: Range) -> Scan<'_> {
        let mut rest = Some(range);
        Box::new(std::iter::from_fn(move || {
            let contents = self.contents();
            let (&id, record) = contents.records.range(rest?.ids()).next()?;
            rest = range.after(id);
            Some(Ok((id, record.clone())))
        }))
    }
}
