use chordial_sim::chaos::{self, Scenario, Tally};

fn run(seeds: impl IntoIterator<Item = u64>, scenario: Scenario) -> Tally {
    seeds.into_iter().fold(Tally::default(), |sum, seed| {
        let gentle = if scenario.gentle { " --gentle" } else { "" };
        let tally = chaos::run(seed, scenario).unwrap_or_else(|violation| {
            panic!("{violation}\nreplay: chordial sim chaos --seed {seed}{gentle}")
        });
        let succeeded = sum.succeeded + tally.succeeded;
        let refused = sum.refused + tally.refused;
        Tally { succeeded, refused, unknown: sum.unknown + tally.unknown, trace: tally.trace }
    })
}

fn assert_mostly_served(Tally { succeeded, refused, unknown, .. }: Tally) {
    assert!(
        succeeded > 9 * (refused + unknown),
        "{succeeded} succeeded, {refused} refused, {unknown} unknown"
    );
    assert!(refused > 0 && unknown > 0, "the faults never bit");
}

#[test]
fn even_seeds_keep_every_promise() {
    assert_mostly_served(run((0..300).step_by(2), Scenario::default()));
}

#[test]
fn odd_seeds_keep_every_promise() {
    assert_mostly_served(run((1..300).step_by(2), Scenario::default()));
}

#[test]
fn no_request_fails_under_joins_and_leaves() {
    let tally = run(0..30, Scenario { gentle: true, ..Scenario::default() });
    assert_eq!((tally.refused, tally.unknown), (0, 0));
}

#[test]
fn a_seed_replays_exactly_and_another_differs() {
    let traces = [7, 7, 8].map(|seed| run([seed], Scenario::default()).trace);
    assert!(traces[0] == traces[1] && traces[0] != traces[2]);
}
