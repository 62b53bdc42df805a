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
