//! Scripts, in the lab and on real peers.

use serde_json::{Value, json};

use crate::User;

const PAPER: &str =
    "up --bits 6 --ids 1,8,14,21,32,38,42,48,51,56 --textbook --successors 1 --replicas 1";

fn examples() -> Vec<(String, Vec<u8>)> {
    let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/scripts"));
    let read = |file: std::fs::DirEntry| {
        (file.file_name().into_string().unwrap(), std::fs::read(file.path()).unwrap())
    };
    let examples: Vec<_> = folder.unwrap().map(Result::unwrap).map(read).collect();
    assert_eq!(examples.len(), 6);
    examples
}

fn objects(lines: &str) -> Vec<Value> {
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn the_examples_meet_their_expectations_in_the_lab_and_say_the_same_twice() {
    let user = User::new();
    for (name, text) in examples() {
        user.write(&name, text);
        assert_eq!(user.ok(&format!("lab run {name}")), user.ok(&format!("lab run {name}")));
    }
    assert_ne!(user.ok("lab run positions.script"), user.ok("lab run positions.script --seed 2"));
}

#[test]
fn the_examples_meet_their_expectations_on_real_peers() {
    let user = User::new();
    for (name, text) in examples() {
        user.write(&name, text);
        user.ok(&format!("testnet run {name}"));
        user.fails("testnet status", 2, "no testnet");
    }
}

#[test]
fn each_command_gives_one_object_with_decimal_ids() {
    let user = User::new();
    user.write(
        "s",
        format!("{PAPER}\ntrace --id 54 --via N8\nexpect N56\nring\nput --id 24 v\nadd --id 26"),
    );
    for runner in ["lab", "testnet"] {
        let results = objects(&user.ok(&format!("{runner} run s --json")));
        let [up, trace, ring, _, add] = &results[..] else { panic!("{results:?}") };
        assert_eq!(up["peers"][1], "N8");
        let hops = trace["hops"].as_array().unwrap().iter();
        let hops: Value =
            hops.map(|hop| json!([hop["from"], hop["name"], hop["position"]])).collect();
        assert_eq!(hops, json!([[8, "N42", 42], [42, "N51", 51], [51, "N56", 56]]));
        assert_eq!(trace["key_id"], 54);
        assert_eq!(ring["rows"].as_array().unwrap().len(), 10);
        assert_eq!(add["moved"][0]["ranges"], json!([[22, 26]]));
    }
    // That testnet is still up, for commands one at a time.
    assert_eq!(user.ok("get --id 24"), "v");
    assert!(user.ok("leave N26").contains("N26 → N32: ids 22..26, 1 key: K24."));
    user.fails("trace --id 64", 2, "from 0 to 63");
    user.fails("testnet add --id 8", 2, "N8 already");
}

#[test]
fn the_exit_code_says_how_a_script_has_ended() {
    let user = User::new();
    for (text, code, message) in [
        ("put k v\nget k\nexpect w\nput never run", 1, "line 3: expected to see \"w\""),
        ("put k v\nexpect --fails", 1, "line 2: the command was expected to fail"),
        ("get k", 1, "line 1: not found"),
        ("kill p9", 2, "line 1: no peer is called"),
        ("up --peers 3\nkill p0 p1\nput k v --timeout 1s", 3, "line 3: not applied"),
        ("put never run\ngte k", 2, "line 2: unrecognized subcommand 'gte'"),
    ] {
        user.write("s", text);
        let ran = user.run("lab run s");
        assert!(ran.code == code && ran.err.contains(message), "{text}: {ran:?}");
        assert!(!String::from_utf8(ran.out).unwrap().contains("never"));
    }
}

#[test]
fn a_script_as_editors_save_it_runs_like_a_clean_one() {
    let user = User::new();
    user.write("clean", "up --peers 3\nput é 'two words'\nget é\n");
    let typed = "\u{feff}chordial testnet up  --peers 3 # three\r\n\r\n\tchordial put é \"two words\"\r\nget é";
    user.write("marked", typed);
    user.write("wide", typed.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    let clean = user.ok("lab run clean");
    assert!(clean.ends_with("two words\n"));
    // Commands are echoed as they were typed.
    let ran =
        |name| user.ok(&format!("lab run {name}")).replace("chordial ", "").replace("testnet ", "");
    assert_eq!([ran("marked"), ran("wide")], [clean.clone(), clean]);
}

#[test]
fn the_lab_does_all_that_a_testnet_does_to_peers() {
    let user = User::new();
    let script = "put k v\npause p1\nsleep 20s\nring\nexpect p1 missing\nresume p1\nwait\n\
  stop p2\nrestart p2 p3\nleave p4\nrestart p4\nadd --replace p5\nwait\nkill p0 p1 p2\n\
  sleep 5s\nforget --missing\nwait\nstatus\nexpect p2 killed ... p4 up ... p8 up ... settled\n\
  put k w\ntrace k --get\nexpect served it\ntrace k --warm\nexpect cache\nkeys\nexpect k\n\
  trace --sample 50\nexpect mean\ncheck";
    user.write("s", script);
    user.ok("lab run s");
    user.ok("lab run s --memory");
}
