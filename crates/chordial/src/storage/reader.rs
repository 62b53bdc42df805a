//! Reads records from the store. Any number of threads may do so at once.

use std::{collections::BTreeMap, sync::Arc};

use chordial_core::{DiskError, Id, Range, Record};
use parking_lot::RwLock;

use super::{changes::Changes, tree::Tree};

#[derive(Clone)]
pub(crate) struct Reader {
    /// `None` once the store is closed.
    pub(super) tree: Arc<RwLock<Option<Tree>>>,
    /// What is in the log, and not in the tree yet.
    pub(super) logged: Arc<RwLock<Changes>>,
}

impl Reader {
    /// All the records in `ranges`.
    pub fn read(&self, ranges: &[Range]) -> Result<Vec<(Id, Record)>, DiskError> {
        // The log comes first, since it is emptied only after the tree has been written.
        let mut found = BTreeMap::new();
        for range in ranges {
            let logged = self.logged.read();
            found.extend(logged.records.range(range.ids()).map(|(&id, new)| (id, new.clone())));
        }
        let tree = self.tree.read();
        let tree = tree.as_ref().ok_or_else(|| DiskError::Io("the store is closed".into()))?;
        for &range in ranges {
            tree.read(range, &mut found)?;
        }
        Ok(found.into_iter().filter_map(|(id, record)| Some((id, record?))).collect())
    }
}
