//! The small files that commands read: tickets, tokens, config files and scripts.

use std::{
    fs::File,
    io::{ErrorKind, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use chordial::{BadTicket, Ticket};

/// No ticket, config file or script comes near this.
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
    let unreadable = || format!("cannot read {}", path.display());
    let mut bytes = Vec::new();
    let file = File::open(path).with_context(unreadable)?;
    file.take(MAX_SMALL_FILE + 1).read_to_end(&mut bytes).with_context(unreadable)?;
    ensure!(bytes.len() as u64 <= MAX_SMALL_FILE, "{} is over the limit of 1 MiB", path.display());
    std::io::read_to_string(decoded(&bytes[..])).with_context(unreadable)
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
        "no node has used {0}; start one with `chordial node --data {0}`",
        folder.display()
    );
    Ok(read_small_file(&path)?.parse().map_err(chordial::Error::from)?)
}
