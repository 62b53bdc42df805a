//! Runs the targets without a fuzzer: on their seeds, on all that fuzzing has found, and on noise.

use std::{fs, path::Path};

use rand::{RngExt, SeedableRng};

fn replay(name: &str, target: fn(&[u8])) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("inputs").join(name);
    let files: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!files.is_empty());
    for file in files {
        println!("{}", file.display());
        target(&fs::read(file).unwrap());
    }
}

#[test]
fn the_parsers_pass_on_their_kept_inputs() {
    replay("frames", chordial_fuzz::frames);
    replay("ticket", chordial_fuzz::ticket);
    replay("record", chordial_fuzz::record);
    replay("import", chordial_fuzz::import);
}

#[test]
fn no_kept_script_of_messages_panics_a_peer() {
    replay("messages", |input| _ = chordial_fuzz::messages(input));
}

#[test]
fn damaged_and_replayed_messages_in_any_order_panic_no_peer() {
    let script = |seed| -> Vec<u8> {
        chordial_sim::Rng::seed_from_u64(seed).random_iter().take(1000).collect()
    };
    let delivered: usize = (0..1000).map(|seed| chordial_fuzz::messages(&script(seed))).sum();
    assert!(delivered > 20_000, "{delivered}");
}
