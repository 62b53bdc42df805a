//! Which releases can talk to each other.

use std::fmt;

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::codec::{Malformed, decode};

/// The versions of the protocol that one release speaks. Two peers exchange these at admission.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Versions {
    /// It rises when a release relies on something that earlier ones would skip.
    pub oldest: u32,
    /// It rises with each new message or variant.
    pub latest: u32,
}

impl Versions {
    /// Those of this release.
    pub const OURS: Versions = Versions { oldest: 2, latest: 2 };

    /// The version that a link between the two has, if there is one.
    pub fn in_common(self, other: Versions) -> Option<u32> {
        Some(self.latest.min(other.latest)).filter(|&both| both >= self.oldest.max(other.oldest))
    }

    /// Decodes a frame from a peer that speaks these versions. `None` is to be skipped: a later
    /// release may send what we cannot read, which from any other is an error.
    pub fn read<T: DeserializeOwned>(self, frame: &[u8]) -> Result<Option<T>, Malformed> {
        match decode(frame) {
            Err(_) if self.latest > Versions::OURS.latest => Ok(None),
            decoded => decoded.map(Some),
        }
    }
}

impl fmt::Display for Versions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Versions { oldest, latest } if oldest == latest => write!(f, "version {latest}"),
            Versions { oldest, latest } => write!(f, "versions {oldest} to {latest}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_has_the_latest_version_that_both_ends_speak() {
        let speaks = |oldest, latest| Versions { oldest, latest };
        assert_eq!(speaks(2, 4).in_common(speaks(3, 9)), Some(4));
        assert_eq!(speaks(2, 4).in_common(speaks(4, 4)), Some(4));
        assert_eq!(speaks(2, 4).in_common(speaks(5, 9)), None);
    }
}
