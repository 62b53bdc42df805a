//! Disks that are slow, hang or fail, and processors that are scarce.

use std::collections::BTreeMap;

use chordial_core::{Failure, Presence, RequestId};
use chordial_sim::Handicap;

use super::*;

const TIMEOUT: Duration = Duration::from_secs(10);
const TICK: Duration = Duration::from_millis(50);

fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn put(number: usize, value: &[u8], ttl: Option<Duration>) -> (Id, Op) {
    let record = Record::new(&key(number), value);
    (record.id(), Op::Write(Write::new(Some(Stored { record, ttl }), Condition::Always)))
}

fn get(number: usize) -> (Id, Op) {
    (Id::of(&key(number)), Op::Get)
}

/// How one request ended, and after how long.
type Ended = (Result<Outcome, Failure>, Duration);

impl Ring {
    /// Peers whose caches hold next to nothing.
    fn on_cold_disks(peers: usize, keys: usize) -> Ring {
        Ring::with(settings(), (0..peers).map(|_| HostSpec { cache: 4 << 10, ..with_disk() }), keys)
    }

    fn hamper_all(&mut self, handicap: Handicap) {
        for host in self.members() {
            *self.handicap(host) = handicap;
        }
    }

    /// Starts each of `requests` a `gap` after the last, and runs until all have ended.
    fn offer(
        &mut self,
        host: Host,
        gap: Duration,
        requests: impl IntoIterator<Item = (Id, Op)>,
    ) -> Vec<Ended> {
        let mut requests = requests.into_iter().peekable();
        let mut began = BTreeMap::<RequestId, Duration>::new();
        let mut ended = Vec::new();
        let mut next = self.now();
        while requests.peek().is_some() || !began.is_empty() {
            if let Some((id, op)) = requests.next_if(|_| next <= self.now()) {
                let request = self.world.with(host, |core, now| core.request(now, id, op, TIMEOUT));
                began.insert(request.unwrap(), self.now());
                next += gap;
            } else {
                self.step(if requests.peek().is_some() { next } else { Duration::MAX });
            }
            while let Some((_, output)) = self.outputs.pop_front() {
                if let Output::Done(id, result) = output {
                    ended.push((result, self.now() - began.remove(&id).unwrap()));
                }
            }
        }
        ended
    }

    /// Writes the ring's keys again, twenty a second, for `time`.
    fn trickle(&mut self, host: Host, time: Duration) -> Vec<Ended> {
        let numbers = (0..self.keys).cycle().take(time.div_duration_f64(TICK) as usize);
        self.offer(host, TICK, numbers.map(|number| put(number, &value(number), None)))
    }

    fn sick(&self) -> Vec<Host> {
        let reports = self.survey(Detail::Totals).reports.into_values();
        reports
            .filter(|report| report.presence == Presence::Sick)
            .map(|report| report.peer.into())
            .collect()
    }

    fn has_disk_trouble(&mut self, host: Host) -> bool {
        self.world.with(host, |core, now| core.disk_trouble(now)).unwrap().is_some()
    }
}

/// The time of the slowest of `requests`, which must all have succeeded.
fn slowest(requests: &[Ended]) -> Duration {
    let failed: Vec<_> = requests.iter().filter(|(result, _)| result.is_err()).collect();
    assert!(failed.is_empty(), "{} failed, such as {:?}", failed.len(), failed[0]);
    requests.iter().map(|&(_, time)| time).max().unwrap()
}

#[test]
fn a_peer_whose_disk_hangs_steps_down_and_returns_when_it_is_well() {
    for peers in [3, 5, 9] {
        let mut ring = Ring::of(peers, 200);
        let until = ring.now() + seconds(60);
        ring.handicap(Host(2)).hung_until = until;
        ring.trickle(Host(0), seconds(7));
        assert_eq!(ring.sick(), [Host(2)]);
        assert!(ring.has_disk_trouble(Host(2)) && !ring.has_disk_trouble(Host(0)));
        // It still takes its own callers' requests to the others.
        for host in [Host(0), Host(2)] {
            assert!(slowest(&ring.trickle(host, seconds(10))) < millis(500));
        }
        ring.verify();
        assert!(ring.now() > until && !ring.has_disk_trouble(Host(2)));
    }
}

#[test]
fn a_peer_whose_disk_hangs_as_it_leaves_steps_down_and_leaves_when_it_is_well() {
    for hung_before in [Duration::ZERO, seconds(20)] {
        let mut ring = Ring::of(5, 200);
        ring.handicap(Host(2)).hung_until = ring.now() + hung_before + seconds(40);
        ring.trickle(Host(0), hung_before);
        ring.world.with(Host(2), |core, now| core.leave(now));
        ring.run_for(seconds(15));
        assert_eq!(ring.sick(), [Host(2)]);
        assert!(ring.core(Host(2)).unwrap().is_stalled());
        assert!(slowest(&ring.trickle(Host(0), seconds(10))) < millis(500));
        ring.departed(Host(2));
        ring.verify();
    }
}

