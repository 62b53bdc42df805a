//! Links that are far, narrow or half there, and rings with more peers than links.

use std::collections::BTreeSet;

use chordial_core::{Epoch, Failure, List, Positions, Range, Timeout};
use rand::RngExt;

use super::*;

fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Links take three round trips to make, as real ones do.
fn world() -> World {
    let mut network = Network::new(Latency::Fixed(Duration::from_micros(100)));
    network.handshake = 3;
    World::new(1, Settings::default(), network)
}

fn ring(peers: usize, keys: usize) -> Ring {
    Ring::in_world(world(), (0..peers).map(|_| with_disk()), keys)
}

impl Ring {
    fn client(&mut self, contacts: &[Host]) -> Host {
        let client = self.add(HostSpec::client());
        self.introduce(client, contacts);
        // A real client has a link before it makes its first request.
        let first = self.peer(contacts[0]);
        self.world.with(client, |core, now| core.probe(now, first));
        client
    }

    fn epochs(&mut self) -> BTreeSet<(Range, Epoch)> {
        self.survey(Detail::Ranges).views.iter().map(|view| (view.range, view.epoch)).collect()
    }

    /// Writes and reads every key, through each of `hosts` in turn.
    fn use_all_keys(&mut self, hosts: &[Host]) {
        for (number, &host) in (0..self.keys).zip(hosts.iter().cycle()) {
            self.write(host, &key(number), Some(&value(number))).unwrap();
            assert_eq!(self.read(host, &key(number)), Some(value(number)));
        }
    }

    fn timed<T>(&mut self, work: impl FnOnce(&mut Ring) -> T) -> Duration {
        let start = self.now();
        work(self);
        self.now() - start
    }
}

#[test]
fn far_peers_join_and_serve_and_no_view_changes_at_rest() {
    let (one, all, client) = (&[3][..], &[0, 1, 2, 3, 4, 5][..], &[5][..]);
    for (round_trip, far) in itertools::iproduct!([100, 300, 600, 1200, 2000], [one, all, client]) {
        println!("{far:?} at {round_trip} ms");
        let mut world = world();
        world.network.far = far.iter().map(|&host| (Host(host), millis(round_trip))).collect();
        world.network.packet_loss = 0.01;
        let founder = world.found(with_disk());
        for _ in 0..4 {
            world.join(with_disk(), &[founder]);
        }
        world.settle(seconds(600)).unwrap();
        let mut ring = Ring { world, keys: 60 };
        let client = ring.client(&[founder]);
        ring.run_for(seconds(30));
        let epochs = ring.epochs();
        ring.use_all_keys(&[founder, Host(3), client]);
        ring.run_for(seconds(120));
        assert_eq!(ring.epochs(), epochs);
    }
}

#[test]
fn a_peer_that_moves_far_away_is_waited_for_and_a_near_one_is_still_taken_over_quickly() {
    let mut ring = ring(5, 60);
    let epochs = ring.epochs();
    ring.network.far.insert(Host(4), millis(1200));
    ring.use_all_keys(&[Host(0), Host(4)]);
    assert_eq!(ring.epochs(), epochs);

    let is_near = |voters: Vec<Host>| voters[0] == Host(1) && !voters[..3].contains(&Host(4));
    let near = (0..).map(key).find(|key| is_near(ring.voters(key))).unwrap();
    ring.crash(Host(1), Crash::Machine);
    let took = ring.timed(|ring| ring.read(Host(0), &near));
    assert!(took < seconds(8), "{took:?}");
}

#[test]
fn among_far_peers_a_warm_get_takes_one_round_trip_a_put_two_and_a_cold_get_makes_no_link() {
    let round_trip = millis(100);
    let mut ring = ring(5, 100);
    let client = ring.client(&[Host(0)]);
    ring.network.far = (0..7).map(|host| (Host(host), round_trip)).collect();
    ring.run_for(seconds(30));
    for _ in 0..2 {
        ring.use_all_keys(&[client]);
    }
    let trips = |time: Duration| time.div_duration_f64(round_trip);
    for number in 0..100 {
        let get = trips(ring.timed(|ring| ring.read(client, &key(number))));
        let put = trips(ring.timed(|ring| ring.write(client, &key(number), Some(b"v")).unwrap()));
        assert!(get < 1.1 && put < 2.2, "{get} and {put} round trips");
    }

    let elsewhere = (0..).map(key).find(|key| ring.voters(key)[0] != Host(0)).unwrap();

    let stranger = ring.add(HostSpec::client());
    ring.introduce(stranger, &[Host(0)]);
    let cold = trips(ring.timed(|ring| ring.read(stranger, &elsewhere)));
    assert!(cold < 5.1 && ring.links(stranger) == [Host(0)], "{cold} round trips");
}

