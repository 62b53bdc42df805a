//! The views that replies have brought. A stale one costs a redirect and nothing else.

use std::collections::BTreeMap;

use crate::{Id, View};

const CAPACITY: usize = 16_384;

#[derive(Default)]
pub(super) struct ViewCache {
    /// Disjoint, and keyed by their last id.
    views: BTreeMap<Id, View>,
}

impl ViewCache {
    pub fn get(&self, id: Id) -> Option<&View> {
        let (_, view) = self.views.range(id..).next()?;
        view.range.contains(id).then_some(view)
    }

    pub fn insert(&mut self, view: View) {
        while let Some((&last, next)) = self.views.range(view.range.first()..).next()
            && (next.range.overlap(view.range).is_some() || self.views.len() >= CAPACITY)
        {
            // Ids are hashes, so dropping a neighbour is as good as dropping at random.
            self.views.remove(&last);
        }
        if self.views.len() < CAPACITY {
            self.views.insert(view.range.last(), view);
        }
    }

    pub fn evict(&mut self, id: Id) {
        if let Some(last) = self.get(id).map(|view| view.range.last()) {
            self.views.remove(&last);
        }
    }

    pub fn views(&self) -> impl Iterator<Item = &View> {
        self.views.values()
    }
}
