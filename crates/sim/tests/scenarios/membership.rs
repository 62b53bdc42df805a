use chordial_core::{Answer, Epoch, Query};

use super::*;

#[test]
fn tiny_rings_work_and_report_their_real_copies() {
    for peers in 1..=4 {
        let mut ring = Ring::of(peers, 20);
        assert_eq!(ring.write(Host(0), &key(0), Some(&value(0))), Ok(peers.min(3)));
        ring.verify();
    }
}

#[test]
fn a_hundred_and_twenty_joins_at_once_end_in_one_ring() {
    for positions in [chordial_core::Positions::Chosen, chordial_core::Positions::Random] {
        let mut ring = Ring::of(1, 200);
        for _ in 0..120 {
            ring.join(HostSpec { positions: positions.clone(), ..HostSpec::default() }, &[Host(0)]);
        }
        assert_eq!(ring.settled().reports.len(), 121);
        ring.verify();
    }
}

#[test]
fn a_joiner_waits_for_its_ring_and_never_founds_one() {
    let mut ring = Ring::of(1, 5);
    ring.crash(Host(0), chordial_sim::Crash::Process);
    let joiner = ring.join(with_disk(), &[Host(0)]);
    ring.run_for(seconds(60));
    assert!(ring.survey(Detail::Ranges).ring.is_empty());
    assert_eq!(ring.write(joiner, b"early", Some(b"bird")), Err(chordial_core::Failure::NoRing));
    ring.restart(Host(0));
    ring.verify();
}

#[test]
fn the_last_peer_refuses_to_leave_even_if_two_try_at_once() {
    let mut ring = Ring::of(2, 20);
    for host in [0, 1] {
        ring.world.with(Host(host), |core, now| core.leave(now));
    }
    ring.wait_for(PATIENCE, |_, output| matches!(output, Output::LastPeer).then_some(())).unwrap();
    ring.run_for(seconds(5));
    ring.verify();
}

#[test]
fn a_key_deleted_at_a_joiner_stays_deleted_when_it_leaves() {
    let mut ring = Ring::of(5, 100);
    let joiner = ring.grow(with_disk());
    ring.settled();
    for number in 0..100 {
        ring.write(joiner, &key(number), None).unwrap();
    }
    ring.run_for(seconds(600));
    ring.leave(joiner);
    assert!((0..100).all(|number| ring.read(Host(0), &key(number)).is_none()));
    ring.keys = 0;
    ring.verify();
}

#[test]
fn the_number_of_views_follows_the_size_and_not_the_history() {
    let mut ring = Ring::of(6, 50);
    for old in 0..18 {
        ring.grow(with_disk());
        ring.settled();
        ring.leave(Host(old));
    }
    ring.run_for(seconds(10));
    assert_eq!(ring.settled().views.len(), 6 * 16 + 1);
    ring.verify();
}

#[test]
fn a_rolling_restart_copies_only_the_differences() {
    let mut ring = Ring::with(Settings::default(), (0..6).map(|_| with_disk()), 3000);
    for host in (0..6).map(Host) {
        ring.stop(host);
        let other = Host((host.0 + 1) % 6);
        for number in 0..10 {
            ring.write(other, &key(number), Some(&value(number))).unwrap();
        }
        let before = ring.transferred();
        ring.restart(host);
        while ring.world.with(host, |core, _| core.is_ready()) != Some(true) {
            ring.run_for(Duration::from_millis(10));
        }
        let copied_keys =
            (ring.transferred() - before) as usize / (key(1000).len() + value(0).len());
        assert!(copied_keys <= 4 * 10, "{copied_keys} keys were copied to {host:?}");
    }
    ring.verify();
}

#[test]
fn two_racing_founders_end_in_one_ring_with_both_sides_keys() {
    let mut world =
        World::new(1, settings(), Network::new(Latency::Fixed(Duration::from_millis(1))));
    let hosts = [0, 1, 2].map(|_| world.add(with_disk()));
    for &host in &hosts {
        world.enter(host, &hosts);
    }
    world.network.split(&hosts[..1], &hosts[1..]);
    let mut ring = Ring { world, keys: 2 };
    for (number, host) in hosts.into_iter().take(2).enumerate() {
        ring.query(host, Query::Found).unwrap();
        ring.write(host, &key(number), Some(&value(number))).unwrap();
    }
    ring.network.heal();
    ring.verify();
}

#[test]
fn a_key_outlives_its_ttl_by_little_through_handoffs_and_never_goes_early() {
    let mut ring = Ring::of(3, 0);
    let born = ring.now();
    ring.put_with_ttl(Host(0), b"brief", b"life", seconds(100));
    ring.run_for(seconds(50));
    for old in 0..3 {
        ring.grow(with_disk());
        ring.settled();
        ring.leave(Host(old));
    }
    for (age, expected) in [(99, true), (101, false)] {
        let wait = born + seconds(age) - ring.now();
        ring.run_for(wait);
        assert_eq!(ring.read(Host(3), b"brief").is_some(), expected);
    }
}

