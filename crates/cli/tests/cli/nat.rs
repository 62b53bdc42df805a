//! Peers behind NATs and firewalls, each a network namespace with nftables.

use chordial::{
    Node, Settings, Ticket,
    ring::{PeerStatus, Ring},
};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::{load::Load, namespace::Host, *};

const TCP: &str = "--listen=/ip4/0.0.0.0/tcp/4000";
const QUIC: &str = "--listen=/ip4/0.0.0.0/udp/4000/quic-v1";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Open,
    KeepsPorts,
    RandomPorts,
    /// No NAT, but nothing comes in unasked, and no UDP passes.
    Firewall,
    /// Port 4000 leads to the first host behind it.
    Forwards,
}

const FILTER: &str = "add table ip t; add chain ip t in { type filter hook input priority 0; }; \
    add rule ip t in iifname eth0 ct state new drop";

/// A home router at `10.77.0.NUMBER`. As in life, all have the same addresses behind them.
fn router(number: usize, kind: Kind) -> Host {
    let router = Host::on_switch(number);
    let ports = if kind == Kind::RandomPorts { "fully-random" } else { "" };
    let forward = if kind == Kind::Forwards {
        "add rule ip t pre iifname eth0 tcp dport 4000 dnat to 192.168.1.2"
    } else {
        ""
    };
    router.sh(&format!(
        "ip link add lan type bridge; ip address add 192.168.1.1/24 dev lan; ip link set lan up
         echo 1 > /proc/sys/net/ipv4/ip_forward
         nft '{FILTER}; add chain ip t post {{ type nat hook postrouting priority 100; }}
              add chain ip t pre {{ type nat hook prerouting priority -100; }}
              add rule ip t post oifname eth0 masquerade {ports}; {forward}'"
    ));
    router
}

/// Moves `host` to `192.168.1.NUMBER` behind `router`.
fn plug(host: &Host, router: &Host, number: usize) {
    let pid = host.pid();
    host.sh("ip link delete eth0 2> /dev/null || true");
    router.sh(&format!("ip link add port{number} type veth peer name eth0 netns {pid}; ip link set port{number} master lan up"));
    host.sh(&format!("ip address add 192.168.1.{number}/24 dev eth0; ip link set eth0 up; ip route add default via 192.168.1.1"));
}

struct Site {
    host: Host,
    router: Option<Host>,
}

impl Site {
    fn new(number: usize, kind: Kind) -> Site {
        if matches!(kind, Kind::Open | Kind::Firewall) {
            let host = Host::on_switch(number);
            if kind == Kind::Firewall {
                host.sh(&format!("nft '{FILTER}; add rule ip t in ip protocol udp drop'"));
            }
            return Site { host, router: None };
        }
        let (host, router) = (Host::new(), router(number, kind));
        plug(&host, &router, 2);
        Site { host, router: Some(router) }
    }
}

/// A ring whose ticket names the open hosts 1 and 2, and a client beside them.
struct Internet {
    user: User,
    client: Node,
}

fn start(user: &User, host: &Host, name: &str, flags: &[&str]) -> Running {
    let mut command = host.enter();
    command.args([
        PROGRAM,
        "node",
        "--join=ticket",
        &format!("--data={name}"),
        &format!("--name={name}"),
    ]);
    let log = std::fs::File::options()
        .create(true)
        .append(true)
        .open(user.home.path().join(format!("{name}.log")));
    Running(command.args(flags).current_dir(user.home.path()).stderr(log.unwrap()).spawn().unwrap())
}

