//! Chordial beside another protocol, in a swarm with its own keypair and transports. A peer that
//! has the wrong ticket is refused by Chordial, and can still ping.

#![expect(unreachable_code, reason = "the derived behaviour passes on events that cannot exist")]

use chordial::{Builder, Node, Settings, Ticket};
use futures::StreamExt;
use libp2p::{
    SwarmBuilder,
    identity::Keypair,
    noise, ping,
    swarm::{NetworkBehaviour, SwarmEvent},
    tcp, yamux,
};
use tokio::sync::watch;

#[derive(NetworkBehaviour)]
struct App {
    dht: chordial::Behaviour,
    ping: ping::Behaviour,
}

/// Returns the node, and a count of the swarm's pings.
fn run_app(builder: Builder) -> anyhow::Result<(Node, watch::Receiver<u32>)> {
    let keypair = Keypair::generate_ed25519();
    let (node, dht) = builder.attach(&keypair)?;
    let ping = ping::Behaviour::new(
        ping::Config::new().with_interval(std::time::Duration::from_millis(100)),
    );
    let mut swarm = SwarmBuilder::with_existing_identity(keypair)
        .with_tokio()
        .with_tcp(tcp::Config::default(), noise::Config::new, yamux::Config::default)?
        .with_behaviour(|_| App { dht, ping })?
        .build();
    swarm.listen_on("/ip4/127.0.0.1/tcp/0".parse()?)?;

    let (pings, count) = watch::channel(0);
    tokio::spawn(async move {
        while let Some(event) = swarm.next().await {
            if let SwarmEvent::Behaviour(AppEvent::Ping(ping::Event { result: Ok(_), .. })) = event
            {
                pings.send_modify(|pings| *pings += 1);
            }
        }
    });
    Ok((node, count))
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let first = Node::builder().start().await?;
    let (second, _) = run_app(Node::builder().join(first.ticket()))?;
    second.joined().await?;
    first.put("greeting", "hello").await?;
    println!("the app reads {:?}", second.get("greeting").await?.map(|entry| entry.value));

    let wrong = Ticket::new(Settings::default(), second.member().addresses.clone())?;
    let (stranger, mut pings) = run_app(Node::builder().join(wrong))?;
    println!("the stranger hears: {}", stranger.joined().await.expect_err("its ticket is wrong"));
    let so_far = *pings.borrow();
    pings.wait_for(|&pings| pings > so_far).await?;
    println!("and its pings still work");
    Ok(())
}
