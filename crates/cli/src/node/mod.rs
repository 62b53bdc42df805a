//! Running a peer.

mod http;
mod options;

use std::{
    io::{self, Read},
    net::SocketAddr,
};

use anyhow::{Context, Result};
use chordial::Node;
use chordial_testnet::{Card, read_or_create_token};
use serde_json::json;
use tokio::net::TcpListener;

pub use self::options::{NodeArgs, multiaddr, parsed};
use self::{http::Http, options::HttpAddress};
use crate::{
    admin::Rate,
    args::Global,
    logs,
    output::{self, Out},
    secrets::token_path,
    signals::Signals,
};

pub async fn run(args: NodeArgs, global: &Global, out: Out) -> Result<()> {
    let card_file = args.card.as_deref().map(Card::claim).transpose()?;
    if card_file.is_some() {
        // Until the testnet lets go of us with a byte, its end is ours too.
        std::thread::spawn(|| {
            if io::stdin().read_exact(&mut [0]).is_err() {
                std::process::exit(1);
            }
        });
    }
    let (args, settings) = args.with_config(global.join.clone())?;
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
            "the ring's settings were fixed by its founder, so those given here are ignored"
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

    let report = |joined, left| {
        let me = node.member();
        let ticket = node.ticket().to_string();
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
    let ended = tokio::select! {
        ended = serve => Some(ended.inspect(|()| tracing::info!("left the ring"))),
        () = signals.stop() => None,
    };
    let Some(ended) = ended else {
        tracing::info!("stopping; signal again to exit at once");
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

/// Standard output often ends up in a log, so the ticket goes there only if it is nowhere else.
fn announce(node: &Node, args: &NodeArgs, http: Option<SocketAddr>, out: Out) -> Result<()> {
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