#[test]
fn a_get_is_served_by_a_near_replica_and_sees_every_write() {
    let mut ring = ring(3, 0);
    let far_owned = (0..).map(key).find(|key| ring.voters(key)[0] == Host(2)).unwrap();
    ring.network.far.insert(Host(2), millis(200));
    ring.run_for(seconds(10));
    for round in 0..5 {
        ring.write(Host(2), &far_owned, Some(&value(round))).unwrap();
        for _ in 0..3 {
            assert_eq!(ring.read(Host(0), &far_owned), Some(value(round)));
        }
        ring.run_for(seconds(5));
        assert!(ring.timed(|ring| ring.read(Host(0), &far_owned)) < millis(10));
    }
}

#[test]
fn a_replica_that_restarts_waits_out_the_long_lease_that_it_has_granted() {
    let mut ring = ring(3, 1);
    let [owner, a, b] = ring.voters(&key(0))[..] else { panic!("three voters") };
    ring.network.far.insert(owner, seconds(2));
    for _ in 0..10 {
        ring.run_for(seconds(3));
        ring.read(owner, &key(0));
    }
    ring.network.split(&[owner], &[a, b]);
    ring.crash_all([a.0, b.0]);
    ring.restart_all([a.0, b.0]);
    while ring.write(a, &key(0), Some(b"new")).is_err() {}
    assert!(ring.get(owner, &key(0)).is_err(), "it has served a stale value");
}

#[test]
fn the_largest_value_crosses_narrow_lines_while_small_requests_pass_it() {
    for narrow in [0, 3] {
        let mut ring = ring(3, 20);
        let client = ring.client(&[Host(0)]);
        ring.use_all_keys(&[client]);
        let epochs = ring.epochs();
        ring.network.narrow.insert(Host(narrow), 250_000);
        let large = vec![7; 4 << 20];
        assert_eq!(ring.write(client, b"large", Some(&large)), Ok(3));
        assert_eq!(ring.read(client, b"large"), Some(large));

        let list =
            List { last: Id::MAX, prefix: "".into(), wanted: chordial_core::Listed::Entries };
        let timeout = Timeout::Elastic(seconds(10));
        ring.world.with(client, |core, now| {
            core.request(now, Id::of(b"large"), Op::List(list.into()), timeout)
        });
        assert!(ring.timed(|ring| ring.use_all_keys(&[client])) < seconds(1));
        assert_eq!(ring.epochs(), epochs);
    }
}

#[test]
fn a_cold_burst_of_writes_crosses_a_narrow_line() {
    let mut ring = ring(3, 0);
    let client = ring.client(&[Host(0)]);
    ring.network.narrow.insert(client, 250_000);
    for number in 0..2000 {
        let stored = Some(Stored { record: Record::new(&key(number), &[1; 8000]), ttl: None });
        let put = Op::Write(Write::new(stored, Condition::Always));
        ring.world.with(client, |core, now| {
            core.request(now, Id::of(&key(number)), put, Timeout::Elastic(seconds(10)))
        });
    }
    ring.run_for(seconds(80));
    let written =
        ring.outputs.iter().filter(|(_, output)| matches!(output, Output::Done(_, Ok(_))));
    assert_eq!(written.count(), 2000);
}

#[test]
fn no_request_fails_or_waits_long_while_a_peer_joins_over_a_narrow_line() {
    let mut ring = ring(3, 100);
    for number in 0..1000 {
        ring.write(Host(0), &key(1000 + number), Some(&[1; 8000])).unwrap();
    }
    ring.network.narrow.insert(Host(3), 250_000);
    ring.grow(with_disk());
    let mut gets = Vec::new();
    while ring.settle(Duration::ZERO).is_err() {
        let number = ring.rng.random_range(0..100);
        ring.write(Host(0), &key(number), Some(&value(number))).unwrap();
        gets.push(ring.timed(|ring| ring.read(Host(1), &key(number))));
        ring.run_for(millis(50));
    }
    assert!(gets.len() > 100 && gets.iter().all(|&time| time < millis(500)));
    assert!(ring.transferred() < 12_000_000);
}

