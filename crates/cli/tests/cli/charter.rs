//! Tickets, eviction and settings, through the command line and on real processes.

use chordial::{Grant, Node, Rights, Setting};

use super::{load::Load, *};

#[test]
fn each_right_allows_its_commands_and_the_others_exit_with_3() {
    let user = User::with_testnet("--peers 3");
    user.ok("put app/k v");
    user.ok("put other v");
    user.write("app", user.ok("ticket issue app --rights read --prefix app/"));
    // A denial's id finds its line.
    let denied = user.run("get other --join app").err;
    let request = denied.split_whitespace().last().unwrap();
    wait_for("the line", || {
        user.ok(&format!("testnet logs --request {request}"))
            .contains("the ticket app")
            .then_some(())
    });

    let commands = [
        (
            Rights::Observe,
            &["ring", "check", "hot", "settings", "inspect p0", "trace k", "lookup k"][..],
        ),
        (Rights::Read, &["get app/k", "keys", "export", "groups", "keys --group g"]),
        (
            Rights::Write,
            &["put app/k v", "delete gone", "touch app/k --ttl 1h", "lock l -- /bin/sh -c :"],
        ),
        (
            Rights::Admin,
            &["throttle off", "weight p0 1", "ticket list", "settings set repair-delay 2s"],
        ),
    ];
    for held in Rights::ALL {
        user.write("held", user.ok(&format!("ticket issue {held} --rights {held}")));
        for (needed, line) in commands
            .iter()
            .flat_map(|(needed, lines)| lines.iter().map(move |line| (*needed, line)))
        {
            let ran = user.run(&format!("--join held {line}"));
            assert_eq!(
                ran.code,
                if held >= needed { 0 } else { 3 },
                "{line} with {held}: {}",
                ran.err
            );
        }
    }
    assert_eq!(user.ok("keys --join app"), "app/k\n");
    for line in [
        "get other",
        "leave p0",
        "evict p0",
        "ticket rotate",
        "ticket revoke admin",
        "ticket issue x --rights admin",
    ] {
        user.fails(&format!("{line} --join app"), 3, "not applied: this ticket");
    }
    user.fails("ticket issue app --rights read", 2, "already");
    user.fails("ticket issue x --rights admin --prefix p", 2, "prefix");
    user.fails("ticket issue x --rights write --prefix lo", 2, "every lock");
    user.fails("ticket issue x --rights write --prefix=", 2, "is empty");
    user.fails("ticket --join app list", 3, "lacks the right");
    user.fails("settings set replicas 8", 2, "from 1 to 7");

    user.ok("ticket revoke app");
    user.fails("get app/k --join app", 3, "revoked");
    assert!(user.ok("ticket list").contains("revoked"));

    // The testnet goes on with the new ticket, and a data folder has it too.
    user.write("old", user.ok("ticket"));
    user.ok("ticket rotate");
    user.fails("ring --join old", 3, "revoked");
    user.ok("testnet add");
    user.ok("testnet restart p0");
    assert_eq!(user.json("settings")["repair_delay"], 2.0);
}

#[test]
fn evict_spares_a_peer_that_blocked_ranges_wait_for_and_one_that_only_resembles_a_name() {
    let user = User::with_testnet("--peers 2 --replicas 1");
    let first = user.ok("ring --json");
    let first: Value = serde_json::from_str(first.lines().next().unwrap()).unwrap();
    let id = first["id"].as_str().unwrap();
    user.fails(&format!("evict {}", &id[id.len() - 3..]), 2, "no peer");
    user.ok("testnet kill p1");
    user.fails("evict p1", 2, "bring it back");
    user.ok("testnet restart p1");
    user.ok("testnet wait");
    user.ok("evict p1");
}

