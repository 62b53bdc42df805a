//! Clean stops, and memory peers that end.

use chordial_core::Failure;
use itertools::Itertools;
use rand::{SeedableRng, seq::SliceRandom};

use super::*;

/// Ends all peers in `order`, with writes in between, in a ring that starts the same every time.
fn end_in_turn(order: &[usize], cleanly: bool) -> Ring {
    let settings = Settings { positions: 2, ..Settings::default() };
    let mut ring = Ring::with(settings, order.iter().map(|_| with_disk()), 12);
    let last = Host(order[order.len() - 1]);
    for &host in order {
        if cleanly {
            ring.stop(Host(host));
        } else {
            ring.crash(Host(host), Crash::Process);
        }
        ring.run_for(seconds(4));
        for number in (0..4).filter(|_| Host(host) != last) {
            let written = ring.write(last, &key(number), Some(&value(number)));
            assert!(!matches!(written, Ok(1)), "one copy, after {host} of {order:?}");
        }
    }
    ring
}

/// Whether the ring serves every id once just the `returning` peers are back.
fn serves(order: &[usize], cleanly: bool, returning: &[usize]) -> bool {
    let mut ring = end_in_turn(order, cleanly);
    ring.restart_all(returning.iter().copied());
    ring.run_for(seconds(20));
    let survey = ring.survey(Detail::Ranges);
    let is_missing = |peer| !survey.reports.contains_key(&peer);
    let serves =
        survey.viewless.is_empty() && !survey.views.iter().any(|view| view.is_blocked(is_missing));
    for number in (0..ring.keys).filter(|_| serves) {
        assert_eq!(ring.read(Host(returning[0]), &key(number)), Some(value(number)));
    }
    serves
}

#[test]
fn whoever_would_serve_after_kills_also_serves_after_clean_stops() {
    let rng = &mut chordial_sim::Rng::seed_from_u64(1);
    let mut compared = 0;
    for (peers, _) in (3..=9).cartesian_product(0..8) {
        let mut order = (0..peers).collect_vec();
        order.shuffle(rng);
        let mut returning = order.clone();
        returning.shuffle(rng);
        // Each set is compared by its smallest part that serves, which asks the most.
        let needed = (peers / 2..=peers).find(|&count| serves(&order, false, &returning[..count]));
        let returning = &returning[..needed.expect("all of them serve")];
        assert!(serves(&order, true, returning), "{returning:?} after {order:?}");
        compared += usize::from(returning.len() < peers);
    }
    assert!(compared > 40, "{compared}");
}

#[test]
fn four_of_five_serve_when_the_last_to_stop_never_returns() {
    let mut ring = Ring::with(Settings::default(), (0..5).map(|_| with_disk()), 50);
    for host in (0..5).map(Host) {
        ring.stop(host);
    }
    ring.restart_all(0..4);
    assert!((0..50).all(|number| ring.read(Host(0), &key(number)) == Some(value(number))));
}

#[test]
fn in_a_ring_of_two_only_a_survivor_with_a_folder_serves_alone() {
    for (survivor, copies) in [(with_disk(), Some(1)), (HostSpec::default(), None)] {
        let mut ring = Ring::with(Settings::default(), [with_disk(), survivor], 10);
        ring.stop(Host(0));
        assert_eq!(ring.write(Host(1), &key(0), Some(&value(0))).ok(), copies);
        ring.restart(Host(0));
        ring.verify();
    }
}

#[test]
fn a_ring_that_is_down_to_two_by_a_missing_peer_takes_no_write_on_one() {
    let mut ring = Ring::of(3, 10);
    ring.stop(Host(0));
    ring.settled();
    ring.stop(Host(1));
    let written = ring.write(Host(2), &key(0), None);
    assert!(matches!(written, Err(Failure::Blocked(_))), "{written:?}");
}

#[test]
fn half_of_the_peers_go_on_once_the_other_half_were_in_memory_and_have_ended() {
    for peers in [2, 4] {
        let mut ring = Ring::with(settings(), (0..peers).map(|_| HostSpec::default()), 30);
        ring.crash_all(0..peers / 2);
        ring.verify();
        ring.grow(HostSpec::default());
        ring.verify();
    }
}

#[test]
fn one_of_two_memory_peers_may_be_killed_and_replaced_again_and_again() {
    let mut ring = Ring::with(Settings::default(), (0..2).map(|_| HostSpec::default()), 30);
    for victim in 1..5 {
        ring.crash_all([victim]);
        ring.join(HostSpec::default(), &[Host(0)]);
        ring.run_for(seconds(5));
        assert_eq!(ring.write(Host(0), &key(0), Some(&value(0))), Ok(2));
    }
    ring.verify();
}

#[test]
fn a_survivor_that_restarts_still_knows_that_the_other_was_in_memory() {
    let mut ring = Ring::with(settings(), [with_disk(), HostSpec::default()], 10);
    ring.crash_all(0..2);
    ring.restart(Host(0));
    ring.verify();
}

#[test]
fn neither_silence_nor_a_minority_lets_memory_peers_go_on() {
    for (peers, how) in [(2, Crash::Machine), (3, Crash::Process)] {
        let mut ring = Ring::with(settings(), (0..peers).map(|_| HostSpec::default()), 1);
        for host in 1..peers {
            ring.crash(Host(host), how);
        }
        ring.run_for(seconds(30));
        assert!(matches!(ring.get(Host(0), &key(0)), Err(Failure::Blocked(_))));
    }
}
