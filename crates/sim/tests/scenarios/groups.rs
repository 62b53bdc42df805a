//! Groups, touches and announcements.

use std::{cell::Cell, rc::Rc};

use chordial_core::{
    Declined, Group, GroupOp, GroupPage, Listing, MAX_GROUP_KEYS, Time, Transaction, Version,
    recipes::{Claim, Mirror},
};
use chordial_sim::apps::Apps;

use super::*;

fn group() -> Group {
    Group::new(b"group").unwrap()
}

fn commit(numbers: impl IntoIterator<Item = usize>, value: Option<&[u8]>) -> Op {
    let group = group();
    let write = |number| {
        let stored =
            value.map(|value| Stored { record: group.record(&key(number), value), ttl: None });
        (group.id(&key(number)), Write::new(stored, Condition::Always))
    };
    let writes = numbers.into_iter().map(write).collect();
    GroupOp::Commit(Transaction { group: group.name().clone(), checks: Vec::new(), writes }).into()
}

impl Ring {
    fn ask(&mut self, op: impl Into<Op>) -> Outcome {
        let host = self.any_member();
        self.request_at(host, group().head(), op.into()).unwrap()
    }

    fn page(&mut self, after: Option<&GroupPage>, limit: Option<usize>) -> GroupPage {
        let listing = Listing {
            after: after.and_then(GroupPage::next),
            limit,
            values: true,
            ..Listing::default()
        };
        match self.ask(GroupOp::List(listing)) {
            Outcome::GroupPage(page) => page,
            other => panic!("{other:?}"),
        }
    }

    fn group_values(&mut self) -> Vec<Vec<u8>> {
        let mut pages = vec![self.page(None, None)];
        while let Some(last) = pages.last().filter(|last| last.has_more) {
            pages.push(self.page(Some(last), None));
        }
        let records = || pages.iter().flat_map(|page| &page.records).map(|stored| &stored.record);
        assert!(records().map(Record::key).is_sorted());
        records().map(|record| record.value().to_vec()).collect()
    }

    fn holders_of_group(&mut self) -> Vec<Host> {
        let survey = self.survey(Detail::Ranges);
        let view = survey.views.iter().find(|view| view.range.contains(group().head())).unwrap();
        view.replicas.iter().map(|&peer| peer.into()).collect()
    }
}

#[test]
fn later_pages_show_the_instant_of_the_first() {
    let mut ring = Ring::of(3, 0);
    ring.ask(commit(0..6, Some(b"old")));
    let first = ring.page(None, Some(2));
    ring.ask(commit([2, 7], Some(b"new")));
    ring.ask(commit([2, 3], None));
    let rest = ring.page(Some(&first), None);
    let found: Vec<_> = rest
        .records
        .iter()
        .map(|stored| (stored.record.key().to_vec(), stored.record.value()))
        .collect();
    assert_eq!(found, [2, 3, 4, 5].map(|number| (key(number), &b"old"[..])));

    // Once the owner cannot tell how it was, it says so.
    for _ in 0..10 {
        ring.ask(commit([9], Some(&vec![0; 4 << 20])));
    }
    let stale = ring.ask(GroupOp::List(Listing { after: first.next(), ..Listing::default() }));
    assert!(matches!(stale, Outcome::Declined(Declined::RevisionGone)), "{stale:?}");
}

#[test]
fn a_group_far_larger_than_the_cache_is_listed_in_order_after_a_handoff() {
    let small = || HostSpec { cache: 16 << 10, ..with_disk() };
    let mut ring = Ring::with(settings(), (0..3).map(|_| small()), 0);
    for first in (0..5000).step_by(1000) {
        ring.ask(commit(first..first + 1000, Some(&[7; 300])));
    }
    for _ in 0..3 {
        ring.grow(small());
    }
    ring.settled();
    for host in 0..3 {
        ring.leave(Host(host));
    }
    assert_eq!(ring.group_values(), vec![vec![7; 300]; 5000]);
    ring.assert_invariants();
}

#[test]
fn a_full_group_refuses_more_keys_and_takes_changes() {
    let mut ring = Ring::with(settings(), [HostSpec::default()], 0);
    let most = MAX_GROUP_KEYS as usize;
    for first in (0..most).step_by(1000) {
        assert!(matches!(
            ring.ask(commit(first..first + 1000, Some(b""))),
            Outcome::Written { .. }
        ));
    }
    assert!(matches!(
        ring.ask(commit([0, most], Some(b"x"))),
        Outcome::Declined(Declined::GroupFull)
    ));
    assert_eq!(ring.page(None, Some(1)).records[0].record.value(), b"");
    ring.ask(commit([1], None));
    assert!(matches!(ring.ask(commit([0, most], Some(b"x"))), Outcome::Written { .. }));
}

