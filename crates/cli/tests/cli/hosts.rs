//! Five hosts on a bridge, each a network namespace with its own address.

use chordial::{Node, Settings, Ticket};
use itertools::Itertools;

use super::{load::Load, namespace::Host, *};

const HOSTS: usize = 5;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs root, iproute2 and nftables"]
async fn five_hosts_stay_right_through_a_partition_loss_and_a_rolling_restart() {
    if !is_in_own_namespace("--net", "five_hosts") {
        return;
    }
    Host::make_switch();
    let hosts = (1..=HOSTS).map(Host::on_switch).collect_vec();
    let user = User::new();
    let addresses =
        (1..=HOSTS).map(|number| format!("/ip4/10.77.0.{number}/tcp/4000").parse().unwrap());
    let ticket = Ticket::new(
        Settings { repair_delay: Duration::from_secs(5), ..Settings::default() },
        addresses.collect(),
    )
    .unwrap();
    user.write("ticket", ticket.to_string());
    let start = |number: usize| {
        let mut command = hosts[number].enter();
        command
            .args([PROGRAM, "node", "--join=ticket", "--listen=/ip4/0.0.0.0/tcp/4000"])
            .current_dir(user.home.path());
        Running(
            command
                .args([format!("--data={number}"), format!("--name=h{number}")])
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        )
    };
    let mut peers = (0..HOSTS).map(start).collect_vec();
    wait_for("init", || (user.run("init --join ticket").code == 0).then_some(()));
    let node = Node::builder().client(ticket).start().await.unwrap();
    let whole = async || {
        node.wait_until(PATIENCE, |ring| {
            ring.is_settled() && ring.peers().len() == HOSTS && ring.missing().is_empty()
        })
        .await
        .unwrap()
    };
    // Only concrete addresses are shared, and no other host's loopback.
    for (number, peer) in (1..).zip(whole().await.peers()) {
        assert_eq!(
            peer.member.addresses.iter().join(" "),
            format!("/ip4/10.77.0.{number}/tcp/4000")
        );
    }

    // A host that can be dialled only on its own loopback joins as hidden, even if its ticket leads
    // back to itself, as that of a peer on the same port of another host does.
    let outsider = Host::on_switch(HOSTS + 1);
    let own = "/ip4/127.0.0.1/tcp/4000".parse().unwrap();
    let addresses = [own, whole().await.peers()[0].member.addresses[0].clone()];
    user.write("second-hand", node.ticket().with_addresses(addresses).to_string());
    let mut command = outsider.enter();
    command.args([
        PROGRAM,
        "node",
        "--memory",
        "--join=second-hand",
        "--listen=/ip4/127.0.0.1/tcp/4000",
    ]);
    let mut outsider =
        Running(command.current_dir(user.home.path()).stderr(Stdio::null()).spawn().unwrap());
    node.wait_until(PATIENCE, |ring| ring.peers().iter().any(|peer| peer.hidden && peer.ready))
        .await
        .unwrap();
    outsider.signal(Signal::TERM);
    assert!(outsider.0.wait().unwrap().success());

    let on_each_host = whole().await.peers().into_iter().map(|peer| node.via(peer.member));
    let load =
        Load::start(&[node.clone()].into_iter().chain(on_each_host).collect_vec(), 500).await;
    for host in &hosts[..2] {
        host.drop_incoming("ip saddr 10.77.0.3-10.77.0.5");
    }
    for host in &hosts[2..] {
        host.drop_incoming("ip saddr 10.77.0.1-10.77.0.2");
    }
    tokio::time::sleep(Duration::from_secs(10)).await;
    for host in &hosts {
        host.drop_incoming("numgen random mod 100 < 5");
    }
    tokio::time::sleep(Duration::from_secs(10)).await;
    for host in &hosts {
        host.sh("nft flush ruleset");
    }
    whole().await;
    assert!(!load.finish(&node).await.is_empty(), "the partition never bit");

    let load = Load::start(std::slice::from_ref(&node), 500).await;
    for (number, peer) in peers.iter_mut().enumerate() {
        peer.signal(Signal::TERM);
        assert!(peer.0.wait().unwrap().success());
        *peer = start(number);
        node.wait_until(PATIENCE, |ring| {
            ring.peers().iter().filter(|peer| peer.ready).count() == HOSTS
        })
        .await
        .unwrap();
    }
    assert_eq!(load.finish(&node).await, [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs root and iproute2"]
async fn a_host_with_only_ipv6_joins_with_no_option() {
    if !is_in_own_namespace("--net", "a_host_with_only_ipv6") {
        return;
    }
    sh("ip link set lo up; ip address add fd77::1/64 dev lo nodad");
    let place = "/ip6/fd77::1/tcp/4000".parse().unwrap();
    let founder = Node::builder().listen(place).start().await.unwrap();
    let joiner = Node::builder().join(founder.ticket()).start().await.unwrap();
    joiner.settled(PATIENCE).await.unwrap();
    assert_eq!(founder.put("k", "v").await.unwrap().copies, 2);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs root and iproute2"]
async fn a_host_without_ipv6_starts_with_both_wildcards() {
    if !is_in_own_namespace("--net", "a_host_without_ipv6") {
        return;
    }
    sh("ip link set lo up; echo 1 > /proc/sys/net/ipv6/conf/all/disable_ipv6");
    let places = ["/ip6/::/tcp/4000", "/ip4/0.0.0.0/tcp/4000"].map(|place| place.parse().unwrap());
    let start = places.into_iter().fold(Node::builder(), chordial::Builder::listen).start();
    let node = tokio::time::timeout(PATIENCE, start).await.expect("it hangs").unwrap();
    assert_eq!(node.member().addresses.iter().join(" "), "/ip4/127.0.0.1/tcp/4000");
}
