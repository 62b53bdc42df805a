//! Finds the ring that a command is meant for.

use std::{fs::File, path::PathBuf};

use anyhow::{Result, bail};
use chordial::{Builder, Node, Ticket};
use chordial_testnet::Testnet;

use crate::{
    client::Aimed,
    files::{exists, home, parse_ticket, ticket_in},
    global::Global,
    otlp,
    stage::Stage,
};

/// Where a command's ring was found.
pub enum Source {
    Ticket(Ticket),
    Testnet(Testnet),
    Node(PathBuf),
}

impl Global {
    pub fn testnet_folder(&self) -> Result<PathBuf> {
        self.testnet.clone().map_or_else(|| home("testnet"), Ok)
    }

    pub fn open_testnet(&self) -> Result<Testnet> {
        Ok(Testnet::open(crate::program()?, &self.testnet_folder()?)?)
    }

    pub fn source(&self) -> Result<Source> {
        if let Some(ticket) = &self.join {
            return parse_ticket(ticket).map(Source::Ticket);
        }
        if self.testnet.is_some() {
            return self.open_testnet().map(Source::Testnet);
        }
        let node = home("node")?;
        // A running node holds a lock on this file.
        let node_runs =
            File::open(node.join("format")).is_ok_and(|file| file.try_lock_shared().is_err());
        let testnet = match Testnet::open(crate::program()?, &self.testnet_folder()?) {
            Err(chordial_testnet::Error::NoTestnet(_)) => None,
            Err(_) if node_runs => None,
            opened => Some(opened?),
        };
        match testnet {
            Some(testnet) if node_runs && testnet.is_running() => bail!(
                "both the default testnet and a local node are running; choose with `--testnet {}` or `--join {}`",
                testnet.folder().display(),
                node.join("ticket").display()
            ),
            Some(testnet) if !node_runs => Ok(Source::Testnet(testnet)),
            _ if exists(&node.join("ticket"))? => Ok(Source::Node(node)),
            _ => bail!(
                "there is no ring to talk to; start one with `chordial testnet up` or `chordial node`, or give `--join TICKET`"
            ),
        }
    }

    /// A client of the ring, which goes through `--via` if that was given.
    pub async fn connect(&self) -> Result<Aimed<Node>> {
        otlp::start(self.otlp.as_deref())?;
        let node = match self.source()? {
            Source::Testnet(testnet) => Stage::client(&testnet).await?,
            Source::Ticket(ticket) => start_client(Node::builder().client(ticket)).await?,
            Source::Node(folder) => {
                start_client(Node::builder().client(ticket_in(&folder)?)).await?
            }
        };
        Aimed::new(node, self.via.as_deref(), self.timeout).await
    }
}

/// Its requests continue the trace of the script or the job that has started this process.
pub async fn start_client(builder: Builder) -> Result<Node> {
    let node = otlp::traced(builder).start().await?;
    Ok(std::env::var("TRACEPARENT").map_or(node.clone(), |parent| node.with_traceparent(&parent)))
}
