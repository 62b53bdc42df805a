use chordial_core::{Positions, Query};
use chordial_sim::balance;
use itertools::Itertools;

use super::*;

fn stored(ring: &mut Ring, host: Host) -> u64 {
    ring.world.with(host, |core, _| core.report(Detail::Totals).stored.bytes).unwrap()
}

#[test]
fn a_join_copies_its_share_and_only_to_the_joiner() {
    let mut ring = Ring::of(16, 8000);
    let before = ring.transferred();
    let total = (0..16).map(|host| stored(&mut ring, Host(host))).sum::<u64>();
    let joiner = ring.grow(with_disk());
    ring.settled();
    let copied = ring.transferred() - before;
    assert_eq!(copied, stored(&mut ring, joiner));
    assert!(copied as f64 <= 1.1 * total as f64 / 17.0, "{copied} of {total}");
}

#[test]
fn peers_that_join_at_once_end_up_even_by_weight() {
    let weighted = (0..40).map(|number| HostSpec {
        weight: if number == 7 { 2.0 } else { 1.0 },
        ..HostSpec::default()
    });
    let mut ring = Ring::with(settings(), weighted, 0);
    let loads = ring.settled().loads();
    assert!(loads.values().all(|load| (0.85..=1.1).contains(load)), "{loads:?}");

    ring.query(Host(9), Query::Reposition(Some(3.0), 0)).unwrap();
    let survey = ring.settled();
    assert_eq!(survey.ring.len(), 43 * 16);
    assert!((0.85..=1.1).contains(&survey.loads()[&ring.peer(Host(9))]));
}

#[test]
fn a_hundred_peers_stay_even_through_churn() {
    let balance = balance::run(1, Settings::default(), 100, 10_000, true, &mut |_| ());
    let churned = balance.churned.unwrap();
    assert!(
        [balance.peak_to_mean, churned.after_replacing_all, churned.after_rebalance]
            .iter()
            .all(|&peak| peak <= 1.1),
        "{churned:?} from {}",
        balance.peak_to_mean
    );
    assert!(churned.after_a_quarter_left > 1.1 && balance.moved_on_join <= 1.1);
}

#[test]
fn a_replacement_gets_the_data_once_and_nobody_else_gets_any() {
    for dead in [false, true] {
        let mut ring = Ring::with(Settings::default(), (0..7).map(|_| with_disk()), 1000);
        let old = ring.peer(Host(2));
        let survey = ring.settled();
        let had = stored(&mut ring, Host(2));
        if dead {
            ring.crash(Host(2), Crash::Process);
            ring.run_for(seconds(5));
        }
        let positions = Positions::Replacing(
            old,
            survey.reports[&old].routing.profile.as_ref().unwrap().positions.clone(),
        );
        let new = ring.join(HostSpec { positions, ..with_disk() }, &[Host(0)]);
        ring.verify();
        assert_eq!(stored(&mut ring, new), had);
        assert!(!ring.is_running(Host(2)) && ring.transferred() <= had);
    }
}

#[test]
fn replicas_are_in_distinct_zones_even_if_one_zone_is_rare() {
    let zone = |number: usize| if number == 29 { 2 } else { number % 2 };
    let mut ring = Ring::with(settings(), (0..30).map(|number| in_zone(zone(number))), 0);
    for view in ring.settled().views {
        assert!(view.replicas.iter().map(|peer| peer.zone()).all_unique());
        assert!(
            view.voters
                .iter()
                .counts_by(|peer| peer.zone())
                .into_values()
                .all(|count| 2 * count < view.voters.len())
        );
    }
}

#[test]
fn no_peer_serves_more_than_two_fifths_of_a_hot_key() {
    let mut ring = Ring::of(8, 1);
    for read in 0..6000 {
        ring.read(Host(read % 8), &key(0));
    }
    let served: Vec<u64> =
        ring.survey(Detail::Totals).reports.values().map(|report| report.data.requests).collect();
    assert!(served.iter().all(|&count| count <= 2400), "{served:?}");
}

#[test]
fn one_peer_with_a_zone_among_peers_with_none_gets_an_ordinary_share() {
    let mut ring = Ring::with(settings(), (0..8).map(|_| with_disk()).chain([in_zone(0)]), 0);
    assert!(ring.settled().loads().values().all(|&load| load <= 1.1));
}

#[test]
fn copies_are_on_distinct_peers_where_one_peer_has_neighbouring_positions() {
    let weights = [20.0, 1.0, 1.0, 1.0].map(|weight| HostSpec { weight, ..with_disk() });
    let mut ring = Ring::with(settings(), weights, 100);
    let survey = ring.settled();
    assert!(survey.ring.windows(3).any(|run| run.iter().map(|at| at.peer).all_equal()));
    assert!(survey.views.iter().all(|view| view.replicas.iter().unique().count() == 3));
    ring.crash(Host(0), Crash::Machine);
    ring.verify();
}
