//! The options that all experiments take.

use std::path::PathBuf;

use anyhow::Result;
use chordial::Settings;
use clap::Args;

use super::results::Results;
use crate::{output::Out, settings::RingSettings};

#[derive(Args)]
pub struct Common {
    /// The sizes of ring to run, such as 64,1024
    #[arg(long, value_delimiter = ',', value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=100_000))]
    pub(super) peers: Vec<u32>,
    /// The same seed gives the same run
    #[arg(long, default_value_t = 1)]
    pub(super) seed: u64,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    /// Also draw the results
    #[arg(long, value_name = "FILE.svg")]
    pub(super) plot: Option<PathBuf>,
    #[command(flatten)]
    pub(super) ring: RingSettings,
}

impl Common {
    pub(super) fn sizes(&self, default: usize) -> Vec<usize> {
        if self.peers.is_empty() {
            vec![default]
        } else {
            self.peers.iter().map(|&peers| peers as usize).collect()
        }
    }

    pub(super) fn settings(&self) -> Result<Settings> {
        let settings = self.ring.over(Settings::default());
        settings.validate().map_err(chordial::Error::from)?;
        Ok(settings)
    }

    pub(super) fn results(&self, out: &Out) -> Results {
        Results::new(out, self.csv, self.plot.clone())
    }
}
