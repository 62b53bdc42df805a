//! The flags for a ring's settings.

use chordial::Settings;
use clap::Args;
use serde::Deserialize;

use crate::values::parsed;

#[derive(Args, Clone, Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[command(next_help_heading = "Ring settings (chosen by the founder)")]
pub struct RingSettings {
    /// Copies of each key [default: 3]
    #[arg(long, value_name = "N")]
    replicas: Option<usize>,
    /// Positions a peer takes per unit of weight [default: 16; 1 with --textbook]
    #[arg(long, value_name = "N")]
    positions: Option<usize>,
    /// Distinct peers in a successor list [default: 6, or twice the replicas]
    #[arg(long, value_name = "N")]
    successors: Option<usize>,
    /// Route as the Chord paper does: clockwise, powers of two, no cache
    #[arg(long)]
    textbook: bool,
    /// Restart a range from the best copy left once it has been blocked this long [default: never]
    #[arg(long, value_name = "DURATION")]
    #[serde(deserialize_with = "parsed")]
    forget_after: Option<humantime::Duration>,
    /// How long to wait for a missing replica before making a new copy [default: 60s; 2s in a
    /// testnet]
    #[arg(long, value_name = "DURATION")]
    #[serde(deserialize_with = "parsed")]
    repair_delay: Option<humantime::Duration>,
}

impl RingSettings {
    pub fn is_given(&self) -> bool {
        *self != RingSettings::default()
    }

    /// `base` with whatever was given here.
    pub fn over(&self, base: Settings) -> Settings {
        let Settings { routing, positions, .. } =
            if self.textbook { Settings::textbook() } else { base };
        let replicas = self.replicas.unwrap_or(base.replicas);
        Settings {
            replicas,
            routing,
            positions: self.positions.unwrap_or(positions),
            successors: self
                .successors
                .unwrap_or(base.successors.max(self.replicas.unwrap_or(0).saturating_mul(2))),
            forget_after: self.forget_after.map(Into::into).or(base.forget_after),
            repair_delay: self.repair_delay.map_or(base.repair_delay, Into::into),
            ..base
        }
    }
}
