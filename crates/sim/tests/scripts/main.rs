//! Scripts that show the protocol message by message.
//!
//! Each `.txt` file here is commands, then `---`, then what came of them. [`stage`] has the commands.
//! After a change of behaviour, run with `UPDATE_GOLDENFILES=1` and read the difference.

mod stage;
mod transcript;

use std::{fs, path::Path};

#[test]
fn every_script_plays_as_it_is_written() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/scripts");
    let mut played = 0;
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.extension().is_some_and(|extension| extension == "txt") {
            println!("{}", path.display());
            goldenscript::run(&mut stage::Stage::new(), path).unwrap();
            played += 1;
        }
    }
    assert!(played > 0);
}
