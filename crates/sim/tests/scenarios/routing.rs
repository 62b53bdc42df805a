use chordial_sim::routing::{self, Churn, Experiment, wrong_lookups};

use super::*;

fn experiment(settings: Settings, peers: usize) -> Experiment {
    Experiment {
        seed: 1,
        settings,
        peers,
        lookups: 2000,
        latency: Latency::Exponential(Duration::from_millis(50)),
    }
}

impl Ring {
    fn trace(&mut self, host: Host, target: Id) -> Box<chordial_core::LookupResult> {
        self.world.with(host, |core, now| core.look_up(now, target, None, true));
        let found = |_, output: &Output| match output {
            Output::LookedUp(_, found) => found.clone(),
            _ => None,
        };
        self.wait_for(PATIENCE, found).unwrap()
    }
}

#[test]
fn textbook_lookups_take_the_papers_hops() {
    let measured = routing::lookups(
        experiment(Settings { successors: 1, ..Settings::textbook() }, 1024),
        &mut |_| (),
    );
    // The paper's 4.9 ends at the predecessor, one hop short of the owner.
    assert!((measured.mean_hops - 1.0 - 4.9).abs() < 0.49 && measured.wrong == 0, "{measured:?}");
}

#[test]
fn tuned_lookups_take_half_of_them() {
    for positions in [1, 16] {
        let measured = routing::lookups(
            experiment(Settings { positions, ..Settings::default() }, 256),
            &mut |_| (),
        );
        assert!(
            measured.mean_hops <= 2.5 && measured.p99_hops <= 5 && measured.wrong == 0,
            "{measured:?}"
        );
    }
}

#[test]
fn lookups_detour_round_peers_that_never_answer() {
    let settings = Settings { successors: 20, ..Settings::textbook() };
    let measured = routing::failures(experiment(settings, 300), 0.5, &mut |_| ());
    assert!(measured.wrong == 0 && measured.mean_timeouts > 1.0, "{measured:?}");
}

#[test]
fn lookups_stay_right_under_churn() {
    let churn = Churn { rate: 0.4, crashes: false, lookup_rate: 40.0 };
    assert_eq!(routing::churn(experiment(Settings::default(), 100), churn, &mut |_| ()).wrong, 0);
}

#[test]
fn the_ring_heals_when_a_whole_successor_list_dies() {
    let mut ring = Ring::with(Settings::textbook(), (0..60).map(|_| HostSpec::default()), 0);
    let survey = ring.settled();
    for position in &survey.ring[1..=12] {
        ring.crash(position.peer.into(), Crash::Machine);
    }
    ring.run_for(seconds(60));
    assert_eq!(ring.survey(Detail::Totals).ring_faults().next(), None);
    assert_eq!(wrong_lookups(&mut ring, 1000), 0);
}

#[test]
fn a_warm_request_takes_one_hop() {
    let mut ring = Ring::of(30, 100);
    for number in 0..100 {
        let Ok(chordial_core::Outcome::Located { route, .. }) =
            ring.request(Host(0), &key(number), chordial_core::Op::Locate)
        else {
            panic!("key {number} has no view");
        };
        assert!(matches!(route[..], [chordial_core::Leg { by: chordial_core::SentBy::Cache, .. }]));
    }
}

#[test]
fn one_slow_answer_does_not_make_the_owners_successor_claim_the_key() {
    let mut ring = Ring::of(4, 0);
    let [owner, successor, ..] = ring.voters(&key(0))[..] else { panic!("four voters") };
    ring.pause(owner, Duration::from_millis(700));
    assert_eq!(Host::from(ring.trace(successor, Id::of(&key(0))).owner.peer), owner);
}

#[test]
fn every_hop_gets_closer_with_empty_and_stale_fingers() {
    let settings = Settings { successors: 4, ..Settings::textbook() };
    let mut ring = Ring::with(settings, (0..20).map(|_| HostSpec::default()), 0);
    // The old peers' fingers are made for a ring a fifth the size, and the newest have none yet.
    for _ in 0..80 {
        let joiner = ring.grow(HostSpec::default());
        let joined =
            |at, output: &Output| (at == joiner && matches!(output, Output::Joined)).then_some(());
        ring.wait_for(PATIENCE, joined).unwrap();
    }
    let survey = ring.survey(Detail::Totals);
    for number in 0..500 {
        let target = Id::of(&key(number));
        let found = ring.trace(Host(99 - number % 100), target);
        assert_eq!(Some(found.owner), survey.clockwise(target).next());
        // The last hop passes the target, to reach its successor.
        let approach = &found.path[..found.path.len().saturating_sub(1)];
        assert!(
            approach
                .is_sorted_by(|a, b| a.to.id.clockwise_to(target) > b.to.id.clockwise_to(target))
        );
    }
}

#[test]
fn leavers_do_not_pass_a_clients_lookup_round_among_themselves() {
    let mut ring = Ring::of(3, 0);
    let hosts = ring.members();
    let client = ring.add(HostSpec::default());
    ring.introduce(client, &hosts);
    for &host in &hosts {
        ring.introduce(host, &hosts);
        ring.world.with(host, |core, now| core.leave(now));
    }
    ring.run_for(Duration::from_millis(50));
    ring.recording = Some(Vec::new());
    let lookup = ring.world.with(client, |core, now| core.look_up(now, Id::MIN, None, false));
    ring.run_for(Duration::from_millis(200));
    let sent = ring.recording.take().unwrap().into_iter().filter_map(|(.., sent)| sent.request());
    // To each of the three, and from each to the two others.
    assert_eq!(sent.filter(|&(id, _)| Some(id) == lookup).count(), 9);
}
