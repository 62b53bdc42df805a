use chordial_core::{Condition, Op, Outcome, Query, Record, Stored, Write};

use super::*;

#[test]
fn tiny_rings_work_and_report_their_real_copies() {
    for peers in 1..=4 {
        let mut ring = Ring::of(peers, 20);
        assert_eq!(ring.write(Host(0), &key(0), Some(&value(0))), Ok(peers.min(3)));
        ring.verify();
    }
}

#[test]
fn a_hundred_and_twenty_joins_at_once_end_in_one_ring() {
    for positions in [chordial_core::Positions::Chosen, chordial_core::Positions::Random] {
        let mut ring = Ring::of(1, 200);
        for _ in 0..120 {
            ring.join(HostSpec { positions: positions.clone(), ..HostSpec::default() }, &[Host(0)]);
        }
        assert_eq!(ring.settled().reports.len(), 121);
        ring.verify();
    }
}

#[test]
fn a_joiner_waits_for_its_ring_and_never_founds_one() {
    let mut ring = Ring::of(1, 5);
    ring.crash(Host(0), chordial_sim::Crash::Process);
    let joiner = ring.join(with_disk(), &[Host(0)]);
    ring.run_for(seconds(60));
    assert!(ring.survey(Detail::Ranges).ring.is_empty());
    assert_eq!(ring.write(joiner, b"early", Some(b"bird")), Err(chordial_core::Failure::NoRing));
    ring.restart(Host(0));
    ring.verify();
}

#[test]
fn the_last_peer_refuses_to_leave_even_if_two_try_at_once() {
    let mut ring = Ring::of(2, 20);
    for host in [0, 1] {
        ring.world.with(Host(host), |core, now| core.leave(now));
    }
    ring.wait_for(PATIENCE, |_, output| matches!(output, Output::LastPeer).then_some(())).unwrap();
    ring.run_for(seconds(5));
    ring.verify();
}

#[test]
fn a_key_deleted_at_a_joiner_stays_deleted_when_it_leaves() {
    let mut ring = Ring::of(5, 100);
    let joiner = ring.grow(with_disk());
    ring.settled();
    for number in 0..100 {
        ring.write(joiner, &key(number), None).unwrap();
    }
    ring.run_for(seconds(600));
    ring.leave(joiner);
    assert!((0..100).all(|number| ring.read(Host(0), &key(number)).is_none()));
    ring.keys = 0;
    ring.verify();
}

#[test]
fn the_number_of_views_follows_the_size_and_not_the_history() {
    let mut ring = Ring::of(6, 50);
    for old in 0..18 {
        ring.grow(with_disk());
        ring.settled();
        ring.leave(Host(old));
    }
    ring.run_for(seconds(10));
    assert_eq!(ring.settled().views.len(), 6 * 16 + 1);
    ring.verify();
}

#[test]
fn a_rolling_restart_copies_only_the_differences() {
    let mut ring = Ring::with(Settings::default(), (0..6).map(|_| with_disk()), 3000);
    for host in (0..6).map(Host) {
        ring.stop(host);
        let other = Host((host.0 + 1) % 6);
        for number in 0..10 {
            ring.write(other, &key(number), Some(&value(number))).unwrap();
        }
        let before = ring.transferred();
        ring.restart(host);
        while ring.world.with(host, |core, _| core.is_ready()) != Some(true) {
            ring.run_for(Duration::from_millis(10));
        }
        let copied_keys =
            (ring.transferred() - before) as usize / (key(1000).len() + value(0).len());
        assert!(copied_keys <= 4 * 10, "{copied_keys} keys were copied to {host:?}");
    }
    ring.verify();
}

#[test]
fn a_ring_stopped_peer_by_peer_serves_down_to_its_last() {
    let mut ring = Ring::of(5, 30);
    for host in (1..5).map(Host) {
        ring.stop(host);
        ring.verify();
        ring.write(Host(0), &key(0), Some(&value(0))).unwrap();
    }
    ring.stop(Host(0));
    for host in (0..5).rev() {
        ring.restart(Host(host));
    }
    ring.verify();
}

#[test]
fn two_racing_founders_end_in_one_ring_with_both_sides_keys() {
    let mut world =
        World::new(1, settings(), Network::new(Latency::Fixed(Duration::from_millis(1))));
    let hosts = [0, 1, 2].map(|_| world.add(with_disk()));
    for &host in &hosts {
        world.enter(host, &hosts);
    }
    world.network.split(&hosts[..1], &hosts[1..]);
    let mut ring = Ring { world, keys: 2 };
    for (number, host) in hosts.into_iter().take(2).enumerate() {
        ring.query(host, Query::Found).unwrap();
        ring.write(host, &key(number), Some(&value(number))).unwrap();
    }
    ring.network.heal();
    ring.verify();
}

#[test]
fn a_key_outlives_its_ttl_by_little_through_handoffs_and_never_goes_early() {
    let mut ring = Ring::of(3, 0);
    let stored = Some(Stored { record: Record::new(b"brief", b"life"), ttl: Some(seconds(100)) });
    let born = ring.now();
    let written =
        ring.request(Host(0), b"brief", Op::Write(Write { stored, condition: Condition::Always }));
    assert!(matches!(written, Ok(Outcome::Written { .. })));
    ring.run_for(seconds(50));
    for old in 0..3 {
        ring.grow(with_disk());
        ring.settled();
        ring.leave(Host(old));
    }
    for (age, expected) in [(99, true), (101, false)] {
        let wait = born + seconds(age) - ring.now();
        ring.run_for(wait);
        assert_eq!(ring.read(Host(3), b"brief").is_some(), expected);
    }
}

#[test]
fn an_idle_peer_sends_few_messages() {
    let mut ring = Ring::of(40, 100);
    ring.run_for(seconds(60));
    let before = ring.messages;
    ring.run_for(seconds(300));
    let each_second = (ring.messages - before) as f64 / 300.0 / 40.0;
    println!("{each_second:.1} messages a second");
    assert!(each_second <= 20.0);
}

#[test]
fn a_peer_that_missed_a_leave_and_a_rejoin_learns_the_new_positions() {
    let mut ring = Ring::of(6, 30);
    let [sleeper, mover] = [Host(1), Host(2)];
    let others = ring.members();
    ring.pause(sleeper, seconds(30));
    ring.network.split(&[sleeper], &others);
    ring.run_for(seconds(10));
    ring.leave(mover);
    ring.restart(mover);
    ring.enter(mover, &[Host(0)]);
    ring.run_for(seconds(10));
    ring.network.heal();
    ring.verify();
}