/// One replica misses a large transaction, and the owner dies at each moment of making up for that.
#[test]
fn a_replica_that_takes_over_in_the_middle_of_a_sync_has_no_half_transaction() {
    let mut outcomes = std::collections::BTreeSet::new();
    for wait in (0..40).map(|step| Duration::from_millis(step * 2)) {
        let mut ring = Ring::with(
            Settings { repair_delay: seconds(60), ..settings() },
            (0..3).map(|_| with_disk()),
            0,
        );
        ring.ask(commit(0..200, Some(b"old")));
        let [owner, second, _] = ring.holders_of_group()[..] else { panic!("three replicas") };

        // It is back before it is missed, so it is still a replica.
        ring.crash(second, Crash::Machine);
        ring.with(owner, |core, now| {
            core.request(now, group().head(), commit(0..200, Some(&[1; 2000])), seconds(9))
        });
        ring.run_for(Duration::from_millis(100));
        ring.restart(second);
        ring.recording = Some(Vec::new());
        let limit = ring.now() + PATIENCE;
        let copies_to_it = |ring: &Ring| {
            let last = ring.recording.iter().flatten().last();
            last.is_some_and(|(from, to, message)| {
                (*from, *to) == (owner, second) && message.to_string().contains("replace")
            })
        };
        while !copies_to_it(&ring) {
            assert!(ring.step(limit), "no sync began");
        }
        ring.run_for(wait / 8);
        ring.crash(owner, Crash::Process);

        let is_key = |record: &Record| record.is_member();
        let sizes = |ring: &Ring| -> std::collections::BTreeSet<usize> {
            ring.records(second)
                .iter()
                .filter(|record| is_key(record))
                .map(|record| record.value().len())
                .collect()
        };
        ring.run_for(Duration::from_millis(5));
        assert_eq!(sizes(&ring).len(), 1, "half a transaction after {wait:?}");
        outcomes.extend(sizes(&ring));
    }
    assert!(outcomes.contains(&3), "the owner never died in the middle");
}

#[test]
fn a_touch_reaches_a_replica_that_was_away() {
    let mut ring = Ring::with(
        Settings { repair_delay: seconds(600), ..settings() },
        (0..3).map(|_| with_disk()),
        0,
    );
    ring.put_with_ttl(Host(0), b"key", b"value", seconds(30));
    let version = ring.get(Host(0), b"key").unwrap().unwrap().version();
    let [owner, away, third] = ring.voters(b"key")[..] else { panic!("three voters") };
    ring.stop(away);
    let touched = ring.request(owner, b"key", Op::Touch(seconds(300), Condition::Always));
    assert!(matches!(touched, Ok(Outcome::Written { version: kept, .. }) if kept == version));
    ring.restart(away);
    ring.settled();
    ring.leave(owner);
    ring.leave(third);

    ring.run_for(seconds(100));
    assert_eq!(ring.get(away, b"key").unwrap().unwrap().version(), version);
    ring.run_for(seconds(210));
    assert_eq!(ring.read(away, b"key"), None);
}

#[test]
fn announcements_hold_through_joins_and_a_crash_and_wake_no_watcher() {
    const COUNT: usize = 200;
    let mut ring = Ring::of(5, 0);
    let client = ring.add(HostSpec::client());
    let members = ring.members();
    ring.introduce(client, &members);
    let mut apps = Apps::new(1);
    let (lapses, changes) = (Rc::new(Cell::new(0)), Rc::new(Cell::new(0)));
    let announce = |number| {
        let lapses = lapses.clone();
        apps.spawn(client, 1.0, move |app| async move {
            let mut claim = Claim::new(app, group(), &key(number), b"here", seconds(5));
            claim.stake(Condition::Always).await.unwrap();
            claim
                .announce(|until| lapses.set(lapses.get() + usize::from(until == Time::ZERO)))
                .await;
        })
    };
    let announcements: Vec<_> = (0..COUNT).map(announce).collect();
    apps.run_for(&mut ring, seconds(1));
    let counted = changes.clone();
    let _watcher = apps.spawn(client, 1.0, |app| async move {
        let mut mirror = Mirror::start(app, group(), Default::default()).await.unwrap();
        while let Some(changes) = mirror.next().await {
            assert!(!changes.missed && changes.revision > Version::default());
            counted.set(counted.get() + changes.put.len() + changes.deleted.len());
        }
    });

    for _ in 0..3 {
        ring.grow(with_disk());
        apps.run_for(&mut ring, seconds(10));
    }
    let owner = ring.holders_of_group()[0];
    ring.crash(owner, Crash::Process);
    apps.run_for(&mut ring, seconds(30));
    assert_eq!((lapses.get(), changes.get()), (0, COUNT));

    drop(announcements);
    apps.run_for(&mut ring, seconds(6));
    assert_eq!((changes.get(), ring.group_values().len()), (2 * COUNT, 0));
}

#[test]
fn a_merge_brings_both_sides_keys_into_the_group() {
    for seed in 0..6 {
        merge(seed);
    }
}

fn merge(seed: u64) {
    let forgetful = Settings { forget_after: Some(seconds(3)), ..settings() };
    let mut ring = Ring::in_world(
        World::new(seed, forgetful, Network::new(Latency::Exponential(Duration::from_millis(1)))),
        (0..2).map(|_| with_disk()),
        0,
    );
    ring.ask(commit(0..3, Some(b"both")));
    ring.crash(Host(1), Crash::Machine);
    ring.run_for(seconds(20));
    ring.ask(commit([4], Some(b"first")));

    ring.crash(Host(0), Crash::Machine);
    ring.restart(Host(1));
    ring.run_for(seconds(20));
    ring.ask(commit([5], Some(b"second")));
    ring.restart(Host(0));
    ring.run_for(seconds(30));
    ring.settled();
    let expected =
        ["both", "both", "both", "first", "second"].map(|value| value.as_bytes().to_vec());
    assert_eq!(ring.group_values(), expected, "seed {seed}");
}