#[test]
fn two_peers_with_no_working_link_go_round_and_no_view_changes() {
    let (a, b) = (Host(0), Host(1));
    let faults: [fn(&mut Network); 3] = [
        |network| network.split(&[Host(0)], &[Host(1)]),
        |network| _ = network.cuts.insert((Host(0), Host(1))),
        |network| _ = network.black_holes.insert((Host(0), Host(1))),
    ];
    for (peers, fault) in itertools::iproduct!([3, 7], faults) {
        let mut ring = ring(peers, 60);
        let epochs = ring.epochs();
        fault(&mut ring.network);
        let owned = (0..).map(key).find(|key| ring.voters(key)[0] == b).unwrap();
        let _in_doubt = ring.write(a, &owned, Some(&[0; 5000]));
        ring.run_for(seconds(10));
        let client = ring.client(&[a]);
        for _ in 0..5 {
            ring.use_all_keys(&[a, b, client]);
            let stranger = ring.client(&[a]);
            ring.write(stranger, &owned, None).unwrap();
            ring.write(a, &owned, Some(&[1; 5000])).unwrap();
            ring.run_for(seconds(20));
        }
        assert_eq!(ring.epochs(), epochs);

        ring.network.heal();
        ring.run_for(seconds(20));
        assert!(ring.links(b).contains(&a), "the link is back");
    }
}

#[test]
fn a_large_value_crosses_a_detour_whose_second_link_is_narrow() {
    let mut ring = ring(3, 0);
    let owned = (0..).map(key).find(|key| ring.voters(key)[0] == Host(0)).unwrap();
    ring.network.split(&[Host(0)], &[Host(1)]);
    ring.run_for(seconds(20));
    let epochs = ring.epochs();
    ring.network.narrow.insert(Host(1), 125_000);
    let large = vec![7; 4 << 20];
    assert_eq!(ring.write(Host(0), &owned, Some(&large)), Ok(3));
    assert_eq!(ring.read(Host(1), &owned), Some(large));
    assert_eq!(ring.epochs(), epochs);
}

#[test]
fn a_client_whose_link_is_stuck_in_one_direction_makes_a_new_one() {
    let mut ring = ring(2, 20);
    let client = ring.client(&[Host(0), Host(1)]);
    ring.use_all_keys(&[client]);
    let owned = (0..).map(key).find(|key| ring.voters(key)[0] == Host(1)).unwrap();
    ring.world.with(client, |core, now| core.watch(now, Id::of(&owned)));
    ring.run_for(seconds(1));
    ring.network.black_holes.insert((client, Host(1)));
    let stored = Some(Stored { record: Record::new(&owned, &[0; 5000]), ttl: None });
    let put = Op::Write(Write::new(stored, Condition::Always));
    ring.world.with(client, |core, now| core.request(now, Id::of(&owned), put, seconds(10)));
    ring.network.heal();
    // What it goes on hearing from that peer must not hide that it is not heard.
    for _ in 0..100 {
        ring.write(Host(0), &owned, Some(b"news")).unwrap();
        ring.world.with(client, |core, now| core.request(now, Id::of(&owned), Op::Get, seconds(1)));
        ring.run_for(millis(200));
    }
    assert_eq!(ring.write(client, &owned, None), Ok(2));
}

#[test]
fn a_client_finds_the_stuck_link_on_which_the_answers_to_its_lookups_are_lost() {
    let mut ring = ring(3, 20);
    let client = ring.client(&[Host(0)]);
    ring.run_for(seconds(1));
    let other = ring.peer(Host(1));
    ring.world.with(client, |core, now| core.probe(now, other));
    ring.run_for(seconds(1));
    let owned = (0..).map(key).find(|key| ring.voters(key)[0] == Host(1)).unwrap();
    ring.network.cuts.insert((Host(1), client));
    assert!(ring.get(client, &owned).is_ok());
}

#[test]
fn a_peer_that_gets_only_small_packets_is_dropped_and_stays_out() {
    let mut ring = ring(5, 60);
    ring.network.black_holes = (0..4).map(|host| (Host(host), Host(4))).collect();
    for _ in 0..3 {
        for number in 0..60 {
            let _in_doubt = ring.write(Host(0), &key(number), Some(&[0; 5000]));
        }
        ring.run_for(seconds(40));
    }
    let epochs = ring.epochs();
    for number in 0..60 {
        assert_eq!(ring.write(Host(0), &key(number), Some(&[0; 5000])), Ok(3));
        ring.run_for(seconds(2));
    }
    assert_eq!(ring.epochs(), epochs);
}

