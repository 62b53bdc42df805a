//! What every peer of a ring agrees on, and the protocol's limits.

use std::time::Duration;

use crate::{MAX_BITS, Notation};

/// The longest key, in bytes.
pub const MAX_KEY: usize = 1024;
/// The longest value, in bytes.
pub const MAX_VALUE: usize = 4 << 20;
/// The most positions that one peer may take.
pub const MAX_POSITIONS: usize = 1024;
pub(crate) const MAX_REPLICAS: usize = 7;

/// The settings of a ring. Its founder chooses them, and they travel in the ticket. Some can be
/// [changed](crate::Setting) later.
///
/// More may be added, so start from [`Settings::default`] or [`Settings::textbook`]:
/// `Settings { replicas: 2, ..Settings::default() }`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings {
    /// How many peers hold each key.
    pub replicas: usize,
    /// How many positions a peer takes per unit of weight.
    pub positions: usize,
    /// How many distinct peers a successor list holds, and a predecessor list.
    pub successors: usize,
    /// How lookups are routed.
    pub routing: Routing,
    /// How long a range waits for a missing replica before it copies to another peer.
    pub repair_delay: Duration,
    /// If set, a range that is blocked for this long restarts from the best copy left.
    pub forget_after: Option<Duration>,
    /// If set, the ring is [numbered](Notation) with this many bits, as the paper's figures are.
    pub bits: Option<u32>,
    #[doc(hidden)]
    pub more: More,
}

/// Keeps callers from listing all of the settings. Unlike `#[non_exhaustive]`, it allows `..`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct More(());

/// The two settings of the one router.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Routing {
    /// Both directions, every position of every known peer, near peers first, views cached.
    Tuned,
    /// Chord as published: clockwise, fingers at powers of two, random positions, no cache.
    Textbook,
}

impl Default for Settings {
    fn default() -> Settings {
        Settings {
            replicas: 3,
            positions: 16,
            successors: 6,
            routing: Routing::Tuned,
            repair_delay: Duration::from_secs(60),
            forget_after: None,
            bits: None,
            more: More(()),
        }
    }
}

/// A setting outside its bounds.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{name} must be from {min} to {max}, not {value}")]
pub struct BadSetting {
    name: &'static str,
    value: usize,
    min: usize,
    max: usize,
}

impl Settings {
    /// Chord as published, with one position a peer.
    pub fn textbook() -> Settings {
        Settings { positions: 1, routing: Routing::Textbook, ..Settings::default() }
    }

    /// How the ring's ids are written.
    pub fn notation(&self) -> Notation {
        Notation { bits: self.bits }
    }

    /// How many peers decide a range's next view.
    pub fn voters(&self) -> usize {
        2 * self.replicas - 1
    }

    /// How many positions a peer of this weight takes.
    pub(crate) fn position_count(&self, weight: f64) -> usize {
        ((self.positions as f64 * weight).round() as usize).clamp(1, MAX_POSITIONS)
    }

    /// Checks that a ring can store data with these settings.
    pub fn validate(&self) -> Result<(), BadSetting> {
        let within = |name, value, min, max| {
            (min..=max).contains(&value).then_some(()).ok_or(BadSetting { name, value, min, max })
        };
        within("replicas", self.replicas, 1, MAX_REPLICAS)?;
        within("positions", self.positions, 1, 256)?;
        within("bits", self.bits.unwrap_or(1) as usize, 1, MAX_BITS as usize)?;
        // An owner finds its voters in its successor list.
        within("successors", self.successors, (self.voters() - 1).max(1), 64)
    }
}
