//! Scenarios on simulated rings. Each is seeded, and ends the same way every time.

mod chaos;
mod charter;
mod disks;
mod faults;
mod folders;
mod forgetting;
mod groups;
mod links;
mod membership;
mod placement;
mod routing;
mod stopping;
mod upgrading;

use std::time::Duration;

use chordial_core::{
    Condition, Id, Op, Outcome, Output, Record, Settings, Stored, Write, Zone, report::Detail,
    survey::Survey,
};
use chordial_sim::{Crash, Host, HostSpec, Latency, Network, World};

const PATIENCE: Duration = Duration::from_secs(120);

fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn settings() -> Settings {
    Settings { repair_delay: seconds(2), ..Settings::default() }
}

fn with_disk() -> HostSpec {
    HostSpec { disk: Some(Duration::from_millis(1)), ..HostSpec::default() }
}

fn in_zone(zone: usize) -> HostSpec {
    HostSpec { zone: Zone::named(&zone.to_string()), ..with_disk() }
}

fn key(number: usize) -> Vec<u8> {
    format!("key {number}").into_bytes()
}

fn value(number: usize) -> Vec<u8> {
    format!("value {number:06}").into_bytes()
}

/// A world with the shorthands that the scenarios share.
struct Ring {
    world: World,
    keys: usize,
}

impl std::ops::Deref for Ring {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl std::ops::DerefMut for Ring {
    fn deref_mut(&mut self) -> &mut World {
        &mut self.world
    }
}

impl Ring {
    fn of(peers: usize, keys: usize) -> Ring {
        Ring::with(settings(), (0..peers).map(|_| with_disk()), keys)
    }

    /// All but the first peer join at one moment.
    fn with(settings: Settings, specs: impl IntoIterator<Item = HostSpec>, keys: usize) -> Ring {
        let network = Network::new(Latency::Exponential(Duration::from_millis(1)));
        Ring::in_world(World::new(1, settings, network), specs, keys)
    }

    fn in_world(mut world: World, specs: impl IntoIterator<Item = HostSpec>, keys: usize) -> Ring {
        let mut specs = specs.into_iter();
        let founder = world.found(specs.next().expect("a founder"));
        for spec in specs {
            world.join(spec, &[founder]);
        }
        let mut ring = Ring { world, keys };
        ring.settled();
        for number in 0..keys {
            ring.write(founder, &key(number), Some(&value(number))).unwrap();
        }
        ring
    }

    fn settled(&mut self) -> Survey {
        self.settle(PATIENCE).unwrap()
    }

    fn grow(&mut self, spec: HostSpec) -> Host {
        let contact = self.any_member();
        self.join(spec, &[contact])
    }

    fn leave(&mut self, host: Host) {
        self.world.with(host, |core, now| core.leave(now));
        self.departed(host);
    }

    fn stop(&mut self, host: Host) {
        self.world.with(host, |core, now| core.stop(now));
        self.departed(host);
    }

    fn departed(&mut self, host: Host) {
        self.wait_for(PATIENCE, |at, output| {
            (at == host && matches!(output, Output::Departed)).then_some(())
        })
        .unwrap();
    }

    /// The replicas of `key`, then its other voters.
    fn voters(&mut self, key: &[u8]) -> Vec<Host> {
        let survey = self.survey(Detail::Ranges);
        let view = survey.views.iter().find(|view| view.range.contains(Id::of(key))).unwrap();
        view.voters.iter().map(|&peer| peer.into()).collect()
    }

    fn read(&mut self, host: Host, key: &[u8]) -> Option<Vec<u8>> {
        self.get(host, key).unwrap().map(|record| record.value().to_vec())
    }

    fn put_with_ttl(&mut self, host: Host, key: &[u8], value: &[u8], ttl: Duration) {
        let stored = Some(Stored { record: Record::new(key, value), ttl: Some(ttl) });
        let write = Op::Write(Write::new(stored, Condition::Always));
        assert!(matches!(self.request(host, key, write), Ok(Outcome::Written { .. })));
    }

    fn crash_all(&mut self, hosts: impl IntoIterator<Item = usize>) {
        for host in hosts {
            self.crash(Host(host), Crash::Process);
        }
    }

    fn restart_all(&mut self, hosts: impl IntoIterator<Item = usize>) {
        for host in hosts {
            self.restart(Host(host));
        }
    }

    /// The bytes that running peers have copied to others.
    fn transferred(&mut self) -> u64 {
        self.survey(Detail::Totals).reports.values().map(|report| report.data.transferred).sum()
    }

    /// Settles, reads every key back, and counts the copies.
    fn verify(&mut self) {
        let survey = self.settled();
        let copies: u64 = survey.reports.values().map(|report| report.stored.keys).sum();
        assert_eq!(copies as usize, self.keys * survey.settings.replicas.min(survey.reports.len()));
        for number in 0..self.keys {
            let host = self.any_member();
            assert_eq!(self.read(host, &key(number)), Some(value(number)), "key {number}");
        }
    }
}
