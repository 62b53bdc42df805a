//! Runs every example, and looks for the line that it ends on.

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
    presence prints "guest went offline";
    workers prints "p1 has left";
    lock prints "fences off";
    cache prints "100 times";
    own_swarm prints "pings still work";
    trace prints "Tuned";
}
