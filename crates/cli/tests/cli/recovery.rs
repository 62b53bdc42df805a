//! What operators and supervisors do after a fault, rightly or by mistake.

use super::{fleet::Fleet, *};

#[test]
fn a_folder_from_a_backup_is_shut_out_and_its_advice_works() {
    let mut fleet = Fleet::up("a b c", "");
    fleet.fill("old");
    fleet.end("a", Signal::TERM);
    fleet.shell("cp -a a backup");
    fleet.start("a", "");
    fleet.settle();
    fleet.fill("new");
    fleet.end("a b c", Signal::KILL);
    fleet.shell("rm -r a; mv backup a");
    fleet.start("a b c", "");
    let (code, log) = fleet.exited("a");
    assert!(code == Some(2) && log.contains("out of date") && log.contains("--replace a"), "{log}");
    assert_eq!(fleet.count("new"), 100);

    fleet.start("a", "--replace a");
    fleet.settle();
    assert!(fleet.until_ok("check").contains("3 peers"));
    assert_eq!(fleet.count("new"), 100);
}

#[test]
fn a_copy_of_a_folder_that_starts_beside_the_original_is_stopped() {
    let mut fleet = Fleet::up("a b c", "");
    fleet.end("a", Signal::TERM);
    fleet.shell("cp -a a copy");
    fleet.start("a", "");
    fleet.settle();
    fleet.fill("new");
    fleet.start("copy", "--name a");
    let (code, log) = fleet.exited("copy");
    assert!(code == Some(2) && log.contains("another copy of it runs"), "{log}");
    fleet.settle();
    assert_eq!(fleet.count("new"), 100);
}

#[test]
fn a_ring_is_restored_from_one_cold_backup() {
    let mut fleet = Fleet::up("a b c", "");
    fleet.fill("old");
    fleet.end("a b c", Signal::TERM);
    fleet.shell("mkdir backup; cp -a a b c backup");
    fleet.start("a b c", "");
    fleet.fill("new");
    fleet.end("a b c", Signal::KILL);
    fleet.shell("rm -r a b c; mv backup/* .");
    fleet.start("a b c", "");
    fleet.settle();
    assert_eq!(fleet.count("old"), 100);
}

#[test]
fn a_peer_that_has_left_stays_out_until_its_folder_is_removed() {
    let mut fleet = Fleet::up("a b", "");
    fleet.until_ok("leave b");
    assert_eq!(fleet.exited("b").0, Some(0));
    fleet.start("b", "");
    let (code, log) = fleet.exited("b");
    assert!(code == Some(2) && log.contains("has left its ring"), "{log}");
    fleet.shell("rm -r b");
    fleet.start("b", "");
    fleet.settle();
}

#[test]
fn one_of_two_memory_peers_is_killed_and_started_again() {
    let mut fleet = Fleet::up("a b", "--memory");
    fleet.fill("kept");
    for _ in 0..2 {
        fleet.end("b", Signal::KILL);
        fleet.start("b", "--memory");
        fleet.settle();
        assert_eq!(fleet.count("kept"), 100);
    }
}

#[test]
fn forget_means_the_missing_peer_where_a_live_one_has_its_name() {
    let mut fleet = Fleet::up("a b", "");
    fleet.fill("kept");
    fleet.end("b", Signal::KILL);
    fleet.shell("rm -r b");
    fleet.start("b", "");
    wait_for("the new b", || (fleet.until_ok("ring").matches("\nb ").count() == 2).then_some(()));
    wait_for("the advice", || {
        fleet.run("get k0").err.contains("`chordial forget b`").then_some(())
    });
    let forgot = fleet.run("forget b");
    assert!(forgot.code == 0 && String::from_utf8(forgot.out).unwrap().contains("lose nothing"));
    assert_eq!(fleet.count("kept"), 100);
}
