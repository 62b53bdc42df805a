//! Where a key lives, and how a lookup gets there.

use std::{fmt, time::Duration};

use chordial_core::{Leg, Op, Outcome, SentBy, TableEntry, View, turns};
use itertools::Itertools;
use serde::Serialize;

use super::caller::{Caller, mismatched};
use crate::{Epoch, Error, Id, Member, Range, Result, serialize, timings};

/// Who holds a key.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Location {
    /// The key's place on the ring.
    #[serde(serialize_with = "serialize::display")]
    pub key_id: Id,
    /// The replica that orders its writes.
    pub owner: Member,
    /// All its replicas, the owner first.
    pub replicas: Vec<Member>,
    /// The range that it is in.
    #[serde(serialize_with = "serialize::range")]
    pub range: Range,
    /// That range's epoch.
    #[serde(serialize_with = "serialize::display")]
    pub epoch: Epoch,
}

/// The record of one real lookup. It displays as a table.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Trace {
    /// The id under which peers log a cold lookup.
    pub request: Option<String>,
    /// The key's place on the ring.
    #[serde(serialize_with = "serialize::display")]
    pub key_id: Id,
    /// Where the lookup started.
    pub start: Member,
    /// One for each message, up to the one that reached the owner.
    pub hops: Vec<Hop>,
    /// The key's owner.
    pub owner: Member,
    /// Its replicas, or none if its range does not answer.
    pub replicas: Vec<Member>,
}

/// One message of a lookup.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Hop {
    /// The peer that it went to.
    pub peer: Member,
    /// That peer's name.
    pub name: String,
    /// The position that it aimed at.
    #[serde(serialize_with = "serialize::display")]
    pub position: Id,
    /// The entry that chose it.
    #[serde(serialize_with = "serialize::display")]
    pub by: By,
    /// The distance from there to the key, as a fraction of the ring.
    pub left: f64,
    /// There and back, with any timeouts and without the later hops.
    #[serde(rename = "ms", serialize_with = "serialize::millis")]
    pub time: Duration,
    /// The peers that were tried first and did not take the lookup.
    pub timeouts: Vec<Member>,
}

/// What chose a hop.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum By {
    /// This entry of a successor list, counted from 1.
    Successor(usize),
    /// This entry of a predecessor list, counted from 1.
    Predecessor(usize),
    /// The finger that aims this fraction of the ring away; negative is counterclockwise.
    Finger(f64),
    /// Another position of a peer that is known through a list or a finger.
    FreeFinger,
    /// A cached view.
    Cache,
    /// The view that the last peer sent in place of an answer.
    Redirect,
}

impl By {
    fn entry(entry: TableEntry) -> By {
        match entry {
            TableEntry::Successor(rank) => By::Successor(rank),
            TableEntry::Predecessor(rank) => By::Predecessor(rank),
            TableEntry::Finger(turns) => By::Finger(turns),
            TableEntry::FreeFinger => By::FreeFinger,
        }
    }

    /// `None` if it took a whole lookup.
    fn sender(by: SentBy) -> Option<By> {
        match by {
            SentBy::Lookup => None,
            SentBy::Cache => Some(By::Cache),
            SentBy::Redirect => Some(By::Redirect),
        }
    }
}

impl fmt::Display for By {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            By::Successor(rank) => write!(f, "successor {rank}"),
            By::Predecessor(rank) => write!(f, "predecessor {rank}"),
            By::Finger(turns) => {
                let sign = if turns < 0.0 { '-' } else { '+' };
                write!(f, "finger {sign}1/{:.0}", 1.0 / turns.abs())
            }
            By::FreeFinger => f.write_str("free finger"),
            By::Cache => f.write_str("cache"),
            By::Redirect => f.write_str("redirect"),
        }
    }
}

/// Makes lookups for their own sake.
pub(crate) struct Tracer<'a>(pub &'a Caller);