#[test]
fn a_peer_whose_reads_hang_steps_down() {
    let mut ring = Ring::on_cold_disks(5, 500);
    ring.handicap(Host(2)).read_delay = seconds(60);
    ring.trickle(Host(0), seconds(7));
    assert_eq!(ring.sick(), [Host(2)]);
    assert!(slowest(&ring.trickle(Host(0), seconds(10))) < millis(500));
    *ring.handicap(Host(2)) = Handicap::default();
    ring.verify();
}

#[test]
fn one_slow_disk_stops_holding_up_puts_and_stays_out_while_it_is_slow() {
    let mut ring = Ring::of(5, 200);
    ring.handicap(Host(3)).sync_delay = millis(500);
    assert!(slowest(&ring.trickle(Host(0), seconds(3))) > millis(500));
    ring.trickle(Host(0), seconds(10));
    assert!(slowest(&ring.trickle(Host(0), seconds(60))) < millis(100));
    assert_eq!(ring.sick(), [Host(3)]);
    *ring.handicap(Host(3)) = Handicap::default();
    ring.verify();
}

#[test]
fn no_peer_steps_down_if_all_disks_are_slow_or_the_ring_needs_it() {
    for (peers, slow) in [(5, 5), (2, 1)] {
        let mut ring = Ring::of(peers, 200);
        for host in (0..slow).map(Host) {
            ring.handicap(host).sync_delay = millis(600);
        }
        for _ in 0..5 {
            assert!(slowest(&ring.trickle(Host(1), seconds(4))) > millis(600));
            assert_eq!(ring.sick(), []);
        }
        assert_eq!(ring.has_disk_trouble(Host(0)), slow < peers);
        assert!(!ring.has_disk_trouble(Host(1)));
    }
}

#[test]
fn a_sick_peer_returns_when_another_crashes_and_the_ring_needs_its_vote() {
    let mut ring = Ring::with(Settings::default(), (0..3).map(|_| with_disk()), 50);
    ring.handicap(Host(2)).sync_delay = millis(400);
    ring.trickle(Host(0), seconds(10));
    assert_eq!(ring.sick(), [Host(2)]);
    ring.crash(Host(1), Crash::Machine);
    ring.run_for(seconds(30));
    slowest(&ring.trickle(Host(0), seconds(3)));
}

#[test]
fn a_read_that_fails_ends_its_peer_and_no_other() {
    let mut ring = Ring::on_cold_disks(5, 500);
    ring.handicap(Host(2)).fails_reads = true;
    for number in 0..500 {
        assert_eq!(ring.read(Host(0), &key(number)), Some(value(number)));
    }
    assert_eq!(ring.running().count(), 4);
}

#[test]
fn reads_of_a_slow_disk_run_side_by_side() {
    let mut ring = Ring::on_cold_disks(3, 2000);
    ring.hamper_all(Handicap { read_delay: millis(100), ..Handicap::default() });
    for requests in
        [Vec::from_iter((0..64).map(get)), (64..128).map(|n| put(n, b"v", None)).collect()]
    {
        let time = slowest(&ring.offer(Host(0), Duration::ZERO, requests));
        assert!(millis(100) < time && time < millis(300), "{time:?}");
    }
}

/// Whatever has gone before, requests are quick again within five seconds, in the same views.
fn assert_recovers(ring: &mut Ring, burst: impl FnOnce(&mut Ring)) {
    let epochs =
        |ring: &mut Ring| Vec::from_iter(ring.settled().views.iter().map(|view| view.epoch));
    ring.run_for(seconds(10));
    let (views, copied) = (epochs(ring), ring.transferred());
    burst(ring);
    ring.run_for(seconds(5));
    assert!(slowest(&ring.trickle(Host(0), seconds(5))) < millis(250));
    assert_eq!(epochs(ring), views);
    assert_eq!(ring.transferred(), copied, "no feed was opened again");
}

#[test]
fn a_burst_on_slow_disks_or_scarce_processors_leaves_nothing_behind() {
    let well = Handicap::default();
    for handicap in [
        Handicap { read_delay: millis(20), ..well },
        Handicap { sync_delay: millis(70), read_delay: millis(5), ..well },
        Handicap { work: Duration::from_micros(100), ..well },
    ] {
        let mut ring = Ring::on_cold_disks(3, 3000);
        let client = ring.add(HostSpec::default());
        ring.introduce(client, &[Host(0)]);
        ring.hamper_all(handicap);
        assert_recovers(&mut ring, |ring| {
            let puts = (0..10_000).map(|number| put(number % 3000, &value(number % 3000), None));
            slowest(&ring.offer(client, Duration::from_micros(50), puts));
        });
    }
}

