//! What a join or a leave has moved, and from whom to whom.

use std::time::Duration;

use anyhow::Result;
use chordial::{
    Bytes, Id, Notation, Text,
    ring::{Move, Ring},
};
use futures::TryStreamExt;
use itertools::Itertools;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    client::Client,
    output::{self, Out, count, list},
};

/// How long to wait for copies that are under way. Large ones go on in the background.
const PATIENCE: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(20);
/// Keys are named if the ring has at most this many copies, and each line at most so many keys.
const SMALL_RING: u64 = 300;
const MOST_NAMED: usize = 8;

/// All that one peer has passed to another.
#[derive(Serialize)]
struct Handover {
    giver: String,
    taker: String,
    ranges: Vec<[String; 2]>,
    /// Of the ring.
    share: f64,
    keys: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    key_names: Vec<String>,
    #[serde(skip)]
    ids: String,
}

#[derive(Default)]
pub struct Moved {
    handovers: Vec<Handover>,
    notation: Notation,
    unfinished: Option<String>,
}

/// A peer joins or leaves whether or not the ring can be looked at, so this gives no error.
pub async fn look(client: &impl Client) -> Option<Ring> {
    Some(client.audit().await.ok()?.0)
}

pub async fn since(client: &impl Client, before: Option<Ring>) -> Moved {
    let start = client.now();
    while client.now() - start < PATIENCE && client.ring().await.is_ok_and(|ring| ring.is_moving())
    {
        client.sleep(FIRST_PAUSE.max((client.now() - start) / 2)).await;
    }
    let Some((before, after)) = before.zip(look(client).await) else { return Moved::default() };
    let notation = after.settings().notation();
    let unfinished = after.is_moving().then(|| {
        output::transfers(&after).unwrap_or_else(|| "some ranges have yet to move".into())
    });
    let mut keys = Vec::new();
    let copies: u64 = after.peers().iter().map(|peer| peer.keys).sum();
    if (1..=SMALL_RING).contains(&copies) && !after.is_blocked() {
        keys = client.keys(crate::client::Key::plain(b"")).try_collect().await.unwrap_or_default();
        keys.sort();
    }
    let moves = after.moves_since(&before);
    let by_pair = moves.iter().into_group_map_by(|one| (one.from.to_string(), one.to.to_string()));
    let handovers = by_pair
        .into_iter()
        .sorted_by_key(|((giver, taker), _)| {
            (taker.len(), taker.clone(), giver.len(), giver.clone())
        })
        .map(|(pair, moves)| Handover::new(pair, &moves, &keys, notation));
    Moved { handovers: handovers.collect(), notation, unfinished }
}

impl Handover {
    fn new(
        (giver, taker): (String, String),
        moves: &[&Move],
        keys: &[Bytes],
        notation: Notation,
    ) -> Handover {
        let ranges = || moves.iter().map(|one| one.range);
        let share: f64 = ranges().map(|range| range.turns()).sum();
        let ids = match notation.number(Id::MAX) {
            Some(_) => format!("ids {}", list(ranges().map(|range| notation.range(range)))),
            None => {
                format!("{}, {:.1}% of the ring", count(moves.len() as u64, "range"), 100.0 * share)
            }
        };
        let moved = keys.iter().filter(|key| ranges().any(|range| range.contains(Id::of(key))));
        let mut key_names = moved.map(|key| Text(key).to_string()).collect_vec();
        if key_names.len() > MOST_NAMED {
            key_names.clear();
        }
        Handover {
            giver,
            taker,
            ranges: ranges()
                .map(|range| [range.first(), range.last()].map(|id| id.to_string()))
                .collect(),
            share,
            keys: moves.iter().map(|one| one.keys).sum(),
            key_names,
            ids,
        }
    }

    fn describe(&self) -> String {
        let Handover { giver, taker, keys, key_names, ids, .. } = self;
        let names =
            if key_names.is_empty() { String::new() } else { format!(": {}", list(key_names)) };
        format!("  {giver} → {taker}: {ids}, {}{names}", count(*keys, "key"))
    }
}

impl Moved {
    /// Prints a command's `result` or its `headline`, with these moves.
    pub fn print(&self, mut result: Value, headline: String, out: &Out) -> Result<()> {
        result["moved"] = json!(self.handovers);
        let lines = self.handovers.iter().map(Handover::describe);
        out.in_notation(self.notation)
            .print(&result, || [headline].into_iter().chain(lines).join("\n"))?;
        if let Some(unfinished) = &self.unfinished {
            out.note(unfinished);
        }
        Ok(())
    }
}
