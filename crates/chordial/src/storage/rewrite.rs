//! Copies what is live to a new tree, which then takes the place of the old.
//!
//! ```text
//! store.new    the copy, while it is made. A crash discards it
//! store.next   the copy, complete. From here on a crash finishes the change
//! store.old    the old tree, until it is deleted
//! ```

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::JoinHandle,
};

use super::{
    changes::Changes,
    tree::{Position, Tree},
};

pub(super) struct Rewrite {
    folder: PathBuf,
    copying: Option<JoinHandle<fjall::Result<Tree>>>,
    cancelled: Arc<AtomicBool>,
    /// What has been written since the copy began, and may be missing from it.
    since: Changes,
    pub bytes_since: u64,
}

impl Rewrite {
    /// `logged` is what `tree` lacks.
    pub fn begin(folder: &Path, tree: Tree, logged: Changes) -> Rewrite {
        let (path, cancelled) = (folder.join("store.new"), Arc::<AtomicBool>::default());
        let (later, is_cancelled) = (logged.clone(), cancelled.clone());
        let copying = std::thread::spawn(move || {
            crate::platform::private_folders().create(&path)?;
            let copy = Tree::open(&path, 0)?;
            tree.copy(&copy, &later, &is_cancelled).map(|()| copy)
        });
        Rewrite {
            folder: folder.to_owned(),
            copying: Some(copying),
            cancelled,
            since: logged,
            bytes_since: 0,
        }
    }

    pub fn add(&mut self, changes: &Changes) {
        self.bytes_since += changes.bytes();
        self.since.extend(changes.clone());
    }

    pub fn has_copied(&self) -> bool {
        self.copying.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Waits for the copy, and brings it up to `position`. It is then the store, to be [put in
    /// place](put_in_place).
    pub fn complete(mut self, position: Position) -> fjall::Result<()> {
        let copying = self.copying.take().expect("it is taken only here");
        let copy = copying.join().unwrap_or(Err(fjall::Error::Poisoned))?;
        copy.commit(&self.since, position)?;
        drop(copy);
        Ok(rename(&self.folder, "store.new", "store.next")?)
    }
}

impl Drop for Rewrite {
    fn drop(&mut self) {
        self.cancelled.store(true, Ordering::Relaxed);
        drop(self.copying.take().map(JoinHandle::join));
        if let Err(error) = remove_if_there(&self.folder.join("store.new")) {
            tracing::warn!(%error, "cannot remove an unfinished copy of the store");
        }
    }
}

/// Has a complete copy, if there is one, replace the tree. Neither may be open.
pub(super) fn put_in_place(folder: &Path) -> io::Result<()> {
    if !folder.join("store.next").try_exists()? {
        return Ok(());
    }
    if folder.join("store").try_exists()? {
        remove_if_there(&folder.join("store.old"))?;
        rename(folder, "store", "store.old")?;
    }
    rename(folder, "store.next", "store")
}

pub(super) fn remove_leftovers(folder: &Path) -> io::Result<()> {
    ["store.old", "store.new"].into_iter().try_for_each(|name| remove_if_there(&folder.join(name)))
}

fn rename(folder: &Path, from: &str, to: &str) -> io::Result<()> {
    fs::rename(folder.join(from), folder.join(to))?;
    File::open(folder)?.sync_all()
}

fn remove_if_there(path: &Path) -> io::Result<()> {
    if path.try_exists()? { fs::remove_dir_all(path) } else { Ok(()) }
}
