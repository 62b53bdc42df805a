//! Standard output and standard error that are closed, full, or a terminal.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    os::unix::fs::OpenOptionsExt,
};

use itertools::Itertools;
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};

use super::*;

fn closed_pipe() -> Stdio {
    std::io::pipe().unwrap().1.into()
}

fn full_disk() -> Stdio {
    File::options().write(true).open("/dev/full").unwrap().into()
}

fn run_into(user: &User, line: &str, stdout: Stdio) -> (i32, String) {
    let output = user.command(line.split_whitespace()).stdout(stdout).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8(output.stderr).unwrap())
}

#[test]
fn output_that_nobody_reads_changes_no_verdict_and_stops_no_action() {
    let user = User::with_testnet("--peers 3 --repair-delay 10m");
    user.ok("put k v");
    for line in ["check", "get k", "keys", "export", "watch k", "testnet logs"] {
        assert_eq!(run_into(&user, line, closed_pipe()), (0, String::new()), "{line}");
    }
    user.ok("testnet kill p2");
    wait_for("a failing check", || (user.run("check --can-stop p1").code == 1).then_some(()));
    for line in ["check", "check --json", "check --can-stop p1"] {
        assert_eq!(run_into(&user, line, closed_pipe()).0, 1, "{line}");
        assert_eq!(run_into(&user, line, full_disk()).0, 1, "{line}");
    }

    user.ok("testnet kill p1");
    wait_for("the refusal", || user.run("get k").err.contains("chordial forget").then_some(()));
    assert_eq!(run_into(&user, "forget --missing --yes", closed_pipe()).0, 0);
    assert_eq!(user.ok("get k"), "v");
}

#[test]
fn a_result_that_cannot_be_written_is_not_called_a_failed_write() {
    let user = User::with_testnet("--peers 1 --memory");
    for line in ["put k v", "get k", "keys", "export", "watch k"] {
        let (code, said) = run_into(&user, line, full_disk());
        assert!(code == 5 && said.contains("cannot write to standard output"), "{line}: {said}");
    }
    assert_eq!(user.ok("get k"), "v");
}

#[test]
fn a_node_serves_and_stops_cleanly_with_nowhere_to_write() {
    for sink in [closed_pipe, full_disk] {
        let user = User::new();
        let mut command = user.command(["node", "--json"]);
        let mut node = Running(command.stdout(closed_pipe()).stderr(sink()).spawn().unwrap());
        wait_for("the node", || {
            assert_eq!(node.0.try_wait().unwrap(), None);
            (user.run("put k v").code == 0).then_some(())
        });
        node.signal(Signal::TERM);
        assert!(node.0.wait().unwrap().success());
    }
}

#[test]
fn a_node_does_not_wait_for_the_reader_of_its_log() {
    let user = User::new();
    let mut command = user.command(["node"]);
    command.env("RUST_LOG", "chordial=debug").stderr(Stdio::piped());
    let _node = Running(command.spawn().unwrap());
    wait_for("the node", || (user.run("put k v").code == 0).then_some(()));
    // Each put logs a line, and together they are more than a pipe holds.
    user.write(
        "keys",
        (0..200).map(|key| format!("{{\"key\":\"{key}\",\"value\":\"\"}}\n")).join(""),
    );
    for _ in 0..10 {
        user.ok("import keys --timeout 2m");
    }
}

#[test]
fn the_log_on_a_terminal_has_colours_unless_they_are_declined() {
    for (no_color, coloured) in [("", true), ("1", false)] {
        let screen = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
        grantpt(&screen).and_then(|()| unlockpt(&screen)).unwrap();
        let path = ptsname(&screen, []).unwrap().into_string().unwrap();
        let no_control = OpenptFlags::NOCTTY.bits() as i32;
        let terminal = File::options().write(true).custom_flags(no_control).open(path).unwrap();
        let user = User::new();
        let mut command = user.command(["node"]);
        let _node = Running(command.env("NO_COLOR", no_color).stderr(terminal).spawn().unwrap());
        let line = BufReader::new(File::from(screen)).lines().next().unwrap().unwrap();
        assert_eq!(line.contains('\x1b'), coloured, "{line:?}");
    }
}
