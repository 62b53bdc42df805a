use std::{
    io::{BufRead, BufReader, Read},
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
};

use itertools::Itertools;
use serde_json::json;

use super::*;

#[test]
fn the_demo_runs_from_start_to_finish() {
    let text = User::new().ok("demo");
    assert!(
        [
            "Started 16 peers",
            "hop by hop",
            "against an ideal",
            "Verified all 1000 keys",
            "Cleaned up"
        ]
        .iter()
        .all(|part| text.contains(part))
    );
}

#[test]
fn keys_have_their_fields_and_exit_codes() {
    let user = User::with_testnet("--peers 4");
    user.fails("get k", 1, "not found");
    let put = user.json("put k one --if-absent");
    assert_eq!((&put["copies"], user.ok("get k --via p2")), (&3.into(), "one".into()));
    user.fails("put k two --if-absent", 1, "condition");
    user.fails("put k two --if-version nonsense", 2, "not a version");
    user.ok(&format!("delete k --if-version {}", put["version"].as_str().unwrap()));
    user.fails("get k --via nobody", 2, "chordial ring");
    assert_eq!(user.run_with(["put", "k"], &vec![0; chordial::MAX_VALUE + 1]).code, 2);

    let mut watch = user.spawn("watch k --json");
    let mut changes = BufReader::new(watch.0.stdout.take().unwrap()).lines();
    let mut next = || {
        serde_json::from_str::<Value>(&changes.next().unwrap().unwrap()).unwrap()["value"].take()
    };
    assert!(next().is_null());
    user.ok("put k brief --ttl 100ms");
    assert_eq!([next(), next()], ["brief".into(), Value::Null]);

    let lookup = user.json("lookup k");
    let trace = user.json("trace k --via p0 --svg trace.svg");
    assert_eq!(
        (&lookup["owner"], lookup["replicas"].as_array().unwrap().len()),
        (&trace["owner"], 3)
    );
    assert!(
        trace["hops"].as_array().unwrap().last().is_none_or(|hop| hop["peer"] == trace["owner"])
    );
    let logs = format!("testnet logs --request {}", trace["request"].as_str().unwrap());
    wait_for("the request in the log", || user.ok(&logs).contains("p0").then_some(()));
    assert!(user.json("trace k --via p0 --warm")["hops"].as_array().unwrap().len() <= 1);
    assert_eq!(user.json("inspect p1")["positions"].as_array().unwrap().len(), 16);
    assert_eq!(user.json("check")["ok"], true);
}

#[test]
fn awkward_keys_round_trip_and_are_shown_as_text() {
    let user = User::with_testnet("--peers 2 --memory");
    let key = OsStr::from_bytes(b"a/%\"<script>\x1b[2J\xff");
    assert_eq!(user.run_with([OsStr::new("put"), key], b"\0\xfe").code, 0);
    for _ in 0..3 {
        assert_eq!(user.run_with([OsStr::new("get"), key], b"").out, b"\0\xfe");
    }
    assert_eq!(user.ok("keys"), "a/%\"<script>\\u{1b}[2J\\xff\n");
    assert!(user.ok("hot").contains("<script>\\u{1b}"));
    user.run_with([OsStr::new("trace"), key, OsStr::new("--svg=trace.svg")], b"");
    assert!(
        std::fs::read_to_string(user.home.path().join("trace.svg"))
            .unwrap()
            .contains("&lt;script&gt;")
    );

    let backup = user.ok("export");
    user.run_with([OsStr::new("delete"), key], b"");
    assert_eq!(user.run_with(["import", "-"], backup.as_bytes()).code, 0);
    assert_eq!(user.ok("export"), backup);
}

#[test]
fn an_import_takes_files_as_they_are_saved_and_stores_nothing_from_a_bad_one() {
    let user = User::with_testnet("--peers 1 --memory");
    user.write("bad", "{\"key\": \"a\", \"value\": \"1\"}\n{\"key\": \"b\", \"vaule\": \"2\"}\n");
    user.fails("import bad", 2, "line 2: unknown field `vaule`");
    assert_eq!(user.ok("keys"), "");

    let messy = "\u{feff} {\"key\": \"é\", \"value\": \"old\"} \r\n\r\n{\"key\": \"b\", \"value\": \"\"}\r\n{\"key\": \"é\", \"value\": \"new\"}";
    for bytes in
        [messy.as_bytes().to_vec(), messy.encode_utf16().flat_map(u16::to_le_bytes).collect()]
    {
        user.write("messy", bytes);
        user.ok("import messy");
        assert_eq!(
            user.ok("export").lines().sorted().join(""),
            r#"{"key":"b","value":""}{"key":"é","value":"new"}"#
        );
        user.ok("delete é");
    }
}

