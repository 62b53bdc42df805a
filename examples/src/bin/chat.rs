//! A chat room with no server. The first to come prints a ticket, and the others join with it:
//!
//! ```sh
//! chat NAME [TICKET]
//! ```
//!
//! One group has who is there and what was said in the last hour, so one watch gives both.

use std::time::Duration;

use anyhow::{Context, Result};
use chordial::{GroupChange, Node, Text};
use tokio::io::{AsyncBufReadExt, BufReader};

const KEPT_FOR: Duration = Duration::from_hours(1);

#[tokio::main]
async fn main() -> Result<()> {
    let mut args = std::env::args().skip(1);
    let name = args.next().context("give a name, and to join a room its ticket")?;
    // People close laptops, so whoever is left goes on without them.
    let builder = Node::builder().forget_after(Duration::from_secs(5));
    let node = match args.next() {
        Some(ticket) => builder.join(ticket.parse()?).start().await?,
        None => builder.start().await.inspect(|node| println!("{}", node.ticket()))?,
    };

    let room = node.group("room");
    let _presence = room.announce(format!("here/{name}"), "").await?;
    let mut changes = room.watch().await?;
    let mut typed = BufReader::new(tokio::io::stdin()).lines();
    for number in 0u64.. {
        tokio::select! {
            change = changes.next() => show(change.context("the node has stopped")?),
            line = typed.next_line() => {
                let Some(line) = line? else { break };
                let key = format!("said/{}/{number}", node.member().id);
                if let Err(error) = room.put(key, format!("{name}: {line}")).ttl(KEPT_FOR).await {
                    eprintln!("{error}");
                }
            }
        }
    }
    Ok(node.stop().await?)
}

fn show(mut change: GroupChange) {
    // A snapshot comes in the order of its keys, and versions have that of the writes.
    change.put.sort_by_key(|entry| entry.version);
    for entry in &change.put {
        match entry.key.strip_prefix(b"here/") {
            Some(name) => println!("* {} is here", Text(name)),
            None => println!("{}", Text(&entry.value)),
        }
    }
    for name in change.deleted.iter().filter_map(|key| key.strip_prefix(b"here/")) {
        println!("* {} has left", Text(name));
    }
}
