//! The commands that change who may use a ring.

use std::{ffi::OsString, os::unix::ffi::OsStrExt};

use anyhow::{Result, ensure};
use chordial::{Grant, Rights, Text, Ticket, json, ring::Eviction};
use clap::Subcommand;
use serde_json::{Value, json};

use crate::{connect::Source, exit::Partly, global::Global, output::Out};

#[derive(Subcommand)]
pub enum TicketCommand {
    /// Make a ticket or an HTTP token that has only some rights, and print it this once
    Issue {
        name: String,
        /// observe, read, write, join or admin; each includes those before it
        #[arg(long)]
        rights: Rights,
        /// Hold reads and writes to the keys, groups and locks that start with this
        #[arg(long)]
        prefix: Option<OsString>,
        /// Make a token, which the HTTP API of every peer takes
        #[arg(long)]
        token: bool,
    },
    /// List the tickets and tokens that have been issued
    List,
    /// End a ticket or a token, and its links and watches
    Revoke { name: String },
    /// Replace the ring's first ticket after a leak, and print the new one
    Rotate,
}

impl TicketCommand {
    pub async fn run(self, global: &Global, out: &Out) -> Result<()> {
        let node = global.connect().await?;
        match self {
            TicketCommand::Issue { name, rights, prefix, token } => {
                ensure!(
                    prefix.as_ref().is_none_or(|prefix| !prefix.is_empty()),
                    "--prefix is empty; leave it out to cover all keys"
                );
                let grant = Grant::new(rights).within(prefix.unwrap_or_default().as_bytes());
                let (kind, secret) = if token {
                    ("token", node.issue_token(&name, grant).await?)
                } else {
                    ("ticket", node.issue_ticket(&name, grant).await?.to_string())
                };
                out.print(&json!({ "name": name, kind: secret }), || &secret)
            }
            TicketCommand::List => {
                let describe = |issued: chordial::ring::Issued| {
                    let kind = if issued.is_token { "token" } else { "ticket" };
                    let mut fields = json::object("prefix", &issued.grant.prefix);
                    fields.extend([
                        ("name".into(), issued.name.into()),
                        ("kind".into(), kind.into()),
                        ("rights".into(), issued.grant.rights.to_string().into()),
                        ("revoked".into(), issued.is_revoked.into()),
                    ]);
                    Value::from(fields)
                };
                let all: Vec<Value> = node.issued().await?.into_iter().map(describe).collect();
                out.table(&all, ["name", "kind", "rights", "prefix", "state"], |issued| {
                    let text = |name: &str| {
                        Text(issued[name].as_str().unwrap_or("(bytes)").as_bytes()).to_string()
                    };
                    let state = if issued["revoked"] == true { "revoked" } else { "valid" };
                    [text("name"), text("kind"), text("rights"), text("prefix"), state.into()]
                })
            }
            TicketCommand::Revoke { name } => {
                node.revoke(&name).await?;
                out.print(&json!({ "revoked": name }), || {
                    format!("{} is revoked", Text(name.as_bytes()))
                })
            }
            TicketCommand::Rotate => {
                hand_over(&node.rotate().await?, json!({}), global, out)?;
                out.note("this is the ring's first ticket now, and the old one no longer works. Members need nothing");
                Ok(())
            }
        }
    }
}

pub async fn evict(peer: &str, global: &Global, out: &Out) -> Result<()> {
    let node = global.connect().await?;
    let peer = node.find(peer).await?;
    let Eviction { ticket, revoked, .. } = node.evict(&peer).await?;
    hand_over(&ticket, json!({ "evicted": peer, "revoked": revoked }), global, out)?;
    for name in revoked {
        out.note(&format!(
            "the ticket {}, which {peer} had joined with, is revoked; issue another for new peers",
            Text(name.as_bytes())
        ));
    }
    out.note(&format!(
        "{peer} is evicted, and this is the ring's first ticket now. The old one, which {peer} may have kept, can no longer join \
         or administer. It reads and writes, so that clients go on, until `chordial ticket rotate`"
    ));
    Ok(())
}

/// Prints the ring's new first `ticket`, and lets a testnet know it.
fn hand_over(ticket: &Ticket, mut report: Value, global: &Global, out: &Out) -> Result<()> {
    report["ticket"] = ticket.to_string().into();
    out.print(&report, || ticket)?;
    if let Source::Testnet(testnet) = global.source()? {
        anyhow::Context::context(
            testnet.set_ticket(ticket),
            Partly("the testnet still has the old ticket".into()),
        )?;
    }
    Ok(())
}
