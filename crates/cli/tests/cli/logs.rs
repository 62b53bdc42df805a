//! What an operator finds in the logs.

use super::*;

#[test]
fn the_logs_name_each_cause_and_who_has_changed_what() {
    let user = User::with_testnet("--peers 3 --repair-delay 1h");
    let says = |peer: &str, parts: &[&str]| {
        let has_line = || {
            user.ok(&format!("testnet logs {peer}"))
                .lines()
                .any(|line| parts.iter().all(|part| line.contains(part)))
        };
        wait_for(&parts.join(" … "), || has_line().then_some(()));
    };
    user.write("ops", user.ok("ticket issue ops --rights admin"));
    user.ok("settings set throttle off --join ops");
    says("p0", &["throttle is set to off"]);
    // All but the first peer to get the order may have heard of it from that one already.
    says("", &["throttle is set to off", "the ticket ops"]);

    user.ok("testnet kill p1");
    says("p0", &["WARN", "does not answer", "p1"]);
    says("p0", &["connection is refused", "p1"]);
    says("p0", &["short of a copy", "p1"]);
    user.ok("testnet kill p2");
    says("p0", &["ERROR", "blocked", "p1, p2"]);
    let failed = user.run("put k v").err;
    says("p0", &["its range is blocked", failed.split_whitespace().last().unwrap()]);
    user.ok("testnet restart p1 p2");
    says("p0", &["is back", "p1"]);
    says("p0", &["have resumed"]);
}
