use chordial_sim::Release;

use super::*;

/// Stops `host` and starts it again as `release`, while a client writes and reads without a pause.
fn switch(ring: &mut Ring, client: Host, host: Host, release: Release) {
    let mut round = 0;
    let mut write_and_read = |ring: &mut Ring| {
        round += 1;
        let number = round % ring.keys;
        assert!(ring.write(client, &key(number), Some(&value(number))).unwrap() >= 2);
        assert_eq!(ring.read(client, &key(number)), Some(value(number)));
    };
    ring.world.with(host, |core, now| core.stop(now));
    while ring.is_running(host) {
        write_and_read(ring);
    }
    ring.install(host, release);
    ring.restart(host);
    while ring.settle(Duration::ZERO).is_err() {
        write_and_read(ring);
    }
}

#[test]
fn a_rolling_upgrade_to_a_later_release_and_back_fails_no_request() {
    let mut ring = Ring::of(6, 50);
    let hosts = ring.members();
    let client = ring.add(HostSpec::default());
    ring.introduce(client, &hosts);

    for (upgraded, &host) in (1..).zip(&hosts) {
        switch(&mut ring, client, host, Release::Later);
        if upgraded == hosts.len() / 2 {
            let joiner = ring.grow(with_disk());
            ring.verify();
            ring.leave(joiner);
            ring.verify();
        }
    }
    assert!(ring.skipped_frames > 0);

    for &host in &hosts {
        switch(&mut ring, client, host, Release::Current);
        assert_eq!(ring.copy_folder(host).unknown_rows(), 1, "the later release's row is kept");
    }
    ring.verify();
}
