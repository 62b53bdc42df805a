use chordial_core::{Setting, charter::Charter};

use super::*;

impl Ring {
    fn set(&mut self, host: Host, setting: Setting) {
        self.world.with(host, |core, now| {
            let amendments = core.charter().amendments.next(setting);
            core.amend(now, &Charter { amendments, ..Charter::default() });
        });
    }
}

#[test]
fn replicas_go_up_and_down_and_stay_so_after_a_power_cut() {
    let mut ring = Ring::of(12, 100);
    for replicas in [5, 1, 7, 3] {
        ring.set(Host(0), Setting::Replicas(replicas));
        ring.verify();
        ring.crash_all(0..12);
        ring.restart_all(0..12);
        ring.verify();
        assert_eq!(ring.settled().settings.replicas, replicas);
    }
}

#[test]
fn a_takeover_just_after_replicas_were_lowered_leaves_no_range_to_the_dead() {
    let mut ring = Ring::of(5, 100);
    ring.crash_all([1, 2]);
    for host in [0, 3, 4] {
        ring.set(Host(host), Setting::Replicas(2));
    }
    ring.run_for(seconds(20));
    ring.verify();
}

#[test]
fn changes_on_both_sides_of_a_split_hold_afterwards_also_for_a_peer_that_was_down() {
    let mut ring = Ring::of(6, 50);
    let hosts = ring.members();
    ring.crash_all([5]);
    ring.network.split(&hosts[..2], &hosts[2..]);
    ring.set(hosts[0], Setting::Replicas(2));
    ring.set(hosts[2], Setting::RepairDelay(seconds(7)));
    ring.run_for(seconds(10));
    ring.network.heal();
    ring.restart_all([5]);
    ring.verify();
    for host in hosts {
        let settings = ring.core(host).unwrap().settings();
        assert_eq!((settings.replicas, settings.repair_delay), (2, seconds(7)));
    }
}
