//! A node's side of being run by a testnet: it reports to a file, and does not outlive a launch
//! that fails.

use std::{
    fs::File,
    io::{self, Read, Write},
    net::SocketAddr,
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use chordial::Node;
use serde_json::json;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Listening,
    Joined,
    Left,
}

/// While it is held, this process counts as alive.
pub struct Card(File);

impl Card {
    pub fn claim(path: &Path) -> io::Result<Card> {
        let file =
            File::options().write(true).create(true).truncate(false).mode(0o600).open(path)?;
        file.lock()?;
        file.set_len(0)?;
        // Until the testnet lets go of us with a byte, its end is ours too.
        std::thread::spawn(|| {
            if io::stdin().read_exact(&mut [0]).is_err() {
                std::process::exit(1);
            }
        });
        Ok(Card(file))
    }

    /// Adds a line. The last whole one counts.
    pub fn report(&self, node: &Node, http: Option<SocketAddr>, stage: Stage) -> io::Result<()> {
        let me = node.member();
        let line = json!({
            "pid": std::process::id(),
            "id": me,
            "addresses": me.direct_addresses().collect::<Vec<_>>(),
            "http": http,

            "joined": stage >= Stage::Joined,
            "left": stage == Stage::Left,
        });
        (&self.0).write_all(format!("{line}\n").as_bytes())
    }
}
