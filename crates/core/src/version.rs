//! Epochs order the views of an id, and versions its writes. Neither comes from a clock.

use std::{fmt, str::FromStr};

/// An unbroken chain of views. Founding starts one; so does restarting a blocked range.
/// Where two lineages meet, the greater takes over and the other is merged into it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lineage {
    pub(crate) generation: u32,
    pub(crate) id: u32,
}

/// The name of one view of an id. Later views have greater epochs, so an epoch can fence.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Epoch {
    pub(crate) lineage: Lineage,
    pub(crate) number: u64,
}

impl Epoch {
    pub(crate) fn next(self) -> Epoch {
        Epoch { number: self.number.saturating_add(1), ..self }
    }

    /// Whether `other` is this epoch or an earlier one of the same lineage.
    pub(crate) fn follows(self, other: Epoch) -> bool {
        self.lineage == other.lineage && self.number >= other.number
    }
}

/// The same order as a number, for fencing in other systems.
impl From<Epoch> for u128 {
    fn from(Epoch { lineage, number }: Epoch) -> u128 {
        u128::from(lineage.generation) << 96 | u128::from(lineage.id) << 64 | u128::from(number)
    }
}

impl From<u128> for Epoch {
    fn from(bits: u128) -> Epoch {
        let lineage = Lineage { generation: (bits >> 96) as u32, id: (bits >> 64) as u32 };
        Epoch { lineage, number: bits as u64 }
    }
}

impl fmt::Display for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}-{:x}-{:x}", self.lineage.generation, self.lineage.id, self.number)
    }
}

impl fmt::Debug for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Names one write to a key. A later write to that key has a greater version.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version {
    pub(crate) epoch: Epoch,
    pub(crate) seq: u64,
}

impl Version {
    /// The epoch of the view in which the write was made.
    pub fn epoch(self) -> Epoch {
        self.epoch
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{:x}", self.epoch, self.seq)
    }
}

impl fmt::Debug for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Text that is not a version.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not a version; pass one exactly as a get or a put returned it")]
pub struct BadVersion;

impl FromStr for Version {
    type Err = BadVersion;

    fn from_str(text: &str) -> Result<Version, BadVersion> {
        let [generation, id, number, seq] = text.trim().split('-').collect::<Vec<_>>()[..] else {
            return Err(BadVersion);
        };
        let short = |digits| u32::from_str_radix(digits, 16).map_err(|_| BadVersion);
        let long = |digits| u64::from_str_radix(digits, 16).map_err(|_| BadVersion);
        let lineage = Lineage { generation: short(generation)?, id: short(id)? };
        Ok(Version { epoch: Epoch { lineage, number: long(number)? }, seq: long(seq)? })
    }
}