#[test]
fn an_idle_peer_sends_few_messages() {
    let mut ring = Ring::of(40, 100);
    ring.run_for(seconds(60));
    let before = ring.messages;
    ring.run_for(seconds(300));
    let each_second = (ring.messages - before) as f64 / 300.0 / 40.0;
    println!("{each_second:.1} messages a second");
    assert!(each_second <= 20.0);
}

#[test]
fn a_peer_that_missed_a_leave_and_a_rejoin_learns_the_new_positions() {
    let [sleeper, mover] = [Host(1), Host(2)];
    let spec = |host| if Host(host) == mover { HostSpec::default() } else { with_disk() };
    let mut ring = Ring::with(settings(), (0..6).map(spec), 30);
    let others = ring.members();
    ring.pause(sleeper, seconds(30));
    ring.network.split(&[sleeper], &others);
    ring.run_for(seconds(10));
    ring.leave(mover);
    ring.restart(mover);
    ring.enter(mover, &[Host(0)]);
    ring.run_for(seconds(10));
    ring.network.heal();
    ring.verify();
}

#[test]
fn keys_expire_on_time_although_some_replicas_were_down() {
    // With two of three down the range is blocked, and either of them may come back as its owner.
    for down in [1, 2] {
        let mut ring = Ring::with(Settings::default(), (0..3).map(|_| with_disk()), 0);
        for number in 0..60 {
            ring.put_with_ttl(Host(2), &key(number), b"brief", seconds(30));
        }
        let born = ring.now();
        ring.crash_all(0..down);
        ring.run_for(seconds(22));
        ring.restart_all(0..down);
        for (age, expected) in [(29, 3 * 60), (31, 0)] {
            let wait = born + seconds(age) - ring.now();
            ring.run_for(wait);
            let survey = ring.survey(Detail::Totals);
            assert_eq!(
                survey.reports.values().map(|report| report.stored.keys).sum::<u64>(),
                expected
            );
        }
    }
}

#[test]
fn a_waiting_peer_that_one_operator_has_reserved_founds_for_no_other() {
    let mut world =
        World::new(1, settings(), Network::new(Latency::Fixed(Duration::from_millis(1))));
    let [waiting, first, second] = [(); 3].map(|()| world.add(HostSpec::default()));
    world.enter(waiting, &[]);
    let peer = world.peer(waiting);
    let mut agrees = |asker, query| {
        world.with(asker, |core, now| core.query(now, peer, query, seconds(1)));
        let agreed = |_, output: &Output| match output {
            Output::Answered(_, answer) => Some(matches!(answer, Some(Answer::Agreed))),
            _ => None,
        };
        world.wait_for(PATIENCE, agreed).unwrap()
    };
    assert!(agrees(first, Query::Reserve(seconds(10))));
    assert!(!agrees(second, Query::Reserve(seconds(10))) && !agrees(second, Query::Found));
    assert!(agrees(first, Query::Found));
    assert!(!agrees(first, Query::Reserve(seconds(10))));
}

#[test]
fn a_watch_follows_a_ring_that_is_founded_again_whichever_way_its_versions_go() {
    let mut ring = Ring::of(1, 0);
    let client = ring.add(HostSpec::default());
    ring.introduce(client, &[Host(0)]);
    ring.world.with(client, |core, now| core.watch(now, Id::of(b"k")));
    let mut founder = Host(0);
    let mut versions = Vec::new();
    for life in 0..6 {
        ring.write(founder, b"k", Some(&[life])).unwrap();
        let seen = ring.wait_for(PATIENCE, |_, output| match output {
            Output::Changed(_, update)
                if update.record.as_ref().is_some_and(|record| record.value() == [life]) =>
            {
                Some(update.clone())
            }
            _ => None,
        });
        let seen = seen.expect("the watch went silent");
        assert!(seen.missed || life == 0);
        versions.push(seen.record.unwrap().version());
        ring.crash(founder, Crash::Process);
        founder = ring.found(HostSpec::default());
        ring.introduce(client, &[founder]);
    }
    assert!(!versions.is_sorted(), "no founding took the versions back");
}

#[test]
fn a_call_carries_the_epoch_with_which_its_key_was_gained() {
    let mut ring = Ring::of(3, 0);
    ring.tracks_ownership = true;
    let joiner = ring.grow(with_disk());
    ring.settled();
    let owned = (0..).map(key).find(|key| ring.voters(key)[0] == joiner).unwrap();
    let gain = |at, output: &Output| match *output {
        Output::Gained(range, epoch) if at == joiner && range.contains(Id::of(&owned)) => {
            Some(epoch)
        }
        _ => None,
    };
    let gained: Epoch = ring.wait_for(Duration::ZERO, gain).unwrap();
    ring.leave(Host(0));
    ring.settled();
    let call = Op::Call(Box::new((owned.clone().into(), "".into())));
    ring.world.with(Host(1), |core, now| core.request(now, Id::of(&owned), call, seconds(10)));
    let epochs = |_, output: &Output| match output {
        Output::Call(call) => Some((call.epoch, call.view.epoch)),
        _ => None,
    };
    let (fence, current) = ring.wait_for(PATIENCE, epochs).unwrap();
    assert!(fence == gained && current > gained);
}
