//! Backups that are cut short, and imports that cannot finish.

use itertools::Itertools;

use super::*;

fn lines(keys: usize, value: &str) -> String {
    (0..keys).map(|key| format!("{{\"key\":\"k{key}\",\"value\":\"{value}\"}}\n")).join("")
}

#[test]
fn a_backup_is_imported_whole_or_not_at_all() {
    let user = User::with_testnet("--peers 1 --memory");
    user.write("plain", lines(3, "v"));
    user.ok("import plain");
    assert_eq!(user.json("export --output backup")["exported"], 3);
    let backup = std::fs::read_to_string(user.home.path().join("backup")).unwrap();
    assert_eq!(
        user.ok("export --output -").lines().sorted().join(""),
        backup.lines().sorted().join("")
    );
    let exported = || user.ok("export").split_inclusive('\n').sorted().join("");
    assert_eq!(exported(), lines(3, "v"));
    for key in 0..3 {
        user.ok(&format!("delete k{key}"));
    }

    let parts = backup.split_inclusive('\n').collect_vec();
    for kept in 1..parts.len() {
        user.write("cut", parts[..kept].concat());
        user.fails("import cut", 2, "the backup is cut short");
        user.write("cut", parts[..kept].concat() + &parts[kept][..10]);
        user.fails("import cut", 2, "the backup is cut short");
    }
    user.write("cut", parts[..2].concat() + &backup);
    user.fails("import cut", 2, "the backup is cut short");
    user.write("edited", backup.replace("\"begin\"", "\"begin\",\"key\":\"k\""));
    user.fails("import edited", 2, "has been changed");
    user.write("empty", "");
    assert!(user.run("import empty").err.contains("holds no keys"));
    user.write("headless", parts[2..].concat());
    user.fails("import headless", 2, "its start is missing");
    user.write("holed", [&parts[..2], &parts[3..]].concat().concat());
    user.fails("import holed", 2, "made with 3 keys, but has 2");
    assert_eq!(exported(), "");

    user.write("twice", backup.repeat(2).trim_end());
    user.ok("import twice");
    assert_eq!(exported(), lines(3, "v"));
}

#[test]
fn an_export_that_fails_leaves_the_last_backup_as_it_was() {
    let user = User::with_testnet("--peers 3 --memory");
    let folder = user.home.path().join("backups");
    user.fails("export --output backups/last", 3, "cannot write backups/last");
    std::fs::create_dir(&folder).unwrap();
    user.ok("put k v");
    user.ok("export --output backups/last");
    let last = std::fs::read(folder.join("last")).unwrap();
    user.ok("testnet kill p1 p2");
    wait_for("blocked ranges", || (user.run("get k --timeout 1s").code == 3).then_some(()));
    user.fails("export --output backups/last --timeout 1s", 3, "the export is incomplete");
    assert_eq!(std::fs::read(folder.join("last")).unwrap(), last);
    assert_eq!(std::fs::read_dir(folder).unwrap().count(), 1);
}

#[test]
fn an_import_that_stops_part_way_counts_what_it_stored() {
    let user = User::new();
    let _node = user.spawn("node --data d --capacity 10KiB");
    wait_for("the node", || (user.run("check --join d/ticket").code == 0).then_some(()));
    user.write("many", lines(300, &"v".repeat(100)));
    let import = user.run("import many --join d/ticket --timeout 2m");
    let stored = user.ok("keys --join d/ticket").lines().count();
    let truth = format!("with {stored} of 300 lines stored.");
    assert!(import.code == 4 && import.err.contains(&truth), "{import:?}");

    user.write("one", "{\"key\": \"another\", \"value\": \"v\"}");
    user.fails("import one --join d/ticket", 3, "nothing was imported");
}

#[test]
fn json_that_is_not_in_lines_is_refused_with_the_way_to_convert_it() {
    let user = User::new();
    let object = "{\n  \"key\": \"a\",\n  \"value\": \"b\"\n}";
    for (json, advice) in [
        (object.to_owned(), "`jq -c . FILE`"),
        (format!("[\n{object}\n]"), "`jq -c '.[]' FILE`"),
        (format!("[{}]", object.replace('\n', "")), "`jq -c '.[]' FILE`"),
        (lines(2, "v").replace('\n', ",\n"), "JSON Lines"),
    ] {
        user.write("file", json);
        user.fails("import file", 2, advice);
    }
}
