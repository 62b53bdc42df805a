//! Changes to a running ring's settings. Of two to one setting, the later holds.

use std::{mem::discriminant, time::Duration};

use crate::{DEFAULT_TRANSFER_RATE, Settings, settings::MAX_REPLICAS};

/// A setting that can be changed while the ring runs, with its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Setting {
    /// [`Settings::replicas`]. Successor lists grow to fit.
    Replicas(usize),
    /// [`Settings::repair_delay`].
    RepairDelay(Duration),
    /// [`Settings::forget_after`].
    ForgetAfter(Option<Duration>),
    /// The bytes a second that each peer may copy to others.
    Throttle(Option<u64>),
}

/// One change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Amendment {
    /// Above that of every change that its maker knew of.
    pub serial: u64,
    /// The new value.
    pub setting: Setting,
}

/// The latest change to each setting that has had one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Amendments(pub Vec<Amendment>);

impl Amendments {
    /// Takes in the changes of `other` that are later.
    pub fn merge(&mut self, other: &Amendments) {
        for &new in &other.0 {
            match self
                .0
                .iter_mut()
                .find(|old| discriminant(&old.setting) == discriminant(&new.setting))
            {
                Some(old) => *old = new.max(*old),
                None => self.0.push(new),
            }
        }
        self.0.sort_by_key(|amendment| amendment.setting);
    }

    /// A change that follows all of these.
    pub fn next(&self, setting: Setting) -> Amendments {
        let latest = self.0.iter().map(|amendment| amendment.serial).max().unwrap_or(0);
        Amendments(vec![Amendment { serial: latest.saturating_add(1), setting }])
    }

    /// The founder's `settings` with these changes.
    pub fn over(&self, mut settings: Settings) -> Settings {
        for amendment in &self.0 {
            match amendment.setting {
                Setting::Replicas(replicas) => settings.replicas = replicas.clamp(1, MAX_REPLICAS),
                Setting::RepairDelay(delay) => settings.repair_delay = delay,
                Setting::ForgetAfter(delay) => settings.forget_after = delay,
                Setting::Throttle(_) => {}
            }
        }
        // An owner finds its voters in its successor list.
        if !self.0.is_empty() && settings.successors < settings.voters() - 1 {
            settings.successors = 2 * settings.replicas;
        }
        settings
    }

    /// The limit on each peer's transfers.
    pub fn throttle(&self) -> Option<u64> {
        let amended = self.0.iter().find_map(|amendment| match amendment.setting {
            Setting::Throttle(rate) => Some(rate),
            _ => None,
        });
        amended.unwrap_or(Some(DEFAULT_TRANSFER_RATE))
    }
}
