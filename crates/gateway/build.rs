//! The dashboard is built into the library, so a change to it is a reason to build again.

fn main() {
    println!("cargo::rerun-if-changed=assets");
}