#[test]
fn a_missing_ring_and_a_bad_ticket_say_what_to_do() {
    let user = User::new();
    user.fails("get k", 2, "chordial testnet up");
    user.fails("get k --join nonsense", 2, "chordial ticket");
    let ticket = user.ok("ticket new /ip4/127.0.0.1/tcp/1");
    user.fails(&format!("get k --join {}", &ticket[..60]), 2, "cut short");
    user.write("ticket", format!("\u{feff}\r\n {ticket}\r\n"));
    user.fails("get k --join ticket", 3, "/ip4/127.0.0.1/tcp/1");
    user.fails("testnet up --replicas 0", 2, "replicas must be");
}

#[test]
fn a_stale_export_has_all_that_is_left_and_replaces_no_fuller_backup() {
    let user = User::with_testnet("--peers 3 --replicas 1");
    let plain = (0..100).map(|key| json!({ "key": format!("k{key}"), "value": "v" }));
    let grouped =
        (0..30).map(|name| json!({ "group": format!("g{name}"), "key": "k", "value": "v" }));
    user.write("keys", plain.chain(grouped).map(|line| format!("{line}\n")).collect::<String>());
    user.ok("import keys");
    user.ok("export --output whole");
    user.ok("testnet kill p1 p2");

    user.fails("export --stale --output whole", 3, "whole is unchanged");
    user.fails("export --stale --output rescued", 4, "every copy is missing");
    let printed = String::from_utf8(user.run("export --stale").out).unwrap();
    let codes = (0..30).map(|name| user.run(&format!("export --stale --group g{name}")).code);
    let whole_groups = codes.filter(|&code| code == 0).count();
    user.ok("forget --missing");
    user.ok("testnet wait");
    let left = user.ok("export");
    assert_eq!(whole_groups, left.matches("group").count());
    assert!(left.contains("group") && left.lines().count() < 130);
    itertools::assert_equal(printed.lines().sorted(), left.lines().sorted());
    assert_eq!(user.json("import rescued")["imported"], left.lines().count());
    assert_eq!(user.json("import whole")["imported"], 130);
    let warns = |file| user.run(&format!("import {file}")).err.contains("without the ranges");
    assert_eq!(["rescued", "whole"].map(warns), [true, false]);
}

#[test]
fn a_stale_export_fails_if_a_copy_goes_while_it_runs() {
    let user = User::with_testnet("--peers 3 --replicas 1");
    let line =
        |key| format!("{}\n", json!({ "key": format!("k{key}"), "value": "v".repeat(4000) }));
    user.write("keys", (0..1000).map(line).collect::<String>());
    user.ok("import keys");

    // It stands still at a full pipe, with most ranges unread.
    let mut export = user.spawn("export --stale");
    let mut output = export.0.stdout.take().unwrap();
    output.read_exact(&mut [0]).unwrap();
    user.ok("testnet kill p1 p2");
    std::io::copy(&mut output, &mut std::io::sink()).unwrap();
    assert_eq!(export.0.wait().unwrap().code(), Some(3));
}

#[test]
fn check_warns_of_a_ring_that_has_too_few_peers_left_for_its_copies() {
    let user = User::with_testnet("--peers 3 --repair-delay 1s");
    assert!(!user.run("check").err.contains("warning"));
    user.ok("testnet kill p2");
    assert!(user.run("check").err.contains("at most 2 of their 3 copies; bring back p2"));
}

#[test]
fn a_blocked_range_is_named_and_forget_says_what_it_gives_up() {
    let user = User::with_testnet("--peers 3");
    user.ok("put k v");
    for command in ["put a 1 --group g", "put b 2 --group g", "put a 3 --group gg"] {
        user.ok(command);
    }
    let exported = |flags: &str| {
        let mut lines: Vec<_> =
            user.ok(format!("export {flags}").trim()).lines().map(String::from).collect();
        lines.sort();
        lines
    };
    let choices = ["", "--group g", "--group g --prefix a", "--prefix gg", "--prefix k"];
    let exports = choices.map(exported);
    assert_eq!(exports.each_ref().map(Vec::len), [4, 2, 1, 1, 1]);
    assert_eq!(user.json("check --can-stop p0")["can_stop"], true);
    user.ok("testnet kill p1 p2");
    wait_for("the refusal", || user.run("put k w").err.contains("chordial forget").then_some(()));
    assert_eq!(user.ok("get k --stale"), "v");
    assert_eq!(choices.map(|flags| exported(&format!("--stale {flags}"))), exports);
    wait_for("the cause", || {
        user.run("lock l --timeout 2s -- true").err.contains("is blocked").then_some(())
    });
    user.fails("check", 1, "p1");
    user.fails("forget p0", 2, "still answers");
    assert!(user.ok("forget --missing").contains("may be lost"));
    user.ok("delete k");
    user.ok("testnet restart p1 p2");
    user.ok("testnet wait");
    user.fails("get k", 1, "not found");
}