impl Tracer<'_> {
    pub async fn lookup(&self, key_id: Id) -> Result<Location> {
        let (view, _) = self.locate(key_id).await?;
        let replicas = self.0.driver().members(view.replicas.clone());
        Ok(Location {
            key_id,
            owner: replicas[0].clone(),
            replicas,
            range: view.range,
            epoch: view.epoch,
        })
    }

    pub async fn trace(&self, key_id: Id) -> Result<Trace> {
        let (caller, permit) = (self.0, self.0.admit(1, 0).await?);
        let (request, found) = caller.driver().trace(key_id, caller.via().map(|via| via.peer))?;
        let unanswered = || caller.via().cloned().map_or(Error::TimedOut, Error::Unreachable);
        let found =
            tokio::time::timeout(caller.timeout(), found).await.map_err(|_| Error::TimedOut)?;
        let found = found.map_err(|_| Error::Stopped)?.ok_or_else(unanswered)?;
        drop(permit);

        let hop = |hop: &chordial_core::Hop| {
            self.hop(key_id, hop.to.peer, hop.to.id, By::entry(hop.by), hop.time, &hop.timed_out)
        };
        let mut hops: Vec<Hop> = found.path.iter().map(hop).collect();
        let located =
            Tracer(&caller.with_timeout(timings::TRACE_REPLICAS)).locate(key_id).await.ok();
        // While a range is on its way to a joiner, the joiner sends requests on to its holder.
        if let Some((view, route)) =
            located.as_ref().filter(|(view, _)| view.owner() != found.owner.peer)
        {
            let time = route.last().map_or(Duration::ZERO, |leg| leg.time);
            hops.push(self.hop(key_id, view.owner(), view.range.last(), By::Redirect, time, &[]));
        }
        let replicas = self
            .0
            .driver()
            .members(located.into_iter().flat_map(|(view, _)| view.replicas.clone()));
        let [start, reached] =
            self.0.driver().members([found.start, found.owner.peer]).try_into().expect("two peers");
        let owner = replicas.first().cloned().unwrap_or(reached);
        Ok(Trace { request: Some(request.to_string()), key_id, start, hops, owner, replicas })
    }

    pub async fn trace_warm(&self, key_id: Id) -> Result<Trace> {
        self.locate(key_id).await?;
        let (view, route) = self.locate(key_id).await?;
        let start = self.0.via().cloned().unwrap_or_else(|| self.0.driver().me());
        let hop = |leg: &Leg| {
            Some(self.hop(key_id, leg.to, view.range.last(), By::sender(leg.by)?, leg.time, &[]))
        };
        let Some(hops) = route
            .iter()
            .skip_while(|leg| leg.to == start.peer && leg.by != SentBy::Lookup)
            .map(hop)
            .collect()
        else {
            return self.trace(key_id).await;
        };
        let replicas = self.0.driver().members(view.replicas.clone());
        Ok(Trace { request: None, key_id, start, hops, owner: replicas[0].clone(), replicas })
    }

    async fn locate(&self, id: Id) -> Result<(View, Vec<Leg>)> {
        match self.0.request(id, Op::Locate).await? {
            Outcome::Located { view, route } => Ok((view, route)),
            other => Err(mismatched(&other)),
        }
    }

    fn hop(
        &self,
        key: Id,
        to: chordial_core::Peer,
        position: Id,
        by: By,
        time: Duration,
        timed_out: &[chordial_core::Peer],
    ) -> Hop {
        let mut timeouts = self.0.driver().members(timed_out.iter().copied().chain([to]));
        let peer = timeouts.pop().expect("the last is the hop's own");
        Hop {
            name: peer.name.clone(),
            peer,
            position,
            by,
            left: turns(position.distance(key)),
            time,
            timeouts,
        }
    }
}

impl fmt::Display for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "key {:.8} from {}", self.key_id, self.start)?;
        self.request.iter().try_for_each(|request| write!(f, " (request {request})"))?;
        let width = self.hops.iter().map(|hop| hop.peer.to_string().len()).fold(4, usize::max);
        if !self.hops.is_empty() {
            write!(
                f,
                "\n  hop  {:width$}  position  {:16}  {:>9}  {:>9}",
                "peer", "chosen by", "ring left", "time"
            )?;
        }
        for (number, Hop { peer, position, by, left, time, timeouts, .. }) in (1..).zip(&self.hops)
        {
            let by = by.to_string();
            let left = 100.0 * left;
            let ms = 1000.0 * time.as_secs_f64();
            write!(
                f,
                "\n  {number:>3}  {peer:width$}  {position:.8}  {by:16}  {left:>8.3}%  {ms:>6.2} ms"
            )?;
            if !timeouts.is_empty() {
                write!(f, "  (detour: no answer from {})", timeouts.iter().join(", "))?;
            }
        }
        match self.replicas.as_slice() {
            [] => write!(f, "\nowner {}, whose range does not answer", self.owner),
            replicas => {
                write!(f, "\nowner {}, replicas {}", self.owner, replicas.iter().join(", "))
            }
        }
    }
}
