//! A small file that takes small batches, and is written over again and again.
//!
//! Syncing blocks that a file has already costs one write, where a growing journal also has its
//! size and its extents written. And most of a small batch is rows that the next one replaces, so
//! the tree is spared those.
//!
//! An entry is a 32-bit length, a 64-bit checksum and the encoded [`Changes`]. Each *round* of the
//! file seeds its checksums at random, so nothing that an earlier one left can pass for an entry.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use bytes::Buf;
use chordial_core::wire;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::changes::Changes;
use crate::platform::{FileExt, private_file};

const SIZE: u64 = 1 << 20;
/// Writing a larger batch twice would cost more than it saves.
const LARGEST_BATCH: u64 = 128 << 10;
const HEADER: usize = 12;

pub(super) struct Log {
    file: File,
    round: u64,
    used: u64,
}

impl Log {
    /// Returns the entries of `round` too. It takes no more until it is [restarted](Log::restart).
    pub fn open(path: &Path, round: u64) -> io::Result<(Log, Vec<Changes>)> {
        let mut file = private_file(path)?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        let mut rest = &bytes[..];
        let entries = std::iter::from_fn(|| take_entry(&mut rest, round)).collect();
        Ok((Log { file, round, used: SIZE }, entries))
    }

    pub fn takes(&self, bytes: u64) -> bool {
        bytes <= LARGEST_BATCH && self.used + bytes <= SIZE
    }

    /// Writes and syncs an entry.
    pub fn append(&mut self, changes: &Changes) -> io::Result<()> {
        let mut entry = vec![0; HEADER];
        wire::encode_into(changes, &mut entry);
        let (header, body) = entry.split_at_mut(HEADER);
        header[..4].copy_from_slice(&(body.len() as u32).to_le_bytes());
        header[4..].copy_from_slice(&xxh3_64_with_seed(body, self.round).to_le_bytes());
        self.file.write_all_at(&entry, self.used)?;
        self.used += entry.len() as u64;
        self.file.sync_data()
    }

    /// The tree has all entries, and the number of the next `round`.
    pub fn restart(&mut self, round: u64) {
        (self.round, self.used) = (round, 0);
    }
}

fn take_entry(rest: &mut &[u8], round: u64) -> Option<Changes> {
    let (length, checksum) = (rest.try_get_u32_le().ok()?, rest.try_get_u64_le().ok()?);
    let body = rest.split_off(..length as usize)?;
    (xxh3_64_with_seed(body, round) == checksum).then(|| wire::decode(body).ok())?
}
