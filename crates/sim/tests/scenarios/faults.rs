use std::collections::BTreeSet;

use chordial_core::{Failure, Timings};

use super::*;

#[test]
fn any_two_of_five_may_vanish_at_once() {
    for [first, second] in itertools::Itertools::array_combinations(0..5) {
        let mut ring = Ring::of(5, 30);
        ring.crash(Host(first), Crash::Process);
        ring.crash(Host(second), Crash::Machine);
        ring.verify();
    }
}

#[test]
fn copies_are_restored_after_each_crash_with_no_reads_in_between() {
    let mut ring = Ring::of(8, 100);
    for host in (0..5).map(Host) {
        ring.crash(host, Crash::Machine);
        ring.run_for(seconds(20));
    }
    ring.verify();
}

#[test]
fn two_peers_keep_the_data_and_wait_for_each_other() {
    let mut ring = Ring::of(2, 10);
    ring.crash(Host(1), Crash::Process);
    ring.run_for(seconds(30));
    let missing = vec![ring.peer(Host(1))];
    assert_eq!(ring.write(Host(0), &key(0), None), Err(Failure::Blocked(missing)));
    assert!(matches!(ring.request(Host(0), &key(0), Op::GetStale), Ok(Outcome::Value(Some(_)))));
    ring.restart(Host(1));
    ring.verify();
}

#[test]
fn an_owner_that_wakes_from_a_pause_gives_no_stale_answer() {
    let mut ring = Ring::of(5, 1);
    let [owner, other, ..] = ring.voters(&key(0))[..] else { panic!("five voters") };
    ring.read(owner, &key(0));
    ring.pause(owner, seconds(10));
    let woken = ring.now() + seconds(10);
    // No news may queue up for it, so that only its lapsed lease stands in the way.
    let others: Vec<Host> = ring.running().filter(|&host| host != owner).collect();
    ring.network.split(&[owner], &others);
    ring.read(other, &key(0));
    ring.write(other, &key(0), Some(b"new")).unwrap();
    let wait = woken - ring.now();
    ring.run_for(wait);
    assert!(ring.get(owner, &key(0)).is_err());
    ring.network.heal();
    ring.settled();
    assert_eq!(ring.read(owner, &key(0)).unwrap(), b"new");
}

#[test]
fn a_long_pause_starts_no_copying_on_either_side() {
    let mut ring = Ring::with(Settings::default(), (0..8).map(|_| with_disk()), 500);
    let before = ring.transferred();
    ring.pause(Host(3), seconds(30));
    ring.run_for(seconds(31));
    ring.verify();
    assert_eq!(ring.transferred(), before);
}

#[test]
fn either_side_may_die_in_the_middle_of_a_transfer() {
    for source_dies in [true, false] {
        let mut ring = Ring::of(3, 2000);
        for host in 0..3 {
            ring.query(Host(host), chordial_core::Query::LimitTransfers(Some(2000)));
        }
        let joiner = ring.grow(with_disk());
        ring.run_for(seconds(2));
        assert!(
            ring.survey(Detail::Ranges)
                .reports
                .values()
                .flat_map(|r| &r.data.ranges)
                .any(|r| !r.transfers.is_empty())
        );
        let victim = if source_dies { Host(0) } else { joiner };
        ring.crash(victim, Crash::Process);
        ring.run_for(seconds(1));
        ring.restart(victim);
        ring.verify();
    }
}

#[test]
fn a_stop_just_after_two_silent_crashes_blocks_nothing_for_good() {
    for delay in [0, 100, 300, 1000, 3000] {
        let mut ring = Ring::of(5, 30);
        for host in [0, 1] {
            ring.crash(Host(host), Crash::Machine);
        }
        ring.run_for(Duration::from_millis(delay));
        ring.stop(Host(2));
        ring.restart(Host(2));
        ring.verify();
    }
}

