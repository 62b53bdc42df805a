//! Running a peer.

mod card;
mod http;
mod options;

use std::net::SocketAddr;

use anyhow::{Context, Result};
use chordial::{Error, Node};
use sd_notify::NotifyState;
use serde_json::json;
use tokio::net::TcpListener;

pub use self::options::NodeArgs;
use self::{
    card::{Card, Stage},
    http::Http,
    options::HttpAddress,
};
use crate::{
    advice,
    global::Global,
    logs,
    output::{self, Out},
    signals::Signals,
    token::{read_or_create_token, token_path},
    values::Rate,
};

pub async fn run(args: NodeArgs, global: &Global, out: &Out) -> Result<()> {
    let card = args.card.as_deref().map(Card::claim).transpose()?;
    let (args, settings) = args.with_config(global)?;
    let _log = logs::start_lossy("warn,chordial=info", args.log_json);
    let mut signals = Signals::catch()?;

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
            "the ring has settings of its own, so those given here are ignored; `chordial settings set` changes them"
        );
    }
    let mut gateway = Http::default();
    if let Some(listener) = listener {
        let path =
            args.token_file.clone().map_or_else(|| token_path(args.folder()?.as_deref()), Ok)?;
        let token = read_or_create_token(&path).with_context(|| path.display().to_string())?;
        tracing::info!(
            "serving HTTP at http://{}, with the token in {}",
            listener.local_addr()?,
            path.display()
        );
        gateway = Http::serve(&node, &token, listener);
    }

    let report = |stage| card.iter().try_for_each(|card| card.report(&node, http, stage));
    let serve = async {
        report(Stage::Listening)?;
        let me = node.member();
        if !args.client {
            tracing::info!("{me} ({}) listens at {}", me.id, output::list(me.direct_addresses()));
        }
        if args.found_if_new || args.await_founders {
            node.joined().await?;
        } else {
            joined(&node).await?;
        }
        if let Some(Rate(rate)) = args.throttle.filter(|_| !args.client) {
            node.limit_transfers(&node.member(), rate).await?;
        }
        report(Stage::Joined)?;
        tracing::info!("joined the ring");
        tell_systemd(NotifyState::Ready);
        announce(&node, &args, http, out)?;
        node.ended().await?;
        Ok::<_, anyhow::Error>(report(Stage::Left)?)
    };
    let ended = tokio::select! {
        ended = serve => Some(ended.inspect(|()| tracing::info!("left the ring"))),
        _ = signals.stop() => None,
    };
    let Some(ended) = ended else {
        tracing::info!("stopping; signal again to exit at once");
        tell_systemd(NotifyState::Stopping);
        return tokio::select! {
            stopped = gateway.stop_before(node.stop()) => Ok(stopped?),
            () = signals.insist() => Ok(()),
        };
    };
    tokio::select! {
        () = gateway.stop() => {}
        () = signals.insist() => {}
    }
    ended
}

/// Under any other supervisor it does nothing.
fn tell_systemd(state: NotifyState) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!(%error, "cannot tell systemd how this node stands");
    }
}

async fn joined(node: &Node) -> chordial::Result<()> {
    let advise = async {
        // It is refused only after some seconds.
        if let Err(Error::NotFounded | Error::NoRing { .. }) = node.lookup("").await {
            tracing::warn!("{}", advice::FOUND);
        }
        std::future::pending().await
    };
    tokio::select! {
        joined = node.joined() => joined,
        never = advise => never,
    }
}

/// Standard output often ends up in a log, so the ticket goes there only if it is nowhere else.
fn announce(node: &Node, args: &NodeArgs, http: Option<SocketAddr>, out: &Out) -> Result<()> {
    let me = node.member();
    let ticket = (args.memory && args.join.is_none()).then(|| node.ticket().to_string());
    let report = json!({
        "id": me,
        "name": me.name,
        "addresses": me.addresses,
        "http": http.map(|a| format!("http://{a}")),
        "ticket": ticket,
    });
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
