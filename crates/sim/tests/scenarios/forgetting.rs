use chordial_core::{Failure, survey::Remains};
use chordial_sim::routing::wrong_lookups;

use super::*;

fn half_may_die(peers: usize) {
    let keys = 400;
    let mut ring = Ring::with(settings(), (0..peers).map(|_| HostSpec::default()), keys);
    for host in (0..peers).step_by(2) {
        ring.crash(Host(host), Crash::Machine);
    }
    let start = ring.now();
    while ring.survey(Detail::Totals).ring_faults().next().is_some() {
        ring.run_for(seconds(5));
        assert!(ring.now() < start + PATIENCE, "the ring does not heal");
    }
    println!("healed within {:?}", ring.now() - start);
    assert_eq!(wrong_lookups(&mut ring, 10_000), 0);

    let mut refused = 0;
    for id in (0..keys).map(|number| Id::of(&key(number))) {
        ring.world
            .with(Host(1), |core, now| core.request(now, id, chordial_core::Op::Get, seconds(10)));
    }
    for _ in 0..keys {
        let done = |_, output: &Output| {
            if let Output::Done(_, done) = output { Some(done.clone()) } else { None }
        };
        match ring.wait_for(PATIENCE, done).unwrap() {
            Ok(chordial_core::Outcome::Value(Some(Stored { record, .. }))) => {
                assert!((0..keys).any(|n| (record.key(), record.value()) == (&key(n), &value(n))));
            }
            Err(Failure::Blocked(_) | Failure::NoView) => refused += 1,
            other => panic!("{other:?}"),
        }
    }
    assert!(0 < refused && refused < keys);

    let survivors = ring.members();
    let restarts = ring.forget_missing(&survivors);
    ring.settled();
    let mut lost = 0;
    for number in 0..keys {
        let given_up = |restart: &chordial_core::survey::Restart| {
            restart.copy < Remains::Unconfirmed && restart.range.contains(Id::of(&key(number)))
        };
        let read = ring.read(Host(1), &key(number));
        assert!(read == Some(value(number)) || read.is_none() && restarts.iter().any(given_up));
        lost += usize::from(read.is_none());
        assert_eq!(ring.write(Host(1), &key(number), Some(b"again")), Ok(3));
    }
    println!("of {keys} keys, {refused} were refused and {lost} were lost");
}

#[test]
fn half_of_eighty_peers_may_die_at_once() {
    half_may_die(80);
}

#[test]
#[ignore = "takes minutes"]
fn half_of_a_thousand_peers_may_die_at_once() {
    half_may_die(1000);
}

#[test]
fn a_blocked_range_names_the_missing_and_resumes_when_they_return() {
    let mut ring = Ring::of(7, 1);
    let voters = ring.voters(&key(0));
    for &host in &voters[..3] {
        ring.crash(host, Crash::Process);
    }
    let missing = voters[..3].iter().map(|&host| ring.peer(host)).collect();
    assert_eq!(ring.get(voters[3], &key(0)), Err(Failure::Blocked(missing)));
    ring.restart(voters[2]);
    assert_eq!(ring.read(voters[3], &key(0)), Some(value(0)));
}

#[test]
fn a_stale_read_takes_the_last_copy_and_then_says_that_none_is_left() {
    let mut ring = Ring::of(7, 1);
    let voters = ring.voters(&key(0));
    let read = |ring: &mut Ring| ring.request(voters[4], &key(0), Op::GetStale);
    for &host in &voters[..2] {
        ring.crash(host, Crash::Process);
    }
    assert!(matches!(read(&mut ring), Ok(Outcome::Value(Some(_)))));
    ring.crash(voters[2], Crash::Process);
    assert_eq!(read(&mut ring).unwrap_err(), Failure::NoView);
}

#[test]
fn a_stale_read_finds_copies_that_have_come_back() {
    let mut ring = Ring::of(7, 1);
    let voters = ring.voters(&key(0));
    let client = ring.add(HostSpec::client());
    ring.introduce(client, &voters[3..]);
    ring.read(client, &key(0));
    let read = |ring: &mut Ring| ring.request(client, &key(0), Op::GetStale);
    for &host in &voters[..3] {
        ring.crash(host, Crash::Process);
    }
    assert_eq!(read(&mut ring).unwrap_err(), Failure::NoView);
    for &host in &voters[..3] {
        ring.restart(host);
    }
    ring.settled();
    assert!(matches!(read(&mut ring), Ok(Outcome::Value(Some(_)))));
}

#[test]
fn a_key_deleted_after_a_forget_stays_deleted_when_the_forgotten_return() {
    let mut ring = Ring::of(3, 50);
    for host in [1, 2] {
        ring.crash(Host(host), Crash::Process);
    }
    ring.run_for(seconds(3));
    assert!(
        ring.forget_missing(&[Host(0)]).iter().all(|restart| restart.copy == Remains::Unconfirmed)
    );
    for number in 25..50 {
        ring.write(Host(0), &key(number), None).unwrap();
    }
    for host in [1, 2] {
        ring.restart(Host(host));
    }
    ring.keys = 25;
    ring.verify();
}