#[test]
fn keys_that_expire_all_at_once_are_gone_on_time_and_hold_up_no_request() {
    const EXPIRING: std::ops::Range<usize> = 1000..21_000;
    let mut ring = Ring::on_cold_disks(3, 200);
    let gap = Duration::from_micros(200);
    let ttl = |number: usize| Some(seconds(30) + gap * (EXPIRING.end - number) as u32);
    let due = ring.now() + ttl(EXPIRING.start).unwrap() + seconds(1);
    slowest(&ring.offer(Host(0), gap, EXPIRING.map(|number| put(number, b"v", ttl(number)))));
    ring.hamper_all(Handicap { read_delay: millis(5), ..Handicap::default() });
    assert_recovers(&mut ring, |ring| {
        while ring.step(due) {}
        assert!(
            ring.survey(Detail::Totals).reports.values().all(|report| report.stored.keys > 10_000)
        );
        let gets = ring.offer(Host(0), millis(1), EXPIRING.step_by(50).map(get));
        assert!(slowest(&gets) < millis(250));
        assert!(gets.iter().all(|(result, _)| matches!(result, Ok(Outcome::Value(None)))));
    });
    ring.run_for(seconds(60));
    ring.verify();
}

#[test]
fn keys_that_expire_are_deleted_slowly_while_requests_come_and_quickly_when_none_do() {
    const EXPIRING: std::ops::Range<usize> = 1000..13_000;
    let stored = |ring: &Ring| ring.core(Host(0)).unwrap().report(Detail::Totals).stored.keys;
    let mut ring =
        Ring::with(Settings { positions: 1, ..settings() }, [(); 2].map(|()| with_disk()), 20);
    let gap = Duration::from_micros(200);
    let ttl = |number: usize| Some(seconds(2) + gap * (EXPIRING.end - number) as u32);
    slowest(&ring.offer(Host(0), gap, EXPIRING.map(|number| put(number, b"v", ttl(number)))));
    ring.trickle(Host(0), seconds(4));
    // Two peers have each had 2 s of turns.
    assert!((6000..9000).contains(&stored(&ring)), "{}", stored(&ring));
    ring.run_for(millis(1500));
    assert_eq!(stored(&ring), 20);
}

#[test]
fn a_cold_burst_on_scarce_processors_makes_few_lookups_and_fails_no_request() {
    let mut ring = Ring::of(8, 200);
    let client = ring.add(HostSpec::default());
    ring.introduce(client, &[Host(0)]);
    ring.hamper_all(Handicap { work: Duration::from_micros(500), ..Handicap::default() });
    assert_recovers(&mut ring, |ring| {
        let lookups = |ring: &Ring| -> u64 {
            let reports = ring.survey(Detail::Totals).reports.into_values();
            reports.flat_map(|report| report.routing.lookups_by_hops).sum()
        };
        let before = lookups(ring);
        let puts = (0..4000).map(|number| put(number, &value(number), None));
        slowest(&ring.offer(client, Duration::ZERO, puts));
        assert!(lookups(ring) - before < 1000, "{}", lookups(ring) - before);
    });
}

#[test]
fn a_ring_at_rest_needs_no_read_however_often_it_checks_its_views() {
    let mut world = World::new(1, settings(), Network::new(Latency::Fixed(millis(1))));
    world.timings.view_check_at_rest = millis(200);
    let specs = (0..6).map(|_| HostSpec { cache: 0, ..with_disk() });
    let mut ring = Ring::in_world(world, specs, 100);
    ring.run_for(seconds(10));
    ring.hamper_all(Handicap { fails_reads: true, ..Handicap::default() });
    ring.run_for(seconds(10));
    assert_eq!(ring.running().count(), 6);
}

#[test]
fn no_peer_hears_of_a_restarted_range_before_its_source_has_that_on_disk() {
    let mut ring = Ring::of(5, 50);
    ring.crash_all(2..5);
    ring.run_for(seconds(5));
    let left = [Host(0), Host(1)];
    let until = ring.now() + seconds(3);
    ring.hamper_all(Handicap { hung_until: until, ..Handicap::default() });
    ring.forget_missing(&left);
    ring.run_for(seconds(2));
    let reports = ring.survey(Detail::Ranges).reports;
    let held = reports
        .iter()
        .flat_map(|(peer, report)| report.data.ranges.iter().map(move |held| (peer, &held.view)));
    let restarted: Vec<_> = held.filter(|(_, view)| u128::from(view.epoch) >> 96 > 0).collect();
    assert!(!restarted.is_empty());
    assert!(restarted.iter().all(|&(&peer, view)| view.owner() == peer));
    ring.restart_all(2..5);
    ring.verify();
}
