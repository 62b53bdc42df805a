//! A peer's options, from flags, the environment and a config file.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    str::FromStr,
    time::Duration,
};

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use chordial::{
    Builder, Id, Node, Notation, Settings,
    libp2p::{Multiaddr, multiaddr::Protocol},
    testing::Slowness,
};
use clap::Args;
use serde::Deserialize;

use crate::{
    files,
    global::Global,
    otlp,
    settings::RingSettings,
    values::{Rate, multiaddr, parsed},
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
    pub(super) memory: bool,
    /// Store nothing and take no place in the ring: with --http, a gateway
    #[arg(long, env = "CHORDIAL_CLIENT", value_parser = clap::builder::BoolishValueParser::new())]
    pub(super) client: bool,
    /// Listen here, such as /ip4/0.0.0.0/tcp/4000 or /ip4/0.0.0.0/udp/4000/quic-v1 [default: a free
    /// port, on loopback unless the ticket points to other hosts]
    #[arg(long, env = "CHORDIAL_LISTEN", value_delimiter = ',', value_name = "MULTIADDR")]
    #[arg(value_parser = multiaddr)]
    listen: Vec<Multiaddr>,
    /// Have others dial this address in place of those
    #[arg(long, env = "CHORDIAL_ANNOUNCE", value_delimiter = ',', value_name = "MULTIADDR")]
    #[arg(value_parser = multiaddr)]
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
    /// Found the ring of a ticket from `ticket new`, once the nodes at most of its addresses agree that
    /// there is none
    #[arg(long, env = "CHORDIAL_FOUND_IF_NEW", value_parser = clap::builder::BoolishValueParser::new())]
    pub(super) found_if_new: bool,
    /// Refuse puts once it stores this much, such as 100GiB
    #[arg(long, env = "CHORDIAL_CAPACITY", value_name = "BYTES")]
    capacity: Option<ByteSize>,
    /// Memory for caching the data folder [default: 32MiB]
    #[arg(long, env = "CHORDIAL_CACHE", value_name = "BYTES")]
    cache: Option<ByteSize>,
    /// Bytes a second that it may copy to other peers, or "off" [default: 8MiB]
    #[arg(long, env = "CHORDIAL_THROTTLE", value_name = "RATE")]
    #[serde(deserialize_with = "parsed")]
    pub(super) throttle: Option<Rate>,
    /// Keep at most this many links to other peers, and reach the rest through those [default: 512]
    #[arg(long, env = "CHORDIAL_MAX_LINKS", value_name = "N")]
    max_links: Option<usize>,
    /// Serve the HTTP API and the dashboard at IP:PORT, or at PORT on loopback
    #[arg(long, env = "CHORDIAL_HTTP", value_name = "ADDR")]
    #[serde(deserialize_with = "parsed")]
    pub(super) http: Option<HttpAddress>,
    /// The file with the HTTP token, made if missing [default: "token" in the data folder]
    #[arg(long, env = "CHORDIAL_TOKEN_FILE", value_name = "FILE")]
    pub(super) token_file: Option<PathBuf>,
    /// Log one JSON object per line
    #[arg(long, env = "CHORDIAL_LOG_JSON", value_parser = clap::builder::BoolishValueParser::new())]
    pub(super) log_json: bool,
    /// Read these options from a TOML file, with ring settings under [ring]
    #[arg(long, env = "CHORDIAL_CONFIG", value_name = "FILE")]
    #[serde(skip)]
    config: Option<PathBuf>,
    /// For a testnet: report to this file, obey its faults, and exit if standard input closes
    /// before a byte comes
    #[arg(long, hide = true)]
    #[serde(skip)]
    pub(super) card: Option<PathBuf>,
    /// For a testnet: add this to each round trip
    #[arg(long, hide = true, requires = "card", value_parser = humantime::parse_duration)]
    #[serde(skip)]
    delay: Option<Duration>,
    /// For a testnet: take this position
    #[arg(long, hide = true, requires = "card", value_parser = |hex: &str| Notation::default().parse(hex))]
    #[serde(skip)]
    at: Vec<Id>,
    /// For a testnet: wait to be told whom to found the ring with
    #[arg(long, hide = true, requires = "card")]
    #[serde(skip)]
    pub(super) await_founders: bool,
    #[arg(skip)]
    pub(super) join: Option<String>,
    #[arg(skip)]
    pub(super) otlp: Option<String>,
    #[command(flatten)]
    pub(super) ring: RingSettings,
}

#[derive(Clone, Copy)]
pub(super) struct HttpAddress(pub SocketAddr);