#[test]
fn an_interrupted_up_leaves_no_peer_and_secrets_stay_out_of_sight() {
    let user = User::new();
    let folder = user.home.path().join("net");
    let cards = || {
        (0..40)
            .filter_map(|number| std::fs::File::open(folder.join(format!("p{number}.card"))).ok())
    };
    let up = user.spawn("testnet up --peers 40 --testnet net");
    wait_for("some peers", || cards().nth(3));
    drop(up);
    wait_for("all peers to exit", || {
        cards().all(|card| card.try_lock_shared().is_ok()).then_some(())
    });
    user.fails("testnet status --testnet net", 2, "no testnet");

    let up = user.run("testnet up --peers 2");
    let testnet_folder = up.err.trim().rsplit_once(", in ").unwrap().1;
    let status = user.json("testnet status");
    let pid = &status["peers"][1]["pid"];
    let arguments = Command::new("ps")
        .args(["-ww", "-o", "args=", "-p", &pid.to_string()])
        .output()
        .unwrap()
        .stdout;
    let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
    let metrics = agent.get(format!("{}/metrics", status["peers"][1]["http"].as_str().unwrap()));
    let bearer = format!("Bearer {}", status["token"].as_str().unwrap());
    let metrics =
        metrics.header("authorization", bearer).call().unwrap().into_body().read_to_string();
    let visible =
        user.ok("testnet logs") + &String::from_utf8(arguments).unwrap() + &metrics.unwrap();
    for entry in std::fs::read_dir(testnet_folder).unwrap() {
        let entry = entry.unwrap();
        assert_eq!(entry.metadata().unwrap().mode() & 0o077, 0, "{:?}", entry.path());
    }
    assert!(
        visible.contains("--join")
            && !visible.contains("chordial1")
            && !visible.contains(status["token"].as_str().unwrap())
    );
}

#[test]
fn the_dashboard_ends_with_its_testnet() {
    let user = User::with_testnet("--peers 1 --memory");
    let mut ui = user.spawn("testnet ui");
    BufReader::new(ui.0.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
    user.ok("testnet down");
    assert!(wait_for("its end", || ui.0.try_wait().unwrap()).success());
}

#[test]
fn one_seed_gives_one_trace_in_two_processes() {
    let user = User::new();
    let [first, second] = [(); 2].map(|()| user.json("sim chaos --seed 5 --runs 2"));
    assert!(first == second && first["violations"] == 0 && first["operations"].as_u64() > Some(0));
}

#[test]
fn the_snippets_of_the_http_manual_run_as_written() {
    let user = User::new();
    let manual = include_str!("../../../../docs/http.md");
    let blocks = |language: &str| {
        manual
            .split(&format!("```{language}\n"))
            .skip(1)
            .map(|rest| rest.split("```").next().unwrap())
            .join("\n")
    };
    if ["curl", "python3"].iter().any(|tool| Command::new(tool).arg("--version").output().is_err())
    {
        return eprintln!("skipped: needs curl and python3");
    }
    user.write("snippet.py", blocks("python"));
    let path = format!(
        "{}:{}",
        std::path::Path::new(PROGRAM).parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    let mut shell = Command::new("bash");
    shell
        .args(["-ec", &format!("{}\npython3 snippet.py", blocks("sh"))])
        .current_dir(user.home.path());
    let output = shell
        .env("PATH", path)
        .env("HOME", user.home.path())
        .env_remove("XDG_DATA_HOME")
        .env_remove("CHORDIAL_TESTNET")
        .env("no_proxy", "*")
        .output()
        .unwrap();
    assert!(output.status.success() && output.stdout.ends_with(b"visits: 2\n"), "{output:?}");
}

#[test]
fn a_replacement_of_another_weight_takes_its_own_share() {
    let user = User::with_testnet("--peers 6 --memory");
    user.fails("testnet add --replace nobody", 2, "no peer is called");
    user.ok("testnet add --replace p0 --weight 2");
    let p6 = wait_for("more positions", || {
        Some(user.json("ring")).filter(|last| last["positions"].as_array().unwrap().len() == 32)
    });
    assert_eq!(p6["name"], "p6");
    wait_for("p0 to leave", || {
        (user.json("testnet status")["peers"][0]["state"] == "left").then_some(())
    });
}