/// Returns the most links that a peer has had.
fn serve_with_few_links(peers: usize, spec: HostSpec, requests: usize) -> usize {
    let mut ring = Ring::in_world(world(), [spec.clone()], 0);
    while ring.members().len() < peers {
        let count = ring.members().len();
        for _ in 0..count.min(peers - count) {
            ring.grow(spec.clone());
        }
        ring.settle(seconds(1200)).unwrap();
        println!(
            "{} peers at {:?}, after {} links",
            ring.members().len(),
            ring.now(),
            ring.links_made
        );
    }
    let (members, mut most) = (ring.members(), 0);
    for _ in 0..requests / peers {
        for &host in &members {
            let key = key(ring.rng.random_range(0..100_000));
            let stored = Some(Stored { record: Record::new(&key, b"v"), ttl: None });
            let op = if ring.rng.random() {
                Op::Get
            } else {
                Op::Write(Write::new(stored, Condition::Always))
            };
            ring.world.with(host, |core, now| core.request(now, Id::of(&key), op, seconds(10)));
        }
        ring.run_for(millis(20));
        most = members.iter().map(|&host| ring.links(host).len()).fold(most, usize::max);
    }
    ring.run_for(seconds(10));
    let served = ring.outputs.iter().filter(|(_, output)| matches!(output, Output::Done(_, Ok(_))));
    assert_eq!(served.count(), requests / peers * peers);
    let ended = |ring: &Ring| {
        let ends: usize = members.iter().map(|&host| ring.links(host).len()).sum();
        ring.links_made as usize - ends / 2
    };
    let before = ended(&ring);
    ring.run_for(seconds(20));
    println!("at most {most} links, and {} ended at rest", ended(&ring) - before);
    assert!(ended(&ring) - before < peers, "links are still being swapped");
    most
}

#[test]
fn peers_with_fewer_links_than_neighbours_serve_every_request() {
    assert!(
        serve_with_few_links(64, HostSpec { max_links: 24, ..HostSpec::default() }, 3000) <= 24
    );
}

#[test]
#[ignore = "takes minutes and gigabytes"]
fn four_thousand_peers_keep_to_their_links_under_uniform_load() {
    // Joiners that choose their positions do so one at a time.
    let spec = HostSpec { positions: Positions::Random, ..HostSpec::default() };
    assert!(serve_with_few_links(4096, spec, 500_000) <= 512);
}

#[test]
fn only_peers_that_all_say_so_are_taken_to_have_no_ring() {
    let mut ring = ring(1, 0);
    let waiting = ring.join(with_disk(), &[]);
    let client = ring.client(&[waiting]);
    assert_eq!(ring.get(client, b"k"), Err(Failure::NotFounded));
    ring.crash(Host(0), Crash::Machine);
    ring.introduce(client, &[Host(0)]);
    assert_ne!(ring.get(client, b"k").unwrap_err(), Failure::NotFounded);
}

#[test]
fn a_watch_says_when_it_has_lost_the_ring_and_when_it_is_back() {
    let mut ring = ring(3, 1);
    let client = ring.client(&[Host(0)]);
    ring.world.with(client, |core, now| core.watch(now, Id::of(&key(0))));
    ring.run_for(seconds(5));
    ring.network.split(&[client], &[0, 1, 2].map(Host));
    let touch = |_, output: &Output| match output {
        Output::OutOfTouch(_, failure) => Some(failure.is_none()),
        _ => None,
    };
    assert_eq!(ring.wait_for(seconds(10), touch), Some(false));
    assert_eq!(ring.wait_for(seconds(30), touch), None, "it says so once");
    ring.network.heal();
    assert_eq!(ring.wait_for(seconds(10), touch), Some(true));
}

#[test]
fn a_report_that_is_lost_on_its_way_is_asked_for_again() {
    let mut ring = Ring::of(3, 0);
    let (asker, peer) = (Host(0), ring.peer(Host(1)));
    ring.network.loss = 1.0;
    let asked = ring.with(asker, |core, now| {
        core.query(now, peer, chordial_core::Query::Report(Detail::Totals), PATIENCE)
    });
    ring.network.loss = 0.0;
    let answered = ring.wait_for(seconds(10), |_, output| match output {
        Output::Answered(id, answer) if Some(*id) == asked => Some(answer.is_some()),
        _ => None,
    });
    assert_eq!(answered, Some(true));
}
