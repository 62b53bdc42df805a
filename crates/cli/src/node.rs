//! Running a peer, and printing its secrets.

use std::{
    fmt::Display,
    io::{self, Read},
    net::SocketAddr,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    str::FromStr,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use chordial::{Builder, Node, Settings, Ticket, libp2p::Multiaddr};
use chordial_gateway::Gateway;
use chordial_testnet::{Card, read_or_create_token};
use clap::{Args, Subcommand};
use serde::{Deserialize, Deserializer, de};
use serde_json::json;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};

use crate::{
    admin::Rate,
    args::{Global, RingSettings},
    connect::{self, Source},
    output::{self, Out},
};

/// A flag beats its environment variable, which beats the config file.
#[derive(Args, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct NodeArgs {
    /// Keep identity, ports and data in this folder [default: chordial/node in your data folder]
    #[arg(long, env = "CHORDIAL_DATA", value_name = "DIR")]
    data: Option<PathBuf>,
    /// Keep everything in memory
    #[arg(long, conflicts_with = "data")]
    memory: bool,
    /// Listen here, such as /ip4/0.0.0.0/tcp/4000 or /ip4/0.0.0.0/udp/4000/quic-v1 [default: a free port, on loopback unless the ticket points to other hosts]
    #[arg(long, env = "CHORDIAL_LISTEN", value_delimiter = ',', value_name = "MULTIADDR")]
    listen: Vec<Multiaddr>,
    /// Have others dial this address in place of those
    #[arg(long, env = "CHORDIAL_ANNOUNCE", value_delimiter = ',', value_name = "MULTIADDR")]
    announce: Vec<Multiaddr>,
    /// The name that output shows [default: the end of its id]
    #[arg(long, env = "CHORDIAL_NAME")]
    name: Option<String>,
    /// Its share of the data, relative to other peers [default: 1]
    #[arg(long, env = "CHORDIAL_WEIGHT")]
    weight: Option<f64>,
    /// Its failure domain; replicas are put in distinct zones
    #[arg(long, env = "CHORDIAL_ZONE")]
    zone: Option<String>,
    /// Take over this live or dead peer's positions, so that its data moves once
    #[arg(long, value_name = "PEER")]
    replace: Option<String>,
    /// Refuse puts once it stores this much, such as 100GiB
    #[arg(long, env = "CHORDIAL_CAPACITY", value_name = "BYTES")]
    capacity: Option<ByteSize>,
    /// Memory for caching the data folder [default: 32MiB]
    #[arg(long, env = "CHORDIAL_CACHE", value_name = "BYTES")]
    cache: Option<ByteSize>,
    /// Bytes a second that it may copy to other peers, or "off" [default: 8MiB]
    #[arg(long, env = "CHORDIAL_THROTTLE", value_name = "RATE")]
    #[serde(deserialize_with = "parsed")]
    throttle: Option<Rate>,
    /// Serve the HTTP API and the dashboard at IP:PORT, or at PORT on loopback
    #[arg(long, env = "CHORDIAL_HTTP", value_name = "ADDR")]
    #[serde(deserialize_with = "parsed")]
    http: Option<HttpAddress>,
    /// The file with the HTTP token, made if missing [default: "token" in the data folder]
    #[arg(long, env = "CHORDIAL_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Log one JSON object per line
    #[arg(long, env = "CHORDIAL_LOG_JSON", value_parser = clap::builder::BoolishValueParser::new())]
    log_json: bool,
    /// Read these options from a TOML file, with ring settings under [ring]
    #[arg(long, env = "CHORDIAL_CONFIG", value_name = "FILE")]
    #[serde(skip)]
    config: Option<PathBuf>,
    /// For a testnet: report to this file, and exit if standard input closes before a byte comes
    #[arg(long, hide = true)]
    #[serde(skip)]
    card: Option<PathBuf>,
    #[arg(skip)]
    join: Option<String>,
    #[command(flatten)]
    ring: RingSettings,
}

#[derive(Clone, Copy)]
struct HttpAddress(SocketAddr);

impl FromStr for HttpAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<HttpAddress, Self::Err> {
        let port = text.trim_start_matches("localhost").trim_start_matches(':').parse::<u16>();
        let address = port.map(|port| ([127, 0, 0, 1], port).into()).or_else(|_| text.parse());
        address.map(HttpAddress).map_err(|_| "expected a port, or IP:PORT")
    }
}

/// Reads a config value as its flag would be read.
pub fn parsed<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    let text = match toml::Value::deserialize(deserializer)? {
        toml::Value::String(text) => text,
        other => other.to_string(),
    };
    text.trim().parse().map(Some).map_err(de::Error::custom)
}

