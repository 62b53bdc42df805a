use std::os::unix::fs::PermissionsExt;

use super::*;

#[test]
fn a_node_keeps_its_identity_port_and_data_and_is_found_by_default() {
    let user = User::new();
    let start = || {
        let node = user.spawn("node");
        (
            node,
            wait_for("the node", || {
                Some(user.run("put k v")).filter(|ran| ran.code == 0).map(|_| user.json("ring"))
            }),
        )
    };
    let (node, before) = start();
    user.fails("node", 3, "in use by another node");
    let ticket = user.ok("ticket");
    user.ok("put kept yes");
    drop(node);
    assert_eq!(user.ok("ticket"), ticket);

    let (_node, after) = start();
    assert_eq!(
        (&before["id"], user.ok(&format!("get kept --join {ticket}"))),
        (&after["id"], "yes".into())
    );
    user.ok("testnet up --peers 1 --memory");
    user.fails("get k", 2, "choose");
}

#[test]
fn a_config_file_is_read_as_saved_and_its_errors_point_at_the_line() {
    let user = User::new();
    user.write("bad.toml", "name = \"a\"\nwieght = 2\n");
    user.fails("node --config bad.toml", 2, "line 2: unknown field `wieght`");
    user.write("node.toml", "\u{feff}data = \"d\"  \r\n\r\nname = \"filed\"\r\nweight = 2\r\n[ring]\r\npositions = 3\r\nrepair-delay = \"5s\"\r\n");
    let mut command = user.command(["node", "--config", "node.toml"]);
    let _node =
        Running(command.env("CHORDIAL_NAME", "overridden").stderr(Stdio::null()).spawn().unwrap());
    wait_for("the node", || (user.run("put k v --join d/ticket").code == 0).then_some(()));
    let peer = user.json("ring --join d/ticket");
    assert_eq!(
        (&peer["name"], peer["positions"].as_array().unwrap().len()),
        (&"overridden".into(), 6)
    );
}

#[test]
fn a_peer_that_is_killed_and_back_at_once_is_linked_anew_on_tcp_and_on_quic() {
    for listen in ["/ip4/127.0.0.1/tcp/0", "/ip4/127.0.0.1/udp/0/quic-v1"] {
        let user = User::new();
        let has_copies = |copies: u8| {
            let ran = user.run("put k v --join a/ticket");
            String::from_utf8(ran.out)
                .unwrap()
                .starts_with(&format!("stored: {copies}"))
                .then_some(())
        };
        let _first = user.spawn(&format!("node --data a --listen {listen}"));
        wait_for("the first peer", || has_copies(1));
        let start = || user.spawn(&format!("node --data b --listen {listen} --join a/ticket"));
        let second = start();
        wait_for("the second peer", || has_copies(2));
        // QUIC gives the first peer no sign of this. Two peers need each other for every write.
        drop(second);
        let killed = Instant::now();
        let _second = start();
        wait_for("its return", || has_copies(2));
        println!("{listen}: writable after {:.2?}", killed.elapsed());
    }
}

#[test]
fn files_that_may_not_be_read_are_not_called_missing_or_damaged() {
    let user = User::new();
    let node = user.spawn("node --data d --http 0");
    wait_for("the node", || (user.run("put k v --join d/ticket").code == 0).then_some(()));
    wait_for("its token", || (user.run("token --data d").code == 0).then_some(()));
    drop(node);
    // Root is held to permissions only once it has given up its capabilities.
    let is_root = rustix::process::geteuid().is_root();
    let starter: &[&str] = if is_root { &["setpriv", "--bounding-set=-all"] } else { &["env"] };
    for (locked, line, named) in [
        ("d", "ticket --data d", "d/ticket"),
        ("d", "token --data d", "d/token"),
        ("d", "get k --join d/ticket", "--join"),
        ("d", "testnet status --testnet d", "testnet's folder"),
        ("d/ticket", "ticket --data d", "d/ticket"),
        ("d/store/keyspaces/1", "node --data d", "store/keyspaces/1"),
    ] {
        let path = user.home.path().join(locked);
        let permissions = path.metadata().unwrap().permissions();
        std::fs::set_permissions(&path, PermissionsExt::from_mode(0o000)).unwrap();
        let output = user.command_through(starter, line).output().unwrap();
        std::fs::set_permissions(&path, permissions).unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(said.contains("Permission denied") && said.contains(named), "{line}: {said}");
        assert!(!said.contains("damaged") && !said.contains("no node has used"), "{line}: {said}");
    }
}

#[test]
fn a_restarted_peer_of_a_testnet_keeps_its_http_port() {
    let user = User::with_testnet("--peers 1");
    let url = || user.json("testnet status")["peers"][0]["http"].take();
    let first = url();
    user.ok("testnet restart p0");
    assert_eq!(url(), first);

    // As when the old process is slow to let go of it.
    user.ok("testnet kill p0");
    let address = first.as_str().unwrap().trim_start_matches("http://");
    let held = wait_for("the port", || std::net::TcpListener::bind(address).ok());
    let mut restart = user.spawn("testnet restart p0");
    std::thread::sleep(Duration::from_millis(300));
    drop(held);
    assert!(restart.0.wait().unwrap().success());
    assert_eq!(url(), first);
}
