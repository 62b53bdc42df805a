//! The commands that print a ring's ticket and the token of the HTTP API.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use chordial::{Settings, Ticket, libp2p::Multiaddr};

use clap::Subcommand;
use serde_json::json;

use crate::{
    admin::tickets::TicketCommand,
    connect::Source,
    files,
    global::Global,
    output::Out,
    settings::RingSettings,
    token::{read_or_create_token, token_path},
};

#[derive(Subcommand)]
pub enum SecretCommand {
    /// Print the ticket that lets peers and clients into a ring, or issue and revoke others
    Ticket {
        /// That of the node that uses this folder, running or not
        #[arg(long, env = "CHORDIAL_DATA", value_name = "DIR")]
        data: Option<PathBuf>,
        /// The ring's first ticket, which has all rights, even if that node has joined with a named one
        #[arg(long, requires = "data")]
        first: bool,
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
        #[arg(required = true, value_name = "MULTIADDR", value_parser = crate::values::multiaddr)]
        addresses: Vec<Multiaddr>,
        #[command(flatten)]
        ring: RingSettings,
    },
    #[command(flatten)]
    Issued(TicketCommand),
}

impl SecretCommand {
    pub async fn run(self, global: &Global, out: &Out) -> Result<()> {
        let ticket = match self {
            SecretCommand::Ticket { data: Some(folder), new: Some(_), .. }
                if std::env::var_os("CHORDIAL_DATA").is_none_or(|default| default != folder) =>
            {
                bail!("--data goes only with a plain `chordial ticket`; name the ring with --join")
            }
            SecretCommand::Token { data } => {
                let token = find_token(data, global)?;
                return out.print(&json!({ "token": token }), || &token);
            }
            SecretCommand::Ticket { new: Some(NewTicket::New { addresses, ring }), .. } => {
                Ticket::new(ring.over(Settings::default()), addresses)?
            }
            SecretCommand::Ticket { new: Some(NewTicket::Issued(command)), .. } => {
                return command.run(global, out).await;
            }
            SecretCommand::Ticket { data: Some(folder), first: true, .. }
                if files::exists(&folder.join("first-ticket"))? =>
            {
                files::read_small_file(&folder.join("first-ticket"))?
                    .parse()
                    .map_err(chordial::Error::from)?
            }
            SecretCommand::Ticket { data: Some(folder), .. } => files::ticket_in(&folder)?,
            SecretCommand::Ticket { .. } => match global.source()? {
                Source::Ticket(ticket) => ticket,
                Source::Testnet(testnet) => testnet.ticket()?,
                Source::Node(folder) => files::ticket_in(&folder)?,
            },
        };
        out.print(&json!({ "ticket": ticket.to_string() }), || &ticket)
    }
}

fn find_token(data: Option<PathBuf>, global: &Global) -> Result<String> {
    let path = match data.map_or_else(|| global.source(), |folder| Ok(Source::Node(folder))) {
        Ok(Source::Testnet(testnet)) => return Ok(testnet.token()?),
        Ok(Source::Node(folder)) => token_path(Some(&folder))?,
        Err(error) if !files::home("token")?.exists() => {
            bail!("{error}. For a node with a folder of its own, give `--data DIR`")
        }
        _ => token_path(None)?,
    };
    ensure!(
        files::exists(&path)?,
        "there is no token in {}; start the node with --http",
        path.display()
    );
    read_or_create_token(&path).with_context(|| format!("cannot read {}", path.display()))
}