impl NodeArgs {
    /// These options over those of the config file, and the settings that both give.
    fn with_config(self, join: Option<String>) -> Result<(NodeArgs, Settings)> {
        let file = self.config.as_deref().map(read_config).transpose()?.unwrap_or_default();
        let settings = self.ring.over(file.ring.over(Settings::default()));
        let either = |given: Vec<Multiaddr>, filed| if given.is_empty() { filed } else { given };
        let merged = NodeArgs {
            memory: self.memory || file.memory && self.data.is_none(),
            data: self.data.or(file.data),
            listen: either(self.listen, file.listen),
            announce: either(self.announce, file.announce),
            name: self.name.or(file.name),
            weight: self.weight.or(file.weight),
            zone: self.zone.or(file.zone),
            replace: self.replace.or(file.replace),
            capacity: self.capacity.or(file.capacity),
            cache: self.cache.or(file.cache),
            throttle: self.throttle.or(file.throttle),
            http: self.http.or(file.http),
            token_file: self.token_file.or(file.token_file),
            log_json: self.log_json || file.log_json,
            join: join.or(file.join),
            ring: if self.ring.is_given() { self.ring } else { file.ring },
            ..self
        };
        Ok((merged, settings))
    }

    fn folder(&self) -> Result<Option<PathBuf>> {
        (!self.memory)
            .then(|| self.data.clone().map_or_else(|| connect::home("node"), Ok))
            .transpose()
    }

    fn builder(&self, settings: Settings) -> Result<Builder> {
        fn with<T>(
            builder: Builder,
            values: impl IntoIterator<Item = T>,
            set: fn(Builder, T) -> Builder,
        ) -> Builder {
            values.into_iter().fold(builder, set)
        }
        let mut builder = Node::builder().settings(settings).join_timeout(Duration::MAX);
        builder = with(
            builder,
            self.join.as_deref().map(connect::parse_ticket).transpose()?,
            Builder::join,
        );
        builder = with(builder, self.folder()?, Builder::data);
        builder = with(builder, self.listen.clone(), Builder::listen);
        builder = with(builder, self.announce.clone(), Builder::announce);
        builder = with(builder, self.name.clone(), Builder::name);
        builder = with(builder, self.weight, Builder::weight);
        builder = with(builder, self.zone.clone(), Builder::zone);
        builder = with(builder, self.replace.clone(), Builder::replace);
        builder = with(builder, self.capacity.map(|size| size.0), Builder::capacity);
        Ok(with(builder, self.cache.map(|size| size.0), Builder::cache))
    }
}

fn read_config(path: &Path) -> Result<NodeArgs> {
    let text = connect::read_small_file(path)?;
    // The library's own message quotes the line, which may be the one with the ticket.
    toml::from_str(&text).map_err(|error: toml::de::Error| {
        let line = error.span().map_or(1, |span| text[..span.start].matches('\n').count() + 1);
        anyhow::anyhow!("{}, line {line}: {}", path.display(), error.message())
    })
}

/// A node with no folder keeps its token beside the default node's folder.
fn token_path(folder: Option<&Path>) -> Result<PathBuf> {
    let Some(folder) = folder else {
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(connect::home("")?)?;
        return connect::home("token");
    };
    Ok(folder.join("token"))
}

pub async fn run(args: NodeArgs, global: &Global, out: Out) -> Result<()> {
    let card_file = args.card.as_deref().map(Card::claim).transpose()?;
    if card_file.is_some() {
        std::thread::spawn(|| io::stdin().read_exact(&mut [0]).map_err(|_| std::process::exit(1)));
    }
    let (args, settings) = args.with_config(global.join.clone())?;
    output::start_logging("warn,chordial=info", args.log_json);
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut signalled =
        async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };

    let mut listener = None;
    if let Some(HttpAddress(address)) = args.http {
        listener = Some(TcpListener::bind(address).await.map_err(|source| {
            chordial::Error::Transport(format!("HTTP on {address}: {source}"))
        })?);
    }
    let http = listener.as_ref().map(TcpListener::local_addr).transpose()?;
    let node = args.builder(settings)?.launch().await?;
    if args.ring.is_given() && node.ticket().settings() != settings {
        tracing::warn!(
            "the ring's settings were fixed by its founder, so those given here are ignored"
        );
    }
    if let Some(listener) = listener {
        let path =
            args.token_file.clone().map_or_else(|| token_path(args.folder()?.as_deref()), Ok)?;
        let token = read_or_create_token(&path).with_context(|| path.display().to_string())?;
        tracing::info!(
            "serving HTTP at http://{}, with the token in {}",
            listener.local_addr()?,
            path.display()
        );
        tokio::spawn(Gateway::new(node.clone(), &token).serve(listener));
    }

    let report = |joined, left| {
        let (me, ticket) = (node.member(), node.ticket().to_string());
        let card = Card {
            pid: std::process::id(),
            id: me.id.to_string(),
            addresses: me.addresses.clone(),
            http,
            ticket,
            joined,
            left,
        };
        card_file.iter().try_for_each(|file| card.write_to(file))
    };
    let serve = async {
        report(false, false)?;
        tracing::info!(
            "{} ({}) listens at {}",
            node.member(),
            node.member().id,
            output::list(&node.member().addresses)
        );
        node.joined().await?;
        if let Some(Rate(rate)) = args.throttle {
            node.limit_transfers(&node.member(), rate).await?;
        }
        report(true, false)?;
        tracing::info!("joined the ring");
        announce(&node, &args, http, out)?;
        node.ended().await?;
        Ok::<_, anyhow::Error>(report(true, true)?)
    };
    tokio::select! {
        ended = serve => return ended.inspect(|()| tracing::info!("left the ring")),
        () = signalled() => tracing::info!("stopping; signal again to exit at once"),
    }
    tokio::select! {
        stopped = node.stop() => Ok(stopped?),
        () = signalled() => Ok(()),
    }
}

