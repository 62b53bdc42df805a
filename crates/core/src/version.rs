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

/// At a fixed width, so that versions sort as text in the order of their writes.
impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Epoch { lineage: Lineage { generation, id }, number } = self.epoch;
        write!(f, "{generation:08x}-{id:08x}-{number:016x}-{:016x}", self.seq)
    }
}

impl fmt::Debug for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{:x}", self.epoch, self.seq)
    }
}

/// Names one holding of a lock. A later holder has a greater fence.
///
/// It displays as 60 decimal digits, which sort the same as text and as a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Fence(Version);

/// The fence of whoever took their place in a lock's queue with this write.
impl From<Version> for Fence {
    fn from(version: Version) -> Fence {
        Fence(version)
    }
}

impl fmt::Display for Fence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Epoch { lineage: Lineage { generation, id }, number } = self.0.epoch;
        write!(f, "{generation:010}{id:010}{number:020}{:020}", self.0.seq)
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn version() -> impl Strategy<Value = Version> {
        let part = || prop_oneof![0..3u64, 9..17u64, any::<u64>()];
        (part(), part(), part(), part()).prop_map(|(generation, id, number, seq)| {
            let lineage = Lineage { generation: generation as u32, id: id as u32 };
            Version { epoch: Epoch { lineage, number }, seq }
        })
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn versions_and_fences_sort_as_text(a in version(), b in version()) {
            prop_assert_eq!(a.to_string().cmp(&b.to_string()), a.cmp(&b));
            prop_assert_eq!(Fence(a).to_string().cmp(&Fence(b).to_string()), a.cmp(&b));
        }

        #[test]
        fn both_forms_of_a_version_are_read(version in version()) {
            prop_assert_eq!(version.to_string().parse(), Ok(version));
            prop_assert_eq!(format!("{version:?}").parse(), Ok(version));
        }
    }
}