impl Internet {
    /// With the first open host and its peer, `r1`, which listens on `transport`.
    async fn found(transport: &str) -> (Internet, Host, Running) {
        Host::make_switch();
        let (user, host) = (User::new(), Host::on_switch(1));
        let listens_at = transport.trim_start_matches("--listen=");
        let addresses = [1, 2].map(|number| {
            listens_at.replace("0.0.0.0", &format!("10.77.0.{number}")).parse().unwrap()
        });
        let ticket = Ticket::new(Settings::default(), addresses.into()).unwrap();
        user.write("ticket", ticket.to_string());
        let founder = start(&user, &host, "r1", &[transport]);
        user.write("first", ticket.with_addresses(ticket.addresses()[..1].to_vec()).to_string());
        wait_for("init", || (user.run("init --join first").code == 0).then_some(()));
        let client = Node::builder().client(ticket).start().await.unwrap();
        (Internet { user, client }, host, founder)
    }

    async fn until(&self, is_done: impl Fn(&Ring) -> bool) -> Ring {
        self.client.wait_until(PATIENCE, is_done).await.unwrap()
    }

    async fn whole(&self, peers: usize) -> Ring {
        self.until(|ring| {
            ring.is_settled() && ring.peers().iter().filter(|peer| peer.ready).count() == peers
        })
        .await
    }