/// Standard output often ends up in a log, so the ticket goes there only if it is nowhere else.
fn announce(node: &Node, args: &NodeArgs, http: Option<SocketAddr>, out: Out) -> Result<()> {
    let me = node.member();
    let ticket = (args.memory && args.join.is_none()).then(|| node.ticket().to_string());
    let report = json!({ "id": me, "name": me.name, "addresses": me.addresses, "http": http.map(|a| format!("http://{a}")), "ticket": ticket });
    if let Some(folder) = args.folder()? {
        tracing::info!(
            "`chordial ticket --data {}` prints the ticket that lets others in",
            folder.display()
        );
    }
    if out.json || ticket.is_some() {
        out.print(&report, || ticket.unwrap_or_default())
    } else {
        Ok(())
    }
}

#[derive(Subcommand)]
pub enum SecretCommand {
    /// Print the ticket that lets peers and clients into a ring
    #[command(args_conflicts_with_subcommands = true)]
    Ticket {
        /// That of the node that uses this folder, running or not
        #[arg(long, env = "CHORDIAL_DATA", value_name = "DIR")]
        data: Option<PathBuf>,
        #[command(subcommand)]
        new: Option<NewTicket>,
    },
    /// Print the token of the HTTP API
    Token {
        /// That of the node that uses this folder
        #[arg(long, env = "CHORDIAL_DATA", value_name = "DIR")]
        data: Option<PathBuf>,
    },
}

#[derive(Subcommand)]
pub enum NewTicket {
    /// Make a ticket ahead, for a fleet of identical nodes; `chordial init` then founds their ring
    New {
        /// Where some of the nodes will listen, such as /dns/node-0.example/tcp/4000
        #[arg(required = true, value_name = "MULTIADDR")]
        addresses: Vec<Multiaddr>,
        #[command(flatten)]
        ring: RingSettings,
    },
}

impl SecretCommand {
    pub fn run(self, global: &Global, out: Out) -> Result<()> {
        let ticket = match self {
            SecretCommand::Token { data } => {
                let token = find_token(data, global)?;
                return out.print(&json!({ "token": token }), || &token);
            }
            SecretCommand::Ticket { new: Some(NewTicket::New { addresses, ring }), .. } => {
                Ticket::new(ring.over(Settings::default()), addresses)?
            }
            SecretCommand::Ticket { data: Some(folder), .. } => connect::ticket_in(&folder)?,
            SecretCommand::Ticket { .. } => match global.source()? {
                Source::Ticket(ticket) => ticket,
                Source::Testnet(testnet) => testnet.ticket()?,
                Source::Node(folder) => connect::ticket_in(&folder)?,
            },
        };
        out.print(&json!({ "ticket": ticket.to_string() }), || &ticket)
    }
}

fn find_token(data: Option<PathBuf>, global: &Global) -> Result<String> {
    let path = match data.map_or_else(|| global.source(), |folder| Ok(Source::Node(folder))) {
        Ok(Source::Testnet(testnet)) => return Ok(testnet.token()?),
        Ok(Source::Node(folder)) => token_path(Some(&folder))?,
        Err(error) if !connect::home("token")?.exists() => bail!(error),
        _ => token_path(None)?,
    };
    ensure!(path.exists(), "there is no token in {}; start the node with --http", path.display());
    Ok(read_or_create_token(&path)?)
}
