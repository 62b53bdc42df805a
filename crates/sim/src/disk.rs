//! A disk that holds exactly the batches that were written to it.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
};

use chordial_core::{Batch, Disk, DiskError, Id, Range, Record, Rows, Scan, wire};

use crate::Release;

/// A copy of a host's data folder.
#[derive(Clone, Default)]
pub struct Folder {
    records: BTreeMap<Id, Record>,
    /// By their encoded slots, as on a real disk.
    rows: BTreeMap<Vec<u8>, Vec<u8>>,
}

impl Folder {
    fn load_rows(&self) -> Rows {
        let mut rows = Rows::default();
        for (key, value) in &self.rows {
            rows.load(key, value);
        }
        rows
    }

    /// How many of its rows this release passes over.
    pub fn unknown_rows(&self) -> usize {
        self.rows.len() - self.load_rows().0.len()
    }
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
        (Box::new(self.clone()), self.contents().load_rows())
    }

    pub fn write(&self, batch: Batch, release: Release) {
        let mut contents = self.contents();
        apply(&mut contents.records, batch.records);
        let encoded = |(slot, row): (_, Option<_>)| {
            (wire::encode(&slot), row.map(|row| release.extended(row)))
        };
        apply(&mut contents.rows, batch.rows.into_iter().map(encoded));
        contents.rows.extend(release.novelty().map(|key| (key, b"a new row".into())));
    }
}

fn apply<K: Ord, V>(
    stored: &mut BTreeMap<K, V>,
    changes: impl IntoIterator<Item = (K, Option<V>)>,
) {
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
