use chordial::{
    Refusal, Settings, Ticket,
    libp2p::{
        SwarmBuilder,
        identity::Keypair,
        noise,
        swarm::{SwarmEvent, dummy},
        tcp, yamux,
    },
};
use futures::StreamExt;

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_ring_runs_over_quic_and_over_ipv6_and_dns_names() {
    let mut listen = vec!["/ip4/127.0.0.1/udp/0/quic-v1"];
    listen.extend(std::net::TcpListener::bind("[::1]:0").is_ok().then_some("/ip6/::1/tcp/0"));
    for listen in listen {
        let mut ring =
            TestRing::start_with(Node::builder().listen(address(listen)), 4).await.unwrap();
        fill(ring.node(0), 200).await;
        ring.leave(0).await.unwrap();
        verify(ring.node(1), 200).await;
    }
    let node = Node::builder().start().await.unwrap();
    let by_name =
        node.member().addresses[0].to_string().replace("/ip4/127.0.0.1", "/dns4/localhost");
    Node::builder().join(node.ticket().with_addresses([address(&by_name)])).start().await.unwrap();
}

#[tokio::test]
async fn a_second_node_on_one_port_fails_and_names_it() {
    for listen in ["/ip4/127.0.0.1/tcp/0", "/ip4/127.0.0.1/udp/0/quic-v1"] {
        let first = Node::builder().listen(address(listen)).start().await.unwrap();
        let taken = first.member().addresses[0].clone();
        let error = Node::builder().listen(taken.clone()).start().await.unwrap_err().to_string();
        assert!(error.contains(&taken.to_string()) && error.contains("in use"), "{error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn two_peers_that_dial_each_other_at_once_get_a_link_every_time() {
    for _ in 0..20 {
        let places = vec![unused_address(), unused_address()];
        let ticket = Ticket::new(Settings::default(), places.clone()).unwrap();
        let launch =
            |place: &Multiaddr| Node::builder().join(ticket.clone()).listen(place.clone()).launch();
        let (a, b) = tokio::try_join!(launch(&places[0]), launch(&places[1])).unwrap();
        a.init().await.unwrap();
        tokio::try_join!(a.joined(), b.joined()).unwrap();
        tokio::join!(a.abort(), b.abort());
    }
}

#[tokio::test]
async fn a_libp2p_peer_without_this_protocol_is_named_as_such() {
    let builder = SwarmBuilder::with_new_identity().with_tokio();
    let builder =
        builder.with_tcp(tcp::Config::new(), noise::Config::new, yamux::Config::default).unwrap();
    let mut stranger = builder.with_behaviour(|_| dummy::Behaviour).unwrap().build();
    let place = unused_address();
    stranger.listen_on(place.clone()).unwrap();
    tokio::spawn(stranger.count());
    let joined =
        Node::builder().join(Ticket::new(Settings::default(), vec![place]).unwrap()).start().await;
    assert!(matches!(joined, Err(Error::Refused { reason: Refusal::OtherProtocol, .. })));
}

#[tokio::test]
async fn junk_on_the_port_harms_nothing() {
    let node = Node::builder().start().await.unwrap();
    let port: u16 =
        node.member().addresses[0].to_string().rsplit('/').next().unwrap().parse().unwrap();
    for junk in [
        &b"GET / HTTP/1.1\r\n\r\n"[..],
        &[0xff; 4096],
        b"\x13/multistream/1.0.0\n\x07/noise\n\xff\xff",
    ] {
        let mut stream = tokio::net::TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        tokio::io::AsyncWriteExt::write_all(&mut stream, junk).await.unwrap();
    }
    fill(&Node::builder().client(node.ticket()).start().await.unwrap(), 10).await;
}

#[tokio::test]
async fn the_wildcards_of_ipv4_and_ipv6_share_a_port_in_either_order() {
    if std::net::TcpListener::bind("[::1]:0").is_err() {
        return eprintln!("skipped: needs IPv6");
    }
    for hosts in [["/ip4/0.0.0.0", "/ip6/::"], ["/ip6/::", "/ip4/0.0.0.0"]] {
        let port = std::net::TcpListener::bind("[::]:0").unwrap().local_addr().unwrap().port();
        let [first, second] = hosts.map(|host| address(&format!("{host}/tcp/{port}")));
        let node = Node::builder().listen(first).listen(second).start().await.unwrap();
        for host in ["/ip4/127.0.0.1", "/ip6/::1"] {
            let ticket = node.ticket().with_addresses([address(&format!("{host}/tcp/{port}"))]);
            Node::builder().client(ticket).start().await.unwrap();
        }
    }
}

#[tokio::test]
async fn a_confirmed_external_address_hides_no_listen_address() {
    let keypair = Keypair::generate_ed25519();
    let (node, behaviour) = Node::builder().attach(&keypair).unwrap();
    let builder = SwarmBuilder::with_existing_identity(keypair).with_tokio();
    let builder =
        builder.with_tcp(tcp::Config::new(), noise::Config::new, yamux::Config::default).unwrap();
    let mut swarm = builder.with_behaviour(|_| behaviour).unwrap().build();
    let [inside, outside] = [unused_address(), unused_address()];
    swarm.listen_on(inside.clone()).unwrap();
    while !matches!(swarm.select_next_some().await, SwarmEvent::NewListenAddr { .. }) {}
    swarm.add_external_address(outside.clone());
    assert_eq!(node.member().addresses, [inside.clone(), outside.clone()]);
    swarm.remove_external_address(&outside);
    assert_eq!(node.member().addresses, [inside]);
}
