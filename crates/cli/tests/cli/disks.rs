//! A real process on a disk that hangs.

use super::*;

/// Preloaded, it holds every sync for as long as the file `hang` exists.
const HANGING_DISK: &str = r#"
#define _GNU_SOURCE
#include <dlfcn.h>
#include <unistd.h>
int fdatasync(int file) {
  while (access("hang", F_OK) == 0) usleep(10000);
  int (*real)(int) = dlsym(RTLD_NEXT, "fdatasync");
  return real(file);
}
"#;

#[test]
fn a_peer_whose_disk_hangs_says_so_fails_its_health_check_and_comes_back() {
    let user = User::with_testnet("--peers 2");
    let home = user.home.path();
    user.write("hang.c", HANGING_DISK);
    sh(&format!("cd {home:?} && cc -shared -fPIC -o hang.so hang.c"));
    let status = user.json("testnet status");
    user.write("ticket", status["ticket"].as_str().unwrap());
    let mut node =
        user.command("node --data d --name ill --join ticket --http 127.0.0.1:0 --json".split(' '));
    let file = |name| std::fs::File::create(home.join(name)).unwrap();
    node.env("LD_PRELOAD", home.join("hang.so")).stdout(file("card")).stderr(file("log"));
    let _node = Running(node.spawn().unwrap());
    let read = |name| std::fs::read_to_string(home.join(name)).unwrap();
    let card: Value = wait_for("the node", || serde_json::from_str(&read("card")).ok());

    let agent: ureq::Agent =
        ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().into();
    let address = card["http"].as_str().unwrap().split('/').nth(2).unwrap();
    let health = || {
        let answer = agent.get(format!("http://{address}/healthz")).call().unwrap();
        (answer.status().as_u16(), answer.into_body().read_to_string().unwrap())
    };
    let wait_for_state = |wanted: &str| {
        wait_for(wanted, || {
            let ring = user.ok("ring --join ticket --json");
            let mut peers = ring.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
            let ill = peers.find(|peer| peer["name"] == "ill")?;
            (ill["state"] == wanted && ill["ready"] == (wanted == "up")).then_some(())
        });
    };
    wait_for_state("up");
    assert_eq!(health().0, 200);

    user.write("hang", "");
    let _stuck = user.spawn("put stuck v --join ticket");
    wait_for_state("sick");
    let (code, why) = health();
    assert!(code == 503 && why.contains("the disk takes"), "{code}: {why}");
    let check = String::from_utf8(user.run("check --join ticket").out).unwrap();
    assert!(check.contains("ill: stepped down") && !check.contains("split"), "{check}");
    wait_for("the reason in the log", || {
        read("log").contains("stepping down: the disk").then_some(())
    });
    wait_for("a put", || (user.run("put k v --join ticket").code == 0).then_some(()));

    std::fs::remove_file(home.join("hang")).unwrap();
    wait_for_state("up");
    assert_eq!((health().0, user.ok("get k --join ticket")), (200, "v".into()));
}
