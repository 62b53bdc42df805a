use chordial_sim::chaos::{self, Scenario, Tally};

fn run(seeds: impl IntoIterator<Item = u64>, scenario: Scenario) -> Tally {
    seeds.into_iter().fold(Tally::default(), |sum, seed| {
        let gentle = if scenario.gentle { " --gentle" } else { "" };
        let tally = chaos::run(seed, scenario).unwrap_or_else(|violation| {
            panic!("{violation}\nreplay: chordial sim chaos --seed {seed}{gentle}")
        });
        add(sum, tally)
    })
}

fn add(sum: Tally, next: Tally) -> Tally {
    Tally {
        succeeded: sum.succeeded + next.succeeded,
        refused: sum.refused + next.refused,
        unknown: sum.unknown + next.unknown,
        in_groups: sum.in_groups + next.in_groups,
        trace: next.trace,
        marks: sum.marks | next.marks,
    }
}

#[test]
fn forty_seeds_keep_every_promise() {
    let Tally { succeeded, refused, unknown, .. } = run(0..40, Scenario::default());
    assert!(succeeded > refused + unknown && refused > 0 && unknown > 0);
}

#[test]
#[ignore = "takes two minutes"]
fn three_hundred_seeds_keep_every_promise_and_reach_every_rare_branch() {
    let half = |first| move || run((first..300).step_by(2), Scenario::default());
    let [even, odd] =
        [0, 1].map(|first| std::thread::spawn(half(first))).map(|half| half.join().unwrap());
    let Tally { succeeded, refused, unknown, marks, in_groups, .. } = add(even, odd);
    assert!(
        succeeded > 9 * (refused + unknown),
        "{succeeded} succeeded, {refused} refused, {unknown} unknown"
    );
    assert!(refused > 0 && unknown > 0, "the faults never bit");
    assert!(in_groups > 10_000, "only {in_groups} transfers and turns");
    assert_eq!(marks.missing(), [], "no seed reaches these");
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