    /// How long it takes until every peer that runs can again write and read keys all round the ring.
    async fn time_to_serve(&self, peers: &[PeerStatus]) -> Duration {
        let start = Instant::now();
        let serves = async |(peer, key): (&PeerStatus, u8)| {
            let node =
                self.client.via(peer.member.clone()).with_timeout(Duration::from_millis(500));
            while node.put([key], "v").await.is_err() || node.get([key]).await.is_err() {
                assert!(start.elapsed() < PATIENCE, "{} does not serve", peer.name);
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        stream::iter(peers.iter().cartesian_product(0..16)).for_each_concurrent(None, serves).await;
        start.elapsed()
    }
}

fn status(ring: &Ring, name: &str) -> PeerStatus {
    ring.peers().into_iter().find(|peer| peer.name == name).unwrap()
}

fn is_relayed(ring: &Ring, from: &str, to: &str) -> bool {
    status(ring, from).relayed.iter().any(|link| link.name == to)
}

/// Has each peer write `rounds` times 4 MiB, which the others then hold copies of.
async fn transfer(client: &Node, peers: &[PeerStatus], rounds: usize) {
    let value = vec![7; 1 << 20];
    let put = async |(key, peer): (usize, &PeerStatus)| {
        client
            .via(peer.member.clone())
            .with_timeout(PATIENCE)
            .put(format!("{} {}", peer.name, key % 64), &value)
            .await
    };
    stream::iter((0..4 * rounds).cartesian_product(peers))
        .map(put)
        .buffer_unordered(4)
        .try_for_each(async |_| Ok(()))
        .await
        .unwrap();
}

async fn every_pair(transport: &str, rounds: usize) {
    let (internet, _host, _founder) = Internet::found(transport).await;
    let mut kinds = vec![Kind::Open, Kind::KeepsPorts, Kind::RandomPorts];
    kinds.extend((transport == TCP).then_some(Kind::Firewall));
    let sites = (2..)
        .zip(kinds.iter().cartesian_product([1, 2]))
        .map(|(number, (&kind, twin))| (format!("{kind:?}{twin}"), Site::new(number, kind)));
    let sites = sites.collect_vec();
    let _peers = sites
        .iter()
        .map(|(name, site)| start(&internet.user, &site.host, name, &[transport]))
        .collect_vec();
    let peers = internet.whole(sites.len() + 1).await.peers();
    assert!(
        peers
            .iter()
            .all(|peer| peer.hidden != (peer.name.starts_with("Open") || peer.name == "r1")),
        "{peers:?}"
    );
    transfer(&internet.client, &peers, rounds).await;

    // Only a port that cannot be foreseen defeats a punch, and no link to an open peer needs one.
    let must_be_relayed = |a: &str, b: &str| {
        [a, b].iter().any(|name| name.starts_with("Random"))
            && [a, b].iter().all(|name| !name.starts_with("Open") && *name != "r1")
    };
    let is_right = |ring: &Ring| {
        let pairs = peers.iter().array_combinations();
        ring.is_settled()
            && pairs.into_iter().all(|[a, b]| {
                is_relayed(ring, &a.name, &b.name) == must_be_relayed(&a.name, &b.name)
            })
    };
    internet.until(is_right).await;
    let ring = internet.user.run("ring --join ticket").err;
    assert!(
        ring.contains("RandomPorts1 is hidden, and reaches")
            && ring.contains("RandomPorts2 through"),
        "{ring}"
    );
    assert!(internet.user.ok("inspect RandomPorts1 --join ticket").contains("relayed links"));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs root, iproute2 and nftables"]
async fn every_pair_of_nats_links_over_tcp() {
    if is_in_own_namespace("--net", "every_pair_of_nats_links_over_tcp") {
        every_pair(TCP, 1).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs root, iproute2 and nftables"]
async fn every_pair_of_nats_links_over_quic() {
    if is_in_own_namespace("--net", "every_pair_of_nats_links_over_quic") {
        every_pair(QUIC, 1).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs root, iproute2 and nftables"]
async fn a_forwarded_port_is_found_and_neighbours_on_a_lan_link_directly() {
    if !is_in_own_namespace("--net", "a_forwarded_port_is_found") {
        return;
    }
    let (internet, _host, _founder) = Internet::found(TCP).await;
    let home = Site::new(3, Kind::RandomPorts);
    let neighbour = Host::new();
    plug(&neighbour, home.router.as_ref().unwrap(), 3);
    let _peers = [(&home.host, "a"), (&neighbour, "b")]
        .map(|(host, name)| start(&internet.user, host, name, &[]));
    internet.whole(3).await;
    internet.until(|ring| !is_relayed(ring, "a", "b")).await;
    assert!(internet.user.run("check --join ticket").err.contains("hangs on r1"));

    let container = Site::new(4, Kind::Forwards);
    let _peer = start(&internet.user, &container.host, "c", &[TCP]);
    internet.whole(4).await;
    let ring = internet.until(|ring| ring.warnings().is_empty()).await;
    assert_eq!(status(&ring, "c").member.addresses[0].to_string(), "/ip4/10.77.0.4/tcp/4000");
    // A stranger to the LAN gets in with the ticket of a hidden peer.
    internet.user.ok("put k v --join a/ticket");
    let mut inside = container.host.enter();
    inside.args([PROGRAM, "get", "k", "--join=c/ticket"]).current_dir(internet.user.home.path());
    assert_eq!(inside.output().unwrap().stdout, b"v");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs root, iproute2, nftables and conntrack"]
async fn hidden_peers_stay_right_when_relays_die_mappings_go_and_a_host_moves() {
    if !is_in_own_namespace("--net", "hidden_peers_stay_right") {
        return;
    }
    let (internet, first, founder) = Internet::found(TCP).await;
    let open = [first, Host::on_switch(2)];
    let mut relays = [founder, start(&internet.user, &open[1], "r2", &[TCP])];
    let kinds = [Kind::RandomPorts, Kind::KeepsPorts].into_iter().cycle();
    let sites = (3..9).zip(kinds).map(|(number, kind)| Site::new(number, kind)).collect_vec();
    let _peers = (1..)
        .zip(&sites)
        .map(|(number, site)| start(&internet.user, &site.host, &format!("h{number}"), &[]))
        .collect_vec();
    let mut hidden = internet.whole(8).await.peers();
    hidden.retain(|peer| peer.hidden);
    assert_eq!(hidden.len(), 6);
    let through_each = hidden.iter().map(|peer| internet.client.via(peer.member.clone()));
    let load =
        Load::start(&[internet.client.clone()].into_iter().chain(through_each).collect_vec(), 200)
            .await;

    for (number, (relay, host)) in (1..).zip(relays.iter_mut().zip(&open)) {
        relay.signal(Signal::KILL);
        relay.0.wait().unwrap();
        println!(
            "relay {number} killed: served after {:.1?}",
            internet.time_to_serve(&hidden).await
        );
        *relay = start(&internet.user, host, &format!("r{number}"), &[TCP]);
        internet.whole(8).await;
    }
    sites[0].router.as_ref().unwrap().sh("conntrack --flush 2> /dev/null");
    println!("mappings dropped: served after {:.1?}", internet.time_to_serve(&hidden).await);
    internet.whole(8).await;

    let cafe = router(20, Kind::RandomPorts);
    plug(&sites[1].host, &cafe, 7);
    println!("a host moved: served after {:.1?}", internet.time_to_serve(&hidden).await);
    internet.whole(8).await;
    load.finish(&internet.client).await;
}

/// By hand, on a release build.
mod long {
    use super::*;

    #[tokio::test(flavor = "multi_thread")]
    #[ignore = "needs root, and takes minutes"]
    async fn each_peer_sends_a_gibibyte() {
        if is_in_own_namespace("--net", "each_peer_sends_a_gibibyte") {
            every_pair(TCP, 256).await;
        }
    }

    #[tokio::test(flavor = "multi_thread")]
    #[ignore = "needs root, and is a measurement"]
    async fn punches_are_timed() {
        if !is_in_own_namespace("--net", "punches_are_timed") {
            return;
        }
        let (internet, _host, _founder) = Internet::found(TCP).await;
        let sites = (3..9).map(|number| Site::new(number, Kind::KeepsPorts)).collect_vec();
        let began = Instant::now();
        let _peers = (1..)
            .zip(&sites)
            .map(|(number, site)| start(&internet.user, &site.host, &format!("h{number}"), &[]))
            .collect_vec();
        internet.whole(7).await;
        internet.until(|ring| ring.peers().iter().all(|peer| peer.relayed.is_empty())).await;
        println!("15 pairs were direct {:.1?} after their peers started", began.elapsed());
    }

    #[tokio::test(flavor = "multi_thread")]
    #[ignore = "needs root, and is a measurement"]
    async fn a_relayed_link_is_timed_beside_a_direct_one() {
        if !is_in_own_namespace("--net", "a_relayed_link_is_timed") {
            return;
        }
        let (internet, _host, _founder) = Internet::found(TCP).await;
        let sites = [Site::new(3, Kind::Forwards), Site::new(4, Kind::RandomPorts)];
        let _peers = sites
            .iter()
            .zip(["direct", "relayed"])
            .map(|(site, name)| start(&internet.user, &site.host, name, &[TCP]))
            .collect_vec();
        internet.whole(3).await;
        internet.until(|ring| !status(ring, "direct").hidden).await;
        let client = Node::builder().client(internet.client.ticket()).start().await.unwrap();
        for name in ["direct", "relayed", "direct", "relayed"] {
            let mut keys = (0..).map(|key: u32| key.to_string());
            let key = loop {
                let key = keys.next().unwrap();
                if client.lookup(&key).await.unwrap().owner.name == name {
                    break key;
                }
            };
            // Stale reads always go to the owner, where a hot key's would be shared out.
            let time = async |size: usize, count: usize, at_once: usize| {
                client.put(&key, vec![7; size]).await.unwrap();
                let start = Instant::now();
                stream::iter(0..count)
                    .map(|_| client.get_stale(&key))
                    .buffered(at_once)
                    .try_for_each(async |_| Ok(()))
                    .await
                    .unwrap();
                start.elapsed() / count as u32
            };
            let (get, mebibyte) = (time(100, 10_000, 1).await, time(1 << 20, 1024, 4).await);
            println!(
                "{name}: a get takes {get:.0?}, and transfers run at {:.0} MiB/s",
                1.0 / mebibyte.as_secs_f64()
            );
        }
    }
}