impl FromStr for HttpAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<HttpAddress, Self::Err> {
        let port = text.trim_start_matches("localhost").trim_start_matches(':').parse::<u16>();
        let address = port.map(|port| ([127, 0, 0, 1], port).into()).or_else(|_| text.parse());
        address.map(HttpAddress).map_err(|_| "expected a port, or IP:PORT")
    }
}

impl NodeArgs {
    /// These options over those of the config file, and the settings that both give.
    pub(super) fn with_config(self, global: &Global) -> Result<(NodeArgs, Settings)> {
        let file = self.config.as_deref().map(read_config).transpose()?.unwrap_or_default();
        let settings = self.ring.over(file.ring.over(Settings::default()));
        let either = |given: Vec<Multiaddr>, filed| if given.is_empty() { filed } else { given };
        let merged = NodeArgs {
            memory: self.memory || file.memory && self.data.is_none(),
            client: self.client || file.client,
            data: self.data.or(file.data),
            listen: either(self.listen, file.listen),
            announce: either(self.announce, file.announce),
            name: self.name.or(file.name),
            weight: self.weight.or(file.weight),
            zone: self.zone.or(file.zone),
            replace: self.replace.or(file.replace),
            found_if_new: self.found_if_new || file.found_if_new,
            capacity: self.capacity.or(file.capacity),
            cache: self.cache.or(file.cache),
            throttle: self.throttle.or(file.throttle),
            max_links: self.max_links.or(file.max_links),
            http: self.http.or(file.http),
            token_file: self.token_file.or(file.token_file),
            log_json: self.log_json || file.log_json,
            join: global.join.clone().or(file.join),
            otlp: global.otlp.clone().or(file.otlp),
            ring: if self.ring.is_given() { self.ring } else { file.ring },
            ..self
        };
        Ok((merged, settings))
    }

    pub(super) fn folder(&self) -> Result<Option<PathBuf>> {
        (!self.memory && (!self.client || self.data.is_some()))
            .then(|| self.data.clone().map_or_else(|| files::home("node"), Ok))
            .transpose()
    }

    /// Others may know such a node as a member of a ring, so it must not found one by accident.
    fn has_a_fixed_address(&self) -> bool {
        let is_fixed_port = |part| matches!(part, Protocol::Tcp(1..) | Protocol::Udp(1..));
        !self.announce.is_empty() || self.listen.iter().flatten().any(is_fixed_port)
    }

    pub(super) fn builder(&self, settings: Settings) -> Result<Builder> {
        fn with<T>(
            builder: Builder,
            values: impl IntoIterator<Item = T>,
            set: fn(Builder, T) -> Builder,
        ) -> Builder {
            values.into_iter().fold(builder, set)
        }
        otlp::start(self.otlp.as_deref())?;
        let mut builder =
            otlp::traced(Node::builder()).settings(settings).join_timeout(Duration::MAX);
        if !self.at.is_empty() {
            builder = builder.positions(self.at.clone());
        }
        ensure!(
            !self.client || self.join.is_some() && self.http.is_some(),
            "--client needs --join and --http"
        );
        let enter = if self.client { Builder::client } else { Builder::join };
        builder = with(builder, self.join.as_deref().map(files::parse_ticket).transpose()?, enter);
        if self.has_a_fixed_address() {
            builder = builder.never_found();
        }
        if self.await_founders {
            builder = builder.await_founders();
        }
        if self.found_if_new {
            builder = builder.found_if_new();
        }
        if self.card.is_some() {
            let delay = self.delay.unwrap_or_default();
            builder = builder.obey_faults().slow(Slowness { delay, ..Slowness::default() });
        }
        builder = with(builder, self.folder()?, Builder::data);
        builder = with(builder, self.listen.clone(), Builder::listen);
        builder = with(builder, self.announce.clone(), Builder::announce);
        builder = with(builder, self.name.clone(), Builder::name);
        builder = with(builder, self.max_links, Builder::max_links);
        builder = with(builder, self.weight, Builder::weight);
        builder = with(builder, self.zone.clone(), Builder::zone);
        builder = with(builder, self.replace.clone(), Builder::replace);
        builder = with(builder, self.capacity.map(|size| size.0), Builder::capacity);
        Ok(with(builder, self.cache.map(|size| size.0), Builder::cache))
    }
}

fn read_config(path: &Path) -> Result<NodeArgs> {
    let text = files::read_small_file(path)?;
    // The library's own message quotes the line, which may be the one with the ticket.
    toml::from_str(&text).map_err(|error: toml::de::Error| {
        let line = error.span().map_or(1, |span| text[..span.start].matches('\n').count() + 1);
        anyhow::anyhow!("{}, line {line}: {}", path.display(), error.message())
    })
}
