//! The keys of a group in their order, for the groups that are being listed.
//!
//! Records are stored in the order of their ids, which are hashes. An owner reads a group once to sort
//! it, and keeps the index up to date from then on. Nothing is lost if an index is dropped.

use std::{collections::BTreeMap, ops::Bound};

use crate::{Id, Range, Record, Version, group::block, store::Store};

const MAX_BYTES: usize = 64 << 20;
/// So many are kept whatever their size, or two large groups would keep evicting each other.
const LEAST_KEPT: usize = 4;
/// About what a key, or an index, costs beyond its bytes.
const ENTRY_BYTES: usize = 96;
const READ_AT_ONCE: usize = 1 << 20;

#[derive(Clone, Copy)]
pub(super) struct Indexed {
    pub id: Id,
    pub version: Version,
    /// That of its record.
    pub size: usize,
}

pub(super) struct Index {
    /// The group's name, once a key has been seen.
    pub group: Box<[u8]>,
    keys: BTreeMap<Box<[u8]>, Indexed>,
    unread: Option<Range>,
    bytes: usize,
}

impl Index {
    pub fn from(&self, start: Bound<&[u8]>) -> impl Iterator<Item = (&[u8], Indexed)> {
        self.keys.range::<[u8], _>((start, Bound::Unbounded)).map(|(key, &at)| (&**key, at))
    }

    fn insert(&mut self, id: Id, record: &Record) {
        if self.group.is_empty() {
            self.group = record.group().unwrap_or_default().into();
        }
        let indexed = Indexed { id, version: record.version(), size: record.as_ref().len() };
        if self.keys.insert(record.key().into(), indexed).is_none() {
            self.bytes += ENTRY_BYTES + record.key().len();
        }
    }

    fn remove(&mut self, key: &[u8]) {
        if self.keys.remove(key).is_some() {
            self.bytes -= ENTRY_BYTES + key.len();
        }
    }

    fn read(&mut self, store: &Store) -> Result<(), Range> {
        while let Some(unread) = self.unread {
            let piece = store.extent(unread, READ_AT_ONCE);
            if !store.knows(piece) {
                return Err(piece);
            }
            for (id, record) in store.scan(piece).filter(|(_, record)| record.is_member()) {
                self.insert(id, record);
            }
            self.unread = unread.after(piece.last());
        }
        Ok(())
    }
}

#[derive(Default)]
pub(in crate::replication) struct Indexes {
    by_head: BTreeMap<Id, Index>,
    bytes: usize,
}

impl Indexes {
    /// The group's index, or the ids that must be in memory for it to get any further.
    pub(super) fn complete(&mut self, store: &Store, head: Id) -> Result<&Index, Range> {
        self.by_head.entry(head).or_insert_with(|| {
            self.bytes += ENTRY_BYTES;
            let unread = Some(block(head));
            Index { group: Box::default(), keys: BTreeMap::new(), unread, bytes: ENTRY_BYTES }
        });
        self.change(head, |index| index.read(store)).expect("it was just made")?;
        Ok(&self.by_head[&head])
    }

    /// The owner has put `new` in the place of `old`.
    pub(super) fn on_write(&mut self, id: Id, old: Option<&Record>, new: Option<&Record>) {
        self.change(block(id).first(), |index| match (old, new) {
            (_, Some(new)) if new.is_member() => index.insert(id, new),
            (Some(old), _) => index.remove(old.key()),
            (None, _) => {}
        });
    }

    /// Another owner may have changed these groups.
    pub fn forget(&mut self, range: Range) {
        let dropped = self.by_head.extract_if(range.ids(), |_, _| true);
        self.bytes -= dropped.map(|(_, index)| index.bytes).sum::<usize>();
    }

    fn change<T>(&mut self, head: Id, change: impl FnOnce(&mut Index) -> T) -> Option<T> {
        let index = self.by_head.get_mut(&head)?;
        self.bytes -= index.bytes;
        let result = change(index);
        self.bytes += index.bytes;
        while self.bytes > MAX_BYTES && self.by_head.len() > LEAST_KEPT {
            // Ids are hashes, so dropping a neighbour is as good as dropping at random.
            let mut others = self.by_head.range(head..).skip(1).chain(&self.by_head);
            let (&neighbour, _) = others.next().expect("several are kept");
            self.forget(neighbour.into());
        }
        Some(result)
    }
}
