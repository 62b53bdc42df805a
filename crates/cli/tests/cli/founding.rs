//! A ring is founded on purpose, and once.

use super::{
    fleet::{Fleet, unused_address},
    *,
};

#[test]
fn a_node_with_a_fixed_address_founds_a_ring_only_after_init() {
    let user = User::new();
    let node = format!("node --data a --zone z --listen {}", unused_address());
    user.fails(&node, 2, "chordial init --data");
    user.fails(&node.replace("--data a", "--memory"), 2, "chordial ticket new");
    user.ok("init --data a --positions 3");
    user.fails("init --data a", 2, "belongs to a ring already");

    let founder = user.spawn(&node);
    wait_for("the founder", || (user.run("put k v --join a/ticket").code == 0).then_some(()));
    let peer = user.json("ring --join a/ticket");
    assert_eq!((&peer["zone"], peer["positions"].as_array().unwrap().len()), (&"z".into(), 3));

    drop(founder);
    std::fs::remove_dir_all(user.home.path().join("a")).unwrap();
    user.fails(&node, 2, "--join");
}

#[test]
fn init_founds_the_ring_of_a_single_node() {
    let fleet = Fleet::up("a", "--memory");
    assert_eq!(fleet.run("put k v").code, 0);
}

#[test]
fn of_several_inits_at_once_one_founds_the_ring() {
    for _ in 0..4 {
        let mut fleet = Fleet::plan("a b c");
        fleet.start("a b c", "--memory");
        let init = || {
            wait_for("a verdict", || {
                let ran = fleet.run("init");
                (ran.code == 0 || ran.err.contains("founded already")).then_some(ran.code == 0)
            })
        };
        let founded = std::thread::scope(|scope| {
            [(); 3].map(|()| scope.spawn(init)).map(|init| init.join().unwrap())
        });
        assert_eq!(founded.iter().filter(|&&founded| founded).count(), 1);
    }
}

#[test]
fn versions_rise_when_a_ring_is_founded_again() {
    let version = |fleet: &Fleet| -> chordial::Version {
        let put: Value = serde_json::from_str(&fleet.until_ok("put k v --json")).unwrap();
        put["version"].as_str().unwrap().parse().unwrap()
    };
    let mut fleet = Fleet::up("a", "--memory");
    let mut last = version(&fleet);
    for _ in 0..3 {
        fleet.end("a", Signal::KILL);
        // Foundings are told apart by the second.
        std::thread::sleep(Duration::from_secs(1));
        fleet.start("a", "--memory");
        fleet.until_ok("init");
        assert!(std::mem::replace(&mut last, version(&fleet)) < last);
    }
}
