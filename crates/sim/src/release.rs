//! Stands in for a later release of Chordial, to show that this one can share a ring with it.
//!
//! It runs the same core. But it adds a field to every message and stored row, sends a kind of
//! message that does not exist yet, and stores a kind of row that does not either.

use chordial_core::{
    Message,
    wire::{self, Extension, Versions},
};

/// Past the end of every enum of this release.
const NEW_VARIANT: u32 = 200;

/// Which release a host runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Release {
    /// This one.
    #[default]
    Current,
    /// The one after it.
    Later,
}

impl Release {
    pub(crate) fn versions(self) -> Versions {
        let latest = Versions::OURS.latest + u32::from(self == Release::Later);
        Versions { latest, ..Versions::OURS }
    }

    /// The frames that it puts on a link for `message`.
    pub(crate) fn frames(self, message: &Message) -> Vec<Vec<u8>> {
        let frame = self.extended(wire::encode(message));
        self.novelty().into_iter().chain([frame]).collect()
    }

    /// A frame or a row as it writes it.
    pub(crate) fn extended(self, mut bytes: Vec<u8>) -> Vec<u8> {
        if self == Release::Later {
            wire::encode_into(&Extension { tag: 9, bytes: b"a new field".into() }, &mut bytes);
        }
        bytes
    }

    /// A frame, or the key of a row, of a kind that only it knows.
    pub(crate) fn novelty(self) -> Option<Vec<u8>> {
        (self == Release::Later).then(|| wire::encode(&(NEW_VARIANT, "news")))
    }
}
