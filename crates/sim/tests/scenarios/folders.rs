//! Data folders that were put back from a backup, or that run twice.

use chordial_core::{Ending, Positions, StartError, survey::Remains};

use super::*;

impl Ring {
    fn overwrite_all(&mut self, host: Host) {
        for number in 0..self.keys {
            self.write(host, &key(number), Some(b"new")).unwrap();
        }
    }

    fn assert_all_are_new(&mut self, host: Host) {
        for number in 0..self.keys {
            assert_eq!(self.read(host, &key(number)).unwrap(), b"new", "key {number}");
        }
    }

    fn assert_shut_out(&mut self, host: Host) {
        self.run_for(seconds(5));
        assert!(!self.is_running(host));
        assert_eq!(self.try_restart(host), Err(StartError::Ended(Ending::Outdated)));
    }
}

#[test]
fn a_folder_that_is_put_back_after_a_power_cut_is_shut_out_and_the_right_one_is_not() {
    for within_one_life in [false, true] {
        let mut ring = Ring::of(3, 60);
        let backup = ring.copy_folder(Host(0));
        if !within_one_life {
            ring.stop(Host(0));
            ring.restart(Host(0));
            ring.settled();
        }
        ring.overwrite_all(Host(1));
        ring.crash_all(0..3);
        let right = ring.copy_folder(Host(0));
        ring.put_folder(Host(0), backup);
        ring.restart_all(0..3);
        ring.assert_shut_out(Host(0));
        ring.assert_all_are_new(Host(1));

        ring.put_folder(Host(0), right);
        ring.restart(Host(0));
        assert_eq!(ring.settled().reports.len(), 3);
        ring.assert_all_are_new(Host(0));
    }
}

#[test]
fn a_folder_that_lacks_just_the_last_write_takes_it_from_the_other_replicas() {
    let mut ring = Ring::with(settings(), (0..3).map(|_| with_disk()), 1);
    ring.run_for(seconds(10));
    let owner = ring.voters(&key(0))[0];
    let backup = ring.copy_folder(owner);
    ring.overwrite_all(owner);
    ring.crash_all(0..3);
    ring.put_folder(owner, backup);
    ring.restart_all(0..3);
    // Nobody has seen it get further, so it is let in.
    assert_eq!(ring.settled().reports.len(), 3);
    ring.assert_all_are_new(owner);
}

#[test]
fn a_peer_that_saw_nothing_does_not_go_on_with_an_old_folder_while_a_witness_runs() {
    let mut ring = Ring::of(3, 30);
    ring.crash_all([1]);
    let backup = ring.copy_folder(Host(0));
    ring.run_for(seconds(3));
    ring.overwrite_all(Host(0));
    ring.crash_all([0]);
    let right = ring.copy_folder(Host(0));
    ring.put_folder(Host(0), backup);
    let until = ring.now() + Duration::from_millis(1800);
    ring.network.stalls.extend(
        [0, 1]
            .into_iter()
            .flat_map(|host| [((Host(2), Host(host)), until), ((Host(host), Host(2)), until)]),
    );
    ring.restart_all([0, 1]);
    let read = ring.get(Host(1), &key(0));
    assert!(read.is_err() || read.unwrap().unwrap().value() == b"new");
    ring.assert_shut_out(Host(0));
    ring.put_folder(Host(0), right);
    ring.restart(Host(0));
    ring.settled();
    ring.assert_all_are_new(Host(1));
}

#[test]
fn of_two_copies_of_a_folder_one_stops_and_nothing_is_lost() {
    for is_behind in [false, true] {
        let mut ring = Ring::of(3, 30);
        ring.run_for(seconds(10));
        let folder = ring.copy_folder(Host(0));
        if is_behind {
            ring.overwrite_all(Host(0));
        }
        let copy = ring.start_copy(Host(0), folder);
        ring.assert_shut_out(if is_behind { copy } else { Host(0) });
        assert_eq!(ring.settled().reports.len(), 3);
        if !is_behind {
            ring.overwrite_all(copy);
        }
        ring.assert_all_are_new(Host(1));
    }
}

#[test]
fn a_follower_whose_copy_has_taken_over_reads_nothing_stale_on_its_lease() {
    let mut ring = Ring::of(2, 1);
    let [owner, follower] = ring.voters(&key(0))[..] else { panic!("two voters") };
    ring.run_for(seconds(10));
    // A hot key's reads go to all replicas.
    for _ in 0..300 {
        ring.read(follower, &key(0));
    }
    let folder = ring.copy_folder(follower);
    ring.network.split(&[follower], &[owner]);
    ring.start_copy(follower, folder);
    ring.run_for(Duration::from_millis(100));
    ring.overwrite_all(owner);
    for _ in 0..20 {
        ring.world
            .with(follower, |core, now| core.request(now, Id::of(&key(0)), Op::Get, seconds(1)));
        ring.run_for(Duration::from_millis(1));
    }
    let read = |_, output: &Output| match output {
        Output::Done(_, Ok(Outcome::Value(stored))) => stored.clone().map(|stored| stored.record),
        _ => None,
    };
    assert_eq!(ring.wait_for(seconds(2), read), None);
}

#[test]
fn a_whole_ring_is_restored_from_one_cold_backup_under_a_running_client() {
    let mut ring = Ring::of(5, 40);
    let client = ring.add(HostSpec::default());
    let hosts = ring.members();
    ring.introduce(client, &hosts);
    ring.crash_all(0..5);
    let backups: Vec<_> = hosts.iter().map(|&host| ring.copy_folder(host)).collect();
    for _ in 0..2 {
        ring.restart_all(0..5);
        ring.settled();
        ring.overwrite_all(client);
        for &host in &hosts {
            ring.stop(host);
        }
    }
    for (&host, backup) in hosts.iter().zip(backups) {
        ring.put_folder(host, backup);
        ring.restart(host);
    }
    ring.verify();
    assert_eq!(ring.members(), hosts);
    assert!((0..40).all(|number| ring.read(client, &key(number)) == Some(value(number))));
}

#[test]
fn a_folder_that_was_shut_out_gives_its_records_as_a_new_peer_where_no_other_copy_is_left() {
    let mut ring =
        Ring::with(Settings { replicas: 1, ..settings() }, (0..3).map(|_| with_disk()), 60);
    let old = ring.peer(Host(0));
    let profile = ring.settled().reports[&old].routing.profile.clone().unwrap();
    let backup = ring.copy_folder(Host(0));
    ring.stop(Host(0));
    ring.restart(Host(0));
    ring.run_for(seconds(10));
    ring.crash_all([0]);
    ring.put_folder(Host(0), backup);
    ring.restart(Host(0));
    ring.assert_shut_out(Host(0));

    let positions = Positions::Replacing(old, profile.positions.clone());
    let folder = ring.copy_folder(Host(0));
    let heir = ring.start_anew(HostSpec { positions, ..with_disk() }, folder);
    ring.enter(heir, &[Host(1)]);
    ring.run_for(seconds(5));
    let members = ring.members();
    let restarts = ring.forget_missing(&members);
    assert!(!restarts.is_empty() && restarts.iter().all(|restart| restart.copy == Remains::Stale));
    ring.verify();
}

#[test]
fn a_peer_that_has_left_stays_out() {
    let mut ring = Ring::of(4, 10);
    ring.leave(Host(3));
    assert_eq!(ring.try_restart(Host(3)), Err(StartError::Ended(Ending::Left)));
    ring.verify();
}
