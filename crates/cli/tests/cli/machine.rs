//! Peers on a machine that misbehaves.

use chordial::{Error, Node, Ticket};

use super::*;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs root, to mount a small file system"]
async fn a_full_disk_refuses_puts_serves_reads_and_takes_puts_again_after_deletes() {
    if !is_in_own_namespace("--mount", "a_full_disk") {
        return;
    }
    let disk = TempDir::new().unwrap();
    // Large values are kept in files of their own.
    for size in [4 << 10, 256 << 10] {
        sh(&format!("mount -t tmpfs -o size=256m none {}", disk.path().display()));
        let node = Node::builder().data(disk.path()).start().await.unwrap();
        let value = vec![7; size];
        let mut keys = Vec::new();
        for _ in 0..3 {
            let before = keys.len();
            loop {
                let batch: Vec<u64> = rand::random_iter().take((1 << 20) / size).collect();
                let puts = node.put_many(batch.iter().map(|key| (key.to_le_bytes(), &value))).await;
                let stored = batch.iter().zip(&puts).filter(|(_, put)| put.is_ok());
                keys.extend(stored.map(|(key, _)| key.to_le_bytes()));
                if let Some(refusal) = puts.into_iter().find_map(Result::err) {
                    assert!(matches!(refusal, Error::Full), "{refusal}");
                    break;
                }
            }
            println!("{} MiB more fitted", ((keys.len() - before) * size) >> 20);
            assert!((keys.len() - before) * size > 8 << 20);
            assert!(
                node.get_many(&keys)
                    .await
                    .into_iter()
                    .all(|entry| entry.unwrap().unwrap().value == value)
            );

            let deletes = keys.drain(..keys.len() * 3 / 4).map(|key| node.delete(key));
            assert!(node.write_many(deletes).await.iter().all(Result::is_ok));
            let start = Instant::now();
            while node.put("room", "again").await.is_err() {
                assert!(start.elapsed() < PATIENCE, "the deletes made no room");
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        }
        node.stop().await.unwrap();
        sh(&format!("umount {}", disk.path().display()));
    }
}

/// Where Debian's package has put libfaketime.
fn faketime_library() -> String {
    let output = Command::new("faketime").args(["now", "printenv", "LD_PRELOAD"]).output().unwrap();
    String::from_utf8(output.stdout).unwrap().trim().into()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs faketime"]
async fn wall_clocks_that_differ_and_jump_reorder_no_write_and_expire_no_key() {
    let user = User::new();
    let set_clocks = |offsets: [&str; 3]| {
        for (number, offset) in offsets.iter().enumerate() {
            user.write(&format!("clock{number}"), offset);
        }
    };
    set_clocks(["+1h", "+0", "-1h"]);
    let mut peers = Vec::new();
    for number in 0..3 {
        let mut command = user.command(["node", &format!("--data={number}")]);
        command.args((number > 0).then_some("--join=0/ticket"));
        command
            .env("LD_PRELOAD", faketime_library())
            .env("FAKETIME_TIMESTAMP_FILE", format!("clock{number}"));
        command.env("FAKETIME_NO_CACHE", "1").env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
        let log = std::fs::File::create(user.home.path().join(format!("log{number}"))).unwrap();
        peers.push(Running(command.stderr(log).spawn().unwrap()));
        wait_for("the ring", || (user.run("check --join 0/ticket").code == 0).then_some(()));
    }
    let ticket: Ticket = user.ok("ticket --data 0").parse().unwrap();
    let client = Node::builder().client(ticket).start().await.unwrap();
    let ring = client.wait_until(PATIENCE, |ring| ring.is_settled() && ring.peers().len() == 3);
    let vias: Vec<_> =
        ring.await.unwrap().peers().into_iter().map(|peer| client.via(peer.member)).collect();
    // Each log starts with its peer's date and hour.
    let hour = |number| {
        std::fs::read(user.home.path().join(format!("log{number}"))).unwrap()[..13].to_vec()
    };
    assert_ne!(hour(0), hour(2));

    let keys = || (0..30).map(|number| format!("lasting {number}"));
    let puts = keys().map(|key| client.put(key, "v").ttl(Duration::from_secs(600)));
    assert!(client.write_many(puts).await.iter().all(Result::is_ok));
    for offsets in [["-5h", "+5h", "+0"], ["+9h", "-9h", "+9h"], ["-9h", "+9h", "-9h"]] {
        for (turn, via) in vias.iter().enumerate() {
            let before = client.put("k", "earlier").await.unwrap().version;
            set_clocks(offsets);
            assert!(via.put("k", turn.to_string()).await.unwrap().version > before);
            assert_eq!(client.get("k").await.unwrap().unwrap().value, turn.to_string());
        }
        assert!(client.get_many(keys()).await.into_iter().all(|entry| entry.unwrap().is_some()));
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs root and iproute2, to have files of its own in /etc"]
async fn nodes_need_no_name_server_and_find_names_that_are_added_to_the_hosts_file() {
    if !is_in_own_namespace("-mn", "nodes_need_no_name_server") {
        return;
    }
    sh("ip link set lo up; mount -t tmpfs none /etc; echo 'hosts: files dns' > /etc/nsswitch.conf");
    let peer = |name: &str, port: u16| {
        let place = format!("/ip4/127.0.0.1/tcp/{port}").parse().unwrap();
        Node::builder().listen(place).announce(format!("{name}/tcp/{port}").parse().unwrap())
    };
    let founder = peer("/dns/a.test", 4000).start().await.unwrap();
    // An empty file, and then a name server that is down.
    for (servers, name, port) in
        [("", "/dns4/b.test", 4001), ("nameserver 127.0.0.1", "/dns/c.test", 4002)]
    {
        let host = name.rsplit('/').next().unwrap();
        sh(&format!(
            "echo {servers} > /etc/resolv.conf; echo 127.0.0.1 a.test {host} >> /etc/hosts"
        ));
        let joiner = peer(name, port).join(founder.ticket()).start().await.unwrap();
        joiner.leave().await.unwrap();
    }
}
