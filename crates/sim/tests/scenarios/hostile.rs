//! No bytes from anyone may panic a peer, members included.

use chordial_core::{Message, codec};
use rand::{RngExt, seq::IndexedRandom};

use super::*;

/// A ring that joins, leaves, crashes and writes, with every message that it has sent.
fn busy_ring() -> (Ring, Vec<Vec<u8>>) {
    let mut ring =
        Ring::with(Settings { positions: 2, ..settings() }, (0..4).map(|_| with_disk()), 0);
    ring.recording = Some(Vec::new());
    ring.world.with(Host(1), |core, now| core.watch(now, Id::of(&key(0))));
    (0..60).for_each(|number| _ = ring.write(Host(0), &key(number), Some(&value(number))));
    ring.grow(with_disk());
    ring.crash(Host(2), chordial_sim::Crash::Process);
    (0..60).for_each(|number| _ = ring.write(Host(0), &key(number), Some(b"again")));
    ring.restart(Host(2));
    ring.settled();
    ring.leave(Host(3));
    (0..10).for_each(|number| _ = ring.get(Host(1), &key(number)));
    let sent = ring.recording.take().unwrap();
    (ring, sent.iter().map(codec::encode).collect())
}

#[test]
fn damaged_and_replayed_messages_in_any_order_panic_no_peer() {
    let mut delivered = 0;
    for seed in 0..20 {
        let (mut ring, sent) = busy_ring();
        let rng = &mut <chordial_sim::Rng as rand::SeedableRng>::seed_from_u64(seed);
        let hosts = ring.members();
        for _ in 0..2000 {
            let mut bytes = sent.choose(rng).unwrap().clone();
            for _ in 0..rng.random_range(0..3) {
                let at = rng.random_range(0..bytes.len());
                bytes[at] = *[0, 1, 2, 0xff, 0xfd, rng.random()].choose(rng).unwrap();
            }
            if let Ok(message) = codec::decode::<Message>(&bytes) {
                let from = ring.peer(*hosts.choose(rng).unwrap());
                ring.world.with(*hosts.choose(rng).unwrap(), |core, now| {
                    core.on_message(now, from, message)
                });
                ring.run_for(Duration::from_millis(1));
                delivered += 1;
            }
        }
    }
    assert!(delivered > 20_000);
}