#[test]
fn a_full_peer_refuses_puts_serves_reads_and_recovers_through_deletes() {
    let mut ring = Ring::of(3, 100);
    ring.world.with(Host(1), |core, _| core.set_capacity(1000));
    // An owner hears that a follower is full in the answer to its next write.
    let puts = [0, 1].map(|_| ring.write(Host(0), &key(0), Some(&value(0))));
    assert_eq!(puts[1], Err(Failure::Full));
    ring.verify();
    for number in 20..100 {
        ring.write(Host(0), &key(number), None).unwrap();
    }
    assert_eq!(ring.write(Host(0), &key(0), Some(&value(0))), Ok(3));
}

#[test]
fn a_whole_zone_may_die() {
    let mut ring = Ring::with(settings(), (0..12).map(|number| in_zone(number % 3)), 200);
    for host in (0..12).step_by(3) {
        ring.crash(Host(host), Crash::Machine);
    }
    assert!((0..200).all(|number| ring.read(Host(1), &key(number)) == Some(value(number))));
    ring.verify();
}

#[test]
fn large_values_are_handed_over_on_a_slow_link() {
    let mut ring = Ring::of(1, 0);
    for number in 0..12 {
        ring.write(Host(0), &key(number), Some(&vec![1; 4 << 20])).unwrap();
    }
    ring.network.narrow.insert(Host(0), 1 << 20);
    let joiner = ring.grow(with_disk());
    assert_eq!(ring.settled().reports[&ring.peer(joiner)].stored.keys, 12);
    assert!(ring.transferred() < 13 * (4 << 20));
}

#[test]
fn a_copy_waits_for_room_on_a_full_joiner() {
    let mut ring = Ring::of(1, 0);
    for number in 0..300 {
        ring.write(Host(0), &key(number), Some(&vec![1; 200 << 10])).unwrap();
    }
    let joiner = ring.grow(with_disk());
    ring.world.with(joiner, |core, _| core.set_capacity(1));
    ring.run_for(seconds(60));
    assert!(ring.transferred() < 30 << 20);
    ring.world.with(joiner, |core, _| core.set_capacity(u64::MAX));
    assert_eq!(ring.settled().reports[&ring.peer(joiner)].stored.keys, 300);
}

#[test]
fn a_client_that_reaches_both_sides_of_a_split_is_served_by_the_larger() {
    let mut ring = Ring::of(5, 100);
    let client = ring.add(HostSpec::default());
    ring.introduce(client, &[Host(0)]);
    ring.network.split(&[Host(0)], &[1, 2, 3, 4].map(Host));
    ring.run_for(seconds(10));
    assert!((0..100).all(|number| ring.read(client, &key(number)) == Some(value(number))));
}

#[test]
fn an_owner_that_was_away_until_its_voters_had_let_go_finds_out() {
    let mut ring = Ring::of(5, 30);
    ring.crash(Host(0), Crash::Process);
    for _ in 0..20 {
        ring.grow(with_disk());
    }
    ring.settled();
    ring.restart(Host(0));
    ring.verify();
}

#[test]
fn an_owner_that_cannot_write_holds_only_so_much_and_sends_the_rest_back_at_once() {
    let mut ring = Ring::of(3, 0);
    let [owner, second, _] = ring.voters(b"k")[..] else { panic!("three voters") };
    let client = ring.add(HostSpec::default());
    ring.introduce(client, &[owner]);
    ring.write(client, b"k", None).unwrap();
    ring.pause(second, seconds(1));
    ring.recording = Some(Vec::new());
    let stored = Some(Stored { record: Record::new(b"k", &vec![0; 1 << 20]), ttl: None });
    let put = Op::Write(Write::new(stored, Condition::Always));
    for _ in 0..40 {
        ring.world
            .with(client, |core, now| core.request(now, Id::of(b"k"), put.clone(), seconds(10)));
    }
    ring.run_for(Duration::from_millis(100));
    let replies =
        ring.recording.take().unwrap().into_iter().filter_map(|(.., sent)| sent.request());
    let sent_back: BTreeSet<_> = replies.filter(|&(_, kind)| kind == "retry").collect();
    // 16 MiB are on their way to the replicas, and 16 more are held.
    assert_eq!(sent_back.len(), 8);
    for _ in 0..40 {
        let done = |_, output: &Output| match output {
            Output::Done(_, result) => Some(result.is_ok()),
            _ => None,
        };
        assert_eq!(ring.wait_for(PATIENCE, done), Some(true));
    }
}

