//! Groups, announcements and locks from the command line.

use std::io::{BufRead, BufReader};

use super::{fleet::Fleet, *};

fn lines(process: &mut Running) -> impl Iterator<Item = String> + use<> {
    BufReader::new(process.0.stdout.take().unwrap()).lines().map(Result::unwrap)
}

/// Starts a shell script under the lock `l`.
fn locked(user: &User, flags: &[&str], script: &str) -> Running {
    let mut command =
        user.command([&["lock", "l"], flags, &["--", "/bin/sh", "-c", script]].concat());
    Running(
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap(),
    )
}

#[test]
fn a_group_is_written_watched_and_restored() {
    let user = User::with_testnet("--peers 3");
    let version = user.json("put b 1 --group g")["version"].clone();
    user.ok("put b plain");
    let mut watcher = user.spawn("watch --group g --json");
    let mut changes = lines(&mut watcher).map(|line| {
        let change: Value = serde_json::from_str(&line).unwrap();
        format!("{} {} {}", change["key"], change["value"], change["more"])
    });
    assert_eq!(changes.next().unwrap(), r#""b" "1" null"#);

    let commit = |text: &str| user.run_with(["commit", "--group", "g"], text.as_bytes());
    let text = format!(
        r#"{{"if": [{{"key": "b", "version": {version}}}], "put": [{{"key": "a", "value": "2", "ttl": "1h"}}], "delete": [{{"key": "b"}}]}}"#
    );
    assert_eq!(commit(&format!("\u{feff}{text}\r\n")).code, 0);
    let again = commit(&text);
    assert!(again.code == 1 && again.err.contains(r#"the key "b""#), "{again:?}");
    assert_eq!(commit(r#"{"iff": [], "delete": [{"key": "a"}]}"#).code, 2);
    assert_eq!(
        [changes.next().unwrap(), changes.next().unwrap()],
        [r#""b" null true"#, r#""a" "2" null"#]
    );

    user.ok("touch a --group g --ttl 5h");
    assert!(user.json("get a --group g")["ttl"].as_f64().unwrap() > 4.0 * 3600.0);
    user.fails("touch b --group g --ttl 5h", 1, "no value");
    let mut announcer = user.spawn("announce c here --group g --ttl 1h");
    assert_eq!(changes.next().unwrap(), r#""c" "here" null"#);
    assert_eq!(
        (user.ok("keys --group g"), user.ok("groups"), user.ok("keys")),
        ("a\nc\n".into(), "g\n".into(), "b\n".into())
    );
    assert_eq!(lines(&mut announcer).next().unwrap(), "announced");
    announcer.signal(Signal::TERM);
    assert_eq!(changes.next().unwrap(), r#""c" null null"#);

    user.ok("export --output backup");
    user.ok("delete a --group g");
    user.ok("delete b");
    assert_eq!(user.json("import backup")["imported"], 2);
    assert_eq!((user.ok("get a --group g"), user.ok("get b")), ("2".into(), "plain".into()));
}

#[test]
fn a_command_runs_only_while_it_has_the_lock() {
    let user = User::with_testnet("--peers 3");
    let mut first = locked(
        &user,
        &["--value", "first"],
        "echo $CHORDIAL_FENCE; until [ -e go ]; do sleep 0.05; done; exit 7",
    );
    let fence = lines(&mut first).next().unwrap();
    assert_eq!(user.json("leader l"), serde_json::json!({ "value": "first", "fence": fence }));
    user.fails("lock l --timeout 300ms -- /bin/true", 3, "not run");

    // Its output ends only once all that it has started is gone, here because `lock` is killed.
    let mut second = locked(&user, &["--ttl", "3s"], "echo $CHORDIAL_FENCE; sleep 600 & wait");
    user.write("go", "");
    assert_eq!(first.0.wait().unwrap().code(), Some(7));
    let mut said = lines(&mut second);
    assert!(said.next().unwrap() > fence);
    second.signal(Signal::KILL);
    assert_eq!(said.next(), None);

    // Nor does it run on while `lock` is suspended and another takes over.
    let mut paused = locked(&user, &["--ttl", "3s"], "echo running; sleep 600 & wait");
    let mut said = lines(&mut paused);
    said.next();
    let mut next = locked(&user, &[], "echo next");
    paused.signal(Signal::STOP);
    assert_eq!(lines(&mut next).next().unwrap(), "next");
    paused.signal(Signal::CONT);
    assert_eq!((said.next(), paused.0.wait().unwrap().code()), (None, Some(4)));

    // What the command has started is done before the lock is free.
    let script = "(trap 'sleep 0.3; touch done; exit' TERM; echo running; sleep 600 & wait) & wait";
    let mut told = locked(&user, &[], script);
    lines(&mut told).next();
    told.signal(Signal::TERM);
    user.ok("lock l -- /bin/ls done");

    user.fails("lock l -- no-such-program", 2, "cannot run");
    let with_few_descriptors = ["sh", "-c", r#"ulimit -Sn 300; exec "$0" "$@" 'ulimit -Sn'"#];
    let limit = user.command_through(&with_few_descriptors, "lock l -- /bin/sh -c").output();
    assert_eq!(limit.unwrap().stdout, b"300\n");
    let mut third = locked(&user, &["--ttl", "3s"], "trap '' TERM; echo running; sleep 600 & wait");
    let mut said = lines(&mut third);
    said.next();
    user.ok("testnet down");
    assert_eq!((said.next(), third.0.wait().unwrap().code()), (None, Some(4)));
}

#[test]
fn nodes_that_are_started_alike_found_their_ring() {
    let mut fleet = Fleet::plan("a b c");
    fleet.start("a b", "--found-if-new");
    fleet.settle();
    fleet.fill("kept");
    fleet.end("a b", Signal::KILL);
    fleet.start("c a b", "--found-if-new");
    fleet.settle();
    assert_eq!(fleet.count("kept"), 100);
}
