//! What happens to a message between two hosts.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use rand::RngExt;
use rand_distr::Exp1;

use crate::{Host, Rng};

/// How long a message takes.
#[derive(Clone, Copy, Debug)]
pub enum Latency {
    /// Always this long, so messages keep their order.
    Fixed(Duration),
    /// Exponentially distributed with this mean, as in the Chord paper. Messages overtake.
    Exponential(Duration),
    /// Hosts lie at random in a cube whose side takes this long to cross.
    Space(Duration),
}

/// The state of the network. Change it at any time.
#[derive(Clone, Debug)]
pub struct Network {
    /// How long messages take.
    pub latency: Latency,
    /// The chance that a message is lost.
    pub loss: f64,
    /// The chance that a message is held up for as much as a few seconds.
    pub stragglers: f64,
    /// If set, large messages queue on each link, which carries this many bytes a second.
    pub bandwidth: Option<u64>,
    busy_until: BTreeMap<(Host, Host), Duration>,
    /// The directions in which nothing gets through.
    pub cuts: BTreeSet<(Host, Host)>,
    /// The directions in which messages are held up, those under way too, and until when.
    pub stalls: BTreeMap<(Host, Host), Duration>,
}

impl Network {
    /// A network with no faults.
    pub fn new(latency: Latency) -> Network {
        Network {
            latency,
            loss: 0.0,
            stragglers: 0.0,
            bandwidth: None,
            busy_until: BTreeMap::new(),
            cuts: BTreeSet::new(),
            stalls: BTreeMap::new(),
        }
    }

    /// Cuts both directions between each of `these` and each of `those`.
    pub fn split(&mut self, these: &[Host], those: &[Host]) {
        for (&a, &b) in itertools::iproduct!(these, those) {
            self.cuts.extend([(a, b), (b, a)]);
        }
    }

    /// Ends all faults.
    pub fn heal(&mut self) {
        *self = Network::new(self.latency);
    }

    /// The typical time from `from` to `to`.
    pub fn distance(&self, from: Host, to: Host) -> Duration {
        match self.latency {
            Latency::Fixed(time) | Latency::Exponential(time) => time,
            Latency::Space(side) => {
                let squares =
                    place(from).into_iter().zip(place(to)).map(|(a, b)| (a - b) * (a - b));
                side.mul_f64(squares.sum::<f64>().sqrt())
            }
        }
    }

    /// How long a large message waits for its link, and takes to get through it.
    pub(crate) fn queue(&mut self, now: Duration, link: (Host, Host), bytes: usize) -> Duration {
        let Some(bandwidth) = self.bandwidth else { return Duration::ZERO };
        let until = self.busy_until.entry(link).or_default();
        *until = now.max(*until) + Duration::from_secs_f64(bytes as f64 / bandwidth as f64);
        *until - now
    }

    /// How long this message takes, unless it is lost.
    pub(crate) fn carry(&self, rng: &mut Rng, from: Host, to: Host) -> Option<Duration> {
        if self.cuts.contains(&(from, to)) || self.loss > 0.0 && rng.random_bool(self.loss) {
            return None;
        }
        let mut time = self.distance(from, to);
        if let Latency::Exponential(_) = self.latency {
            time = time.mul_f64(rng.sample(Exp1));
        }
        if self.stragglers > 0.0 && rng.random_bool(self.stragglers) {
            time += Duration::from_secs(1).mul_f64(rng.sample(Exp1));
        }
        Some(time)
    }
}

fn place(host: Host) -> [f64; 3] {
    let bits = xxhash_rust::xxh3::xxh3_64(&(host.0 as u64).to_le_bytes());
    [0, 21, 42].map(|shift| ((bits >> shift) & 0x1f_ffff) as f64 / f64::from(0x20_0000))
}
