//! Runs every example of one process, and looks for the line that it ends on.

macro_rules! examples {
    ($($name:ident prints $text:literal;)*) => {$(
        #[test]
        fn $name() {
            let output = std::process::Command::new(env!(concat!("CARGO_BIN_EXE_", stringify!($name)))).output().unwrap();
            assert!(output.status.success() && String::from_utf8_lossy(&output.stdout).contains($text), "{output:?}");
        }
    )*};
}

examples! {
    hello prints "hello at version";
    workers prints "p1 has left";
    cache prints "100 times";
    own_swarm prints "pings still work";
    trace prints "Tuned";
}
