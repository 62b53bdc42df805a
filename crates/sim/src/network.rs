//! What happens to a message between two hosts.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use chordial_core::Lane;
use rand::RngExt;
use rand_distr::Exp1;

use crate::{Host, Rng};

/// The user data in one full packet.
const PACKET: usize = 1400;
/// What TCP waits on top of a round trip before it sends a packet again.
const RETRANSMISSION: Duration = Duration::from_millis(200);
/// What a message takes beside its user data.
const OVERHEAD: usize = 64;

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
    /// How many round trips it takes to make a link. TCP, Noise and admission take three.
    pub handshake: u32,
    /// The hosts that are far away, each with its round trip to any host that is no farther.
    pub far: BTreeMap<Host, Duration>,
    /// The hosts on a narrow line, each with the bytes a second that it carries either way.
    pub narrow: BTreeMap<Host, u64>,
    /// The chance that a message is lost.
    pub loss: f64,
    /// The chance that a packet is lost and sent again, which delays large messages more often.
    pub packet_loss: f64,
    /// The chance that a message is held up for as much as a few seconds.
    pub stragglers: f64,
    /// The directions in which nothing gets through.
    pub cuts: BTreeSet<(Host, Host)>,
    /// Those in which no full packet does. The first that is sent ends all traffic on its link.
    pub black_holes: BTreeSet<(Host, Host)>,
    /// The directions in which messages are held up, those under way too, and until when.
    pub stalls: BTreeMap<(Host, Host), Duration>,
    /// Until when each lane of a narrow line is taken, towards its host or away from it.
    lines: BTreeMap<(Host, Direction), [Duration; Lane::ALL.len()]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Direction {
    In,
    Out,
}

impl Network {
    /// A network with no faults, on which links are made at once.
    pub fn new(latency: Latency) -> Network {
        Network {
            latency,
            handshake: 0,
            far: BTreeMap::new(),
            narrow: BTreeMap::new(),
            loss: 0.0,
            packet_loss: 0.0,
            stragglers: 0.0,
            cuts: BTreeSet::new(),
            black_holes: BTreeSet::new(),
            stalls: BTreeMap::new(),
            lines: BTreeMap::new(),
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
        *self = Network { handshake: self.handshake, ..Network::new(self.latency) };
    }

    /// The typical time from `from` to `to`.
    pub fn distance(&self, from: Host, to: Host) -> Duration {
        self.nearby(from, to) + self.afar(from, to)
    }

    fn nearby(&self, from: Host, to: Host) -> Duration {
        match self.latency {
            Latency::Fixed(time) | Latency::Exponential(time) => time,
            Latency::Space(side) => {
                let squares =
                    place(from).into_iter().zip(place(to)).map(|(a, b)| (a - b) * (a - b));
                side.mul_f64(squares.sum::<f64>().sqrt())
            }
        }
    }

    fn afar(&self, from: Host, to: Host) -> Duration {
        self.far
            .get(&from)
            .max(self.far.get(&to))
            .map_or(Duration::ZERO, |&round_trip| round_trip / 2)
    }

    /// Whether a handshake gets through. It has full packets in both directions.
    pub(crate) fn connects(&self, now: Duration, a: Host, b: Host) -> bool {
        [(a, b), (b, a)].iter().all(|way| {
            !self.cuts.contains(way)
                && !self.black_holes.contains(way)
                && self.stalls.get(way).is_none_or(|&until| until <= now)
        })
    }

    pub(crate) fn swallows(&self, from: Host, to: Host, bytes: usize) -> bool {
        bytes >= PACKET && self.black_holes.contains(&(from, to))
    }

    /// How long `bytes` in `lane` wait for the narrow lines on their way, and take to get through.
    pub(crate) fn queue(
        &mut self,
        now: Duration,
        (from, to): (Host, Host),
        lane: Lane,
        bytes: usize,
    ) -> Duration {
        let mut through = now;
        for line in [(from, Direction::Out), (to, Direction::In)] {
            let Some(&rate) = self.narrow.get(&line.0) else { continue };
            let time = Duration::from_secs_f64((bytes + OVERHEAD) as f64 / rate as f64);
            let lanes = self.lines.entry(line).or_default();
            // It goes ahead of the less urgent lanes.
            for until in &mut lanes[lane as usize..] {
                *until = now.max(*until) + time;
            }
            through = through.max(lanes[lane as usize]);
        }
        through - now
    }

    /// How long a message with this many `bytes` takes, unless it is lost.
    pub(crate) fn carry(
        &self,
        rng: &mut Rng,
        from: Host,
        to: Host,
        bytes: usize,
    ) -> Option<Duration> {
        if self.cuts.contains(&(from, to)) || self.loss > 0.0 && rng.random_bool(self.loss) {
            return None;
        }
        let mut time = self.nearby(from, to);
        if let Latency::Exponential(_) = self.latency {
            time = time.mul_f64(rng.sample(Exp1));
        }
        time += self.afar(from, to);
        if self.stragglers > 0.0 && rng.random_bool(self.stragglers) {
            time += Duration::from_secs(1).mul_f64(rng.sample(Exp1));
        }
        if self.packet_loss > 0.0 {
            let mut chance = (self.packet_loss * (1 + bytes / PACKET) as f64).min(1.0);
            let mut wait = 2 * self.distance(from, to) + RETRANSMISSION;
            while rng.random_bool(chance) {
                time += wait;
                (chance, wait) = (self.packet_loss, 2 * wait);
            }
        }
        Some(time)
    }
}

fn place(host: Host) -> [f64; 3] {
    let bits = xxhash_rust::xxh3::xxh3_64(&(host.0 as u64).to_le_bytes());
    [0, 21, 42].map(|shift| ((bits >> shift) & 0x1f_ffff) as f64 / f64::from(0x20_0000))
}