#[test]
fn both_sides_of_a_split_keep_their_latest_values() {
    let mut ring = Ring::with(
        Settings { forget_after: Some(seconds(5)), ..settings() },
        (0..6).map(|_| with_disk()),
        0,
    );
    let left = [0, 1, 2].map(Host);
    let right = [3, 4, 5].map(Host);
    for number in 0..120 {
        ring.write(left[0], &key(number), Some(b"before")).unwrap();
    }
    ring.network.split(&left, &right);
    ring.run_for(seconds(40));
    let expected =
        |number: usize| [&["left"][..], &["right"], &["left", "right"], &["before"]][number % 4];
    for number in 0..120 {
        for &side in expected(number).iter().filter(|&&side| side != "before") {
            ring.write(
                if side == "left" { left[0] } else { right[0] },
                &key(number),
                Some(side.as_bytes()),
            )
            .unwrap();
        }
    }
    ring.network.heal();
    ring.settled();
    for number in 0..120 {
        let record = ring.get(left[1], &key(number)).unwrap().unwrap();
        let values: Vec<&[u8]> = record.conflicts().chain([record.value()]).collect();
        assert!(
            expected(number).iter().all(|side| values.contains(&side.as_bytes())),
            "key {number}: {values:?}"
        );
        ring.write(right[1], &key(number), Some(&value(number))).unwrap();
        assert_eq!(ring.get(left[1], &key(number)).unwrap().unwrap().conflicts().count(), 0);
    }
    ring.keys = 120;
    ring.verify();
}

#[test]
fn a_ring_that_forgets_serves_again_even_where_every_holder_died() {
    let settings = Settings { forget_after: Some(seconds(5)), ..settings() };
    let mut ring = Ring::with(settings, (0..12).map(|_| HostSpec::default()), 0);
    for host in 2..12 {
        ring.crash(Host(host), Crash::Machine);
    }
    assert!(ring.settled().viewless.is_empty());
    assert!((0..100).all(|number| ring.write(Host(0), &key(number), Some(b"back")) == Ok(2)));
}

#[test]
fn a_write_that_spans_the_start_of_a_split_survives_the_merge() {
    let mut ring = Ring::of(3, 1);
    let [owner, second, third] = ring.voters(&key(0))[..] else { panic!("three voters") };
    ring.network.split(&[third], &[owner, second]);
    // It is numbered in the view that still has the third, and acknowledged in the next.
    assert_eq!(ring.write(owner, &key(0), Some(b"new")), Ok(2));
    ring.run_for(seconds(5));
    ring.forget_missing(&[third]);
    ring.network.heal();
    ring.settled();
    assert_eq!(ring.read(third, &key(0)).unwrap(), b"new");
}

#[test]
fn a_key_written_just_before_a_forget_and_deleted_after_it_stays_deleted() {
    let mut ring = Ring::of(3, 0);
    for number in 0..50 {
        ring.write(Host(0), &key(number), Some(b"last")).unwrap();
    }
    ring.crash_all([1, 2]);
    ring.run_for(Duration::from_millis(100));
    ring.forget_missing(&[Host(0)]);
    for number in 0..50 {
        ring.write(Host(0), &key(number), None).unwrap();
    }
    // They start a view of their own before they hear of the other.
    ring.network.split(&[Host(0)], &[Host(1), Host(2)]);
    ring.restart_all([1, 2]);
    ring.run_for(seconds(10));
    ring.network.heal();
    ring.verify();
}

#[test]
fn a_delete_holds_where_no_copy_was_left_and_the_other_keys_come_back() {
    let mut ring = Ring::of(5, 300);
    ring.crash_all(0..3);
    ring.run_for(seconds(3));
    let restarts = ring.forget_missing(&[Host(3), Host(4)]);
    assert!(restarts.iter().any(|restart| restart.copy == Remains::Nothing));
    for number in 150..300 {
        ring.write(Host(3), &key(number), None).unwrap();
    }
    ring.crash_all([3, 4]);
    ring.restart_all([3, 4]);
    assert!((150..300).all(|number| ring.read(Host(3), &key(number)).is_none()));
    ring.restart_all(0..3);
    ring.keys = 150;
    ring.verify();
    ring.run_for(seconds(1));
    let survey = ring.survey(Detail::Full);
    let records = survey.reports.values().flat_map(|report| &report.data.ranges);
    assert_eq!(records.map(|held| held.summary.unwrap().keys).sum::<u64>(), 3 * 150, "tombstones");
}

#[test]
fn a_value_that_the_forgotten_wrote_meanwhile_outranks_a_delete() {
    let mut ring = Ring::with(Settings::default(), (0..5).map(|_| with_disk()), 200);
    let (small, large) = ([Host(3), Host(4)], [0, 1, 2].map(Host));
    ring.network.split(&small, &large);
    ring.run_for(seconds(10));
    ring.forget_missing(&small);
    for number in 0..200 {
        ring.write(small[0], &key(number), None).unwrap();
    }
    for number in 0..100 {
        ring.write(large[0], &key(number), Some(&value(number))).unwrap();
    }
    ring.network.heal();
    ring.keys = 100;
    ring.verify();
}

#[test]
fn a_copy_counts_as_up_to_date_only_where_the_missing_could_not_have_gone_on_without_it() {
    for (peers, copy) in [(3, Remains::Unconfirmed), (2, Remains::UpToDate)] {
        let mut ring = Ring::of(peers, 10);
        ring.crash_all([0]);
        ring.run_for(seconds(1));
        assert_eq!(ring.write(Host(1), &key(0), None).is_ok(), peers == 3);
        ring.crash_all(1..peers);
        ring.restart(Host(0));
        ring.run_for(seconds(3));
        let restarts = ring.forget_missing(&[Host(0)]);
        assert!(!restarts.is_empty() && restarts.iter().all(|restart| restart.copy == copy));
    }
}
