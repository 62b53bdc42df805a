//! Finds the ring that a command is meant for.

use std::{
    fs::File,
    io::{ErrorKind, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use chordial::{BadTicket, Node, Ticket};
use chordial_testnet::Testnet;

use crate::args::Global;

/// No ticket or config file comes near this.
const MAX_SMALL_FILE: u64 = 1 << 20;

/// Where the default node and the default testnet live.
pub fn home(name: &str) -> Result<PathBuf> {
    let home = dirs::data_local_dir()
        .context("there is no home folder; name a folder with --data or --testnet")?;
    Ok(home.join("chordial").join(name))
}

/// The text in `source` as UTF-8, whichever byte-order mark it starts with.
pub fn decoded(source: impl Read) -> impl Read {
    encoding_rs_io::DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(source)
}

pub fn read_small_file(path: &Path) -> Result<String> {
    let text = File::open(path)
        .and_then(|file| std::io::read_to_string(decoded(file.take(MAX_SMALL_FILE))));
    text.with_context(|| format!("cannot read {}", path.display()))
}

/// Unlike [`Path::exists`], this does not take a file that we may not look at for a missing one.
pub fn exists(path: &Path) -> Result<bool> {
    path.try_exists().with_context(|| format!("cannot read {}", path.display()))
}

/// `text` is a ticket, or the name of a file that holds one.
pub fn parse_ticket(text: &str) -> Result<Ticket> {
    let ticket = match text.parse() {
        Err(_) if Path::new(text).exists() => read_small_file(Path::new(text))?.parse(),
        // The text is not repeated, since it may be a mistyped secret.
        Err(BadTicket::NotATicket) => match Path::new(text).try_exists() {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                bail!("cannot read the file that --join names: {error}")
            }
            _ => bail!(
                "--join needs a ticket or an existing file that holds one; `chordial ticket` prints it"
            ),
        },
        parsed => parsed,
    };
    Ok(ticket.map_err(chordial::Error::from)?)
}

/// The ticket of the node that uses `folder`.
pub fn ticket_in(folder: &Path) -> Result<Ticket> {
    let path = folder.join("ticket");
    ensure!(
        exists(&path)?,
        "no node has used {}; start one with `chordial node`",
        folder.display()
    );
    Ok(read_small_file(&path)?.parse().map_err(chordial::Error::from)?)
}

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
        Ok(Testnet::open(std::env::current_exe()?, &self.testnet_folder()?)?)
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
        let testnet = match Testnet::open(std::env::current_exe()?, &self.testnet_folder()?) {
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
    pub async fn connect(&self) -> Result<Node> {
        let mut node = match self.source()? {
            Source::Testnet(testnet) => testnet.client().await?,
            Source::Ticket(ticket) => Node::builder().client(ticket).start().await?,
            Source::Node(folder) => Node::builder().client(ticket_in(&folder)?).start().await?,
        };
        node = self.timeout.map_or(node.clone(), |timeout| node.with_timeout(timeout));
        Ok(match &self.via {
            Some(peer) => node.via(node.find(peer).await?),
            None => node,
        })
    }
}