#[test]
fn an_owner_that_is_deposed_during_a_scrub_acknowledges_no_delete() {
    let mut world =
        World::new(1, settings(), Network::new(Latency::Fixed(Duration::from_millis(1))));
    world.timings = Timings { scrub: seconds(10), ..Timings::default() };
    let mut ring = Ring::in_world(world, (0..3).map(|_| with_disk()), 0);
    ring.run_for(seconds(3));
    let [owner, second, third] = ring.voters(b"k")[..] else { panic!("three voters") };
    let view = ring.settled().views.into_iter().find(|view| view.range.contains(Id::of(b"k")));
    let open = format!("Open({:?}", view.unwrap());
    ring.recording = Some(Vec::new());
    while !ring
        .recording
        .replace(Vec::new())
        .unwrap()
        .iter()
        .any(|(.., sent)| format!("{sent:?}").contains(&open))
    {
        assert!(ring.step(PATIENCE));
    }
    // The followers answer, and then take over. Only those answers reach the owner, and late.
    let until = ring.now() + Duration::from_millis(200);
    ring.network.stalls.extend([((second, owner), until), ((third, owner), until)]);
    ring.run_for(Duration::from_millis(20));
    ring.network.split(&[owner], &[second, third]);
    for follower in [second, third] {
        ring.reject(follower, owner);
    }
    assert_eq!(ring.write(second, b"k", Some(b"v")), Ok(2));
    assert!(ring.now() < until);
    assert!(ring.write(owner, b"k", None).is_err());
}

#[test]
fn a_conditional_put_that_was_held_up_cannot_land_on_a_newer_one() {
    for (condition, last) in [(Condition::Always, &b"late"[..]), (Condition::Absent, b"newer")] {
        let mut ring = Ring::of(3, 0);
        let owner = ring.voters(b"k")[0];
        let client = ring.add(HostSpec::default());
        ring.introduce(client, &[owner]);
        ring.read(client, b"k");
        let until = ring.now() + seconds(20);
        ring.network.stalls.insert((client, owner), until);
        let stored = Some(Stored { record: Record::new(b"k", b"late"), ttl: None });
        let unknown = ring.request(client, b"k", Op::Write(Write::new(stored, condition)));
        assert!(matches!(unknown, Err(Failure::Unknown)));
        assert_eq!(ring.read(owner, b"k"), None);
        ring.write(owner, b"k", Some(b"newer")).unwrap();
        ring.run_for(seconds(20));
        assert_eq!(ring.read(owner, b"k").unwrap(), last);
    }
}

#[test]
fn a_full_peer_that_returns_makes_room_from_what_has_gone_and_takes_no_put_past_its_cap() {
    let mut ring = Ring::with(Settings::default(), (0..3).map(|_| with_disk()), 400);
    let stored = |ring: &mut Ring| ring.world.with(Host(0), |core, _| core.stored().bytes).unwrap();
    let cap = stored(&mut ring);
    ring.stop(Host(0));
    ring.write(Host(1), b"more", Some(&[0; 100])).unwrap();
    ring.restart(Host(0));
    ring.world.with(Host(0), |core, _| core.set_capacity(cap));
    ring.run_for(seconds(5));
    for _ in 0..3 {
        let written = ring.write(Host(1), b"more", Some(&[0; 10_000]));
        assert!(written == Ok(2) && stored(&mut ring) == cap);
    }

    ring.stop(Host(0));
    for gone in (200..400).map(key).chain([b"more".to_vec()]) {
        ring.write(Host(1), &gone, None).unwrap();
    }
    ring.restart(Host(0));
    ring.world.with(Host(0), |core, _| core.set_capacity(cap / 2 + 1));
    ring.keys = 200;
    ring.verify();
}