#[test]
fn a_client_is_a_gateway_that_takes_the_rings_tokens() {
    let user = User::with_testnet("--peers 1");
    user.write("writer", user.ok("ticket issue gateway --rights write"));
    let token = user.ok("ticket issue app --rights read --token");
    user.ok("put k v");
    let mut gateway = user.spawn("node --client --http 0 --join writer --json");
    let mut line = String::new();
    std::io::BufRead::read_line(
        &mut std::io::BufReader::new(gateway.0.stdout.take().unwrap()),
        &mut line,
    )
    .unwrap();
    let url = format!(
        "{}/v1/keys/k",
        serde_json::from_str::<Value>(&line).unwrap()["http"].as_str().unwrap()
    );
    let agent: ureq::Agent =
        ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().into();
    let bearer = format!("Bearer {}", token.trim());
    let get = || agent.get(&url).header("authorization", &bearer).call().unwrap().status();
    assert_eq!(get(), 200);
    assert_eq!(agent.delete(&url).header("authorization", &bearer).call().unwrap().status(), 403);
    let metrics = agent.get(url.replace("v1/keys/k", "metrics")).header("authorization", &bearer);
    assert!(
        metrics
            .call()
            .unwrap()
            .into_body()
            .read_to_string()
            .unwrap()
            .contains("denied_requests_total 1\n")
    );
    assert_eq!(user.ok("ring --json").lines().count(), 1);
    user.ok("ticket revoke app");
    wait_for("the token's end", || (get() == 401).then_some(()));
}

#[tokio::test(flavor = "multi_thread")]
async fn no_request_fails_through_a_revocation_a_rotation_and_an_eviction() {
    let _turn = processes::ONE_RING_AT_A_TIME.lock().await;
    let testnet = testnet(8).await;
    let admin = testnet.client().await.unwrap().with_timeout(PATIENCE);
    let client = async |name, rights| {
        let ticket = admin.issue_ticket(name, Grant::new(rights)).await.unwrap();
        Node::builder().client(ticket).start().await.unwrap().with_timeout(PATIENCE)
    };
    let (app, revoked) = (client("app", Rights::Write).await, client("leaked", Rights::Read).await);
    let (old_ticket, victim) = (testnet.ticket().unwrap(), admin.find("p1").await.unwrap());
    let leaked = testnet.client().await.unwrap();
    testnet.stop(&["p7"]).await.unwrap();
    let load = Load::start(std::slice::from_ref(&app), 500).await;

    let start = Instant::now();
    admin.revoke("leaked").await.unwrap();
    revoked.ended().await.unwrap_err();
    println!("revoked after {:.2?}", start.elapsed());
    let start = Instant::now();
    admin.rotate().await.unwrap();
    leaked.ended().await.unwrap_err();
    println!("rotated after {:.2?}", start.elapsed());
    let start = Instant::now();
    let new_ticket = admin.evict(&victim).await.unwrap().ticket;
    println!("evicted after {:.2?}", start.elapsed());

    // Both come back knowing only the secret of two rotations ago.
    testnet.set_ticket(&old_ticket).unwrap();
    testnet.restart(&["p7"]).await.unwrap();
    let _it_may_take_its_place_first = testnet.restart(&["p1"]).await;
    testnet.set_ticket(&new_ticket).unwrap();
    let ring = admin
        .wait_until(PATIENCE, |ring| {
            ring.is_settled() && ring.missing().is_empty() && ring.peers().len() == 7
        })
        .await
        .unwrap();
    assert!(ring.peers().iter().all(|peer| peer.member.id != victim.id));
    assert_eq!(load.finish(&app).await, [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn replicas_go_from_three_to_five_and_back_under_load_and_through_a_crash() {
    let _turn = processes::ONE_RING_AT_A_TIME.lock().await;
    let testnet = testnet(6).await;
    let node = testnet.client().await.unwrap().with_timeout(PATIENCE);
    let load = Load::start(std::slice::from_ref(&node), 300).await;
    for replicas in [5, 3] {
        node.set(Setting::Replicas(replicas)).await.unwrap();
        testnet.kill(&["p2"]).await.unwrap();
        testnet.restart(&["p2"]).await.unwrap();
        let copies: u64 =
            testnet.wait(PATIENCE).await.unwrap().peers().iter().map(|peer| peer.keys).sum();
        assert_eq!(copies, 300 * replicas as u64);
    }
    load.finish(&node).await;
}
