//! What a testnet is to be: its options, and from them each peer's name, zone and positions.
//!
//! The lab uses the same plan, so one seed gives the same ring there.

use std::time::Duration;

use chordial::{Id, Routing, Settings, testing::deal};
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// What kind of testnet to start.
#[derive(Clone, Debug)]
pub struct Options {
    /// How many peers, unless `ids` says.
    pub peers: usize,
    /// In a [numbered](Settings::bits) ring, where the peers sit. With none, the seed picks.
    pub ids: Vec<u32>,
    /// Decides the peers' positions.
    pub seed: u64,
    /// Whether they keep everything in memory, and not in data folders.
    pub memory: bool,
    /// The zones to deal the peers into, in turn.
    pub zones: Vec<String>,
    /// The ring's settings.
    pub settings: Settings,
    /// The round trip between any two peers. A client's to a peer is half of it.
    pub latency: Duration,
    /// The most links that each peer keeps, if not the default.
    pub max_links: Option<usize>,
    /// Where the peers export their traces to.
    pub otlp: Option<String>,
}

impl Default for Options {
    fn default() -> Options {
        let settings = Settings { repair_delay: Duration::from_secs(2), ..Settings::default() };
        Options {
            peers: 8,
            ids: Vec::new(),
            seed: 1,
            memory: false,
            zones: Vec::new(),
            settings,
            latency: Duration::ZERO,
            max_links: None,
            otlp: None,
        }
    }
}

/// What sets one peer apart from the others.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PeerSpec {
    /// Its weight.
    pub weight: Option<f64>,
    /// Its zone.
    pub zone: Option<String>,
    /// The peer whose positions it takes over.
    pub replace: Option<String>,
    /// Its number, in a numbered ring.
    pub id: Option<u32>,
    /// Where it sits. With none, it chooses.
    pub positions: Vec<u128>,
}

impl PeerSpec {
    /// The name of the peer that is started after so many `others`.
    pub fn name(&self, others: usize) -> String {
        self.id.map_or_else(|| format!("p{others}"), |id| format!("N{id}"))
    }

    /// Where it sits.
    pub fn positions(&self) -> Vec<Id> {
        self.positions.iter().copied().map(Id::from).collect()
    }

    fn at(self, settings: &Settings, positions: Vec<Id>) -> PeerSpec {
        let id = positions.first().and_then(|&first| settings.notation().number(first));
        PeerSpec { id, positions: positions.into_iter().map(u128::from).collect(), ..self }
    }

    /// Settles where a peer goes that is added to `others`. In a default ring it is left to choose.
    pub fn placed(self, settings: &Settings, seed: u64, others: &[PeerSpec]) -> Result<PeerSpec> {
        let is_free = |number| others.iter().all(|other| other.id != Some(number));
        let dealt = |count| deal(settings, count, seed.wrapping_add(others.len() as u64));
        let positions = match (self.id, settings.bits) {
            (Some(number), _) if !is_free(number) => return Err(Error::Taken(number)),
            (Some(number), _) => vec![position(settings, number)?],
            _ if self.replace.is_some() || self.weight.is_some() => Vec::new(),
            (None, Some(bits)) => {
                // Of one more than there are peers, one is free.
                let mut free = dealt(others.len() + 1);
                free.retain(|at| settings.notation().number(at[0]).is_some_and(is_free));
                let middle = free.len() / 2;
                free.into_iter().nth(middle).ok_or(Error::NoRoom(bits))?
            }
            (None, None) if settings.routing == Routing::Textbook => dealt(1).remove(0),
            (None, None) => Vec::new(),
        };
        Ok(self.at(settings, positions))
    }
}

fn position(settings: &Settings, number: u32) -> Result<Id> {
    let bits = settings.bits.ok_or(Error::NotNumbered)?;
    settings.notation().position(number).ok_or(Error::PastTheEnd { number, bits })
}

impl Options {
    /// The peers to start with.
    pub fn specs(&self) -> Result<Vec<PeerSpec>> {
        let Options { peers, ids, seed, settings, zones, .. } = self;
        settings.validate().map_err(chordial::Error::from)?;
        let zones = zones.iter().cloned().map(Some).cycle().chain(std::iter::repeat(None));
        let blank = zones.map(|zone| PeerSpec { zone, ..PeerSpec::default() });
        let mut specs = Vec::new();
        if ids.is_empty() {
            let dealt = deal(settings, (*peers).max(1), *seed);
            if let Some(bits) = settings.bits.filter(|_| dealt.len() < *peers) {
                return Err(Error::NoRoom(bits));
            }
            specs.extend(blank.zip(dealt).map(|(spec, positions)| spec.at(settings, positions)));
        } else {
            for (spec, &id) in blank.zip(ids) {
                specs.push(PeerSpec { id: Some(id), ..spec }.placed(settings, *seed, &specs)?);
            }
        }
        Ok(specs)
    }

    /// The flags of `chordial testnet up` that give these options.
    pub fn flags(&self) -> Vec<String> {
        let usual = Options::default();
        let ids: Vec<String> = self.ids.iter().map(u32::to_string).collect();
        let mut flags = Vec::new();
        let mut add = |is_given: bool, flag: String| flags.extend(is_given.then_some(flag));
        add(ids.is_empty() && self.peers != usual.peers, format!("--peers={}", self.peers));
        add(!ids.is_empty(), format!("--ids={}", ids.join(",")));
        add(self.seed != usual.seed, format!("--seed={}", self.seed));
        add(self.memory, "--memory".into());
        add(!self.zones.is_empty(), format!("--zones={}", self.zones.join(",")));
        add(!self.latency.is_zero(), format!("--latency={}us", self.latency.as_micros()));
        flags.extend(self.max_links.map(|links| format!("--max-links={links}")));
        let is_textbook = self.settings.routing == Routing::Textbook;
        let positions =
            if is_textbook || self.settings.bits.is_some() { 1 } else { usual.settings.positions };
        let implied = settings_flags(Settings { positions, ..usual.settings });
        flags.extend(
            settings_flags(self.settings).into_iter().filter(|flag| !implied.contains(flag)),
        );
        flags
    }
}

/// The flags that give a founder these `settings`.
fn settings_flags(settings: Settings) -> Vec<String> {
    let Settings {
        replicas, positions, successors, routing, repair_delay, forget_after, bits, ..
    } = settings;
    let mut flags = vec![
        format!("--replicas={replicas}"),
        format!("--positions={positions}"),
        format!("--successors={successors}"),
        format!("--repair-delay={}us", repair_delay.as_micros()),
    ];
    flags.extend((routing == Routing::Textbook).then(|| "--textbook".into()));
    flags.extend(forget_after.map(|time| format!("--forget-after={}us", time.as_micros())));
    flags.extend(bits.map(|bits| format!("--bits={bits}")));
    flags
}
