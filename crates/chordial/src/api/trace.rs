//! Where a key lives, and how a lookup gets there.

use std::{fmt, time::Duration};

use chordial_core::{
    Answer, Leg, LookupResult, Op, Outcome, Peer, Query, RequestId, SentBy, SpanContext,
    TableEntry, Target, View, report::Detail, turns,
};
use futures::FutureExt;
use itertools::Itertools;
use serde::Serialize;

use super::caller::{Caller, mismatched};
use crate::{
    Epoch, Error, Id, Member, Notation, Range, Result,
    member::Names,
    serialize,
    spans::{Span, Step},
    timings,
};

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
    /// The key's owner. If there are no `replicas`, this is only where the lookup ended.
    pub owner: Member,
    /// Its replicas, or none if its range does not answer.
    pub replicas: Vec<Member>,
    /// If a get or a put was followed: each peer's part in that, the asker's last.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<Span>,
    #[serde(skip)]
    notation: Notation,
}

/// One message of a lookup.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Hop {
    /// The peer that it went to.
    pub peer: Member,
    /// That peer's name.
    pub name: String,
    /// The position that it left, unless the cache chose it.
    #[serde(serialize_with = "serialize::optional")]
    pub from: Option<Id>,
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
    /// The relay that passed it on, unless the link was direct.
    pub through: Option<Member>,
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
            By::Finger(turns) => write!(f, "finger {}", Notation::default().offset(turns)),
            By::FreeFinger => f.write_str("free finger"),
            By::Cache => f.write_str("cache"),
            By::Redirect => f.write_str("redirect"),
        }
    }
}

impl Location {
    pub(crate) fn new(key_id: Id, view: &View, names: Names) -> Location {
        let replicas = view.replicas.iter().copied().map(names).collect();
        let owner = names(view.owner());
        Location { key_id, owner, replicas, range: view.range, epoch: view.epoch }
    }
}

impl Hop {
    fn new(key: Id, peer: Member, position: Id, by: By, time: Duration) -> Hop {
        let (name, left) = (peer.name.clone(), turns(position.distance(key)));
        Hop {
            peer,
            name,
            from: None,
            position,
            by,
            left,
            time,
            timeouts: Vec::new(),
            through: None,
        }
    }
}

impl Trace {
    /// Of a lookup that has `found` a peer, and of asking for the key's `location` afterwards.
    pub(crate) fn cold(
        request: RequestId,
        key_id: Id,
        found: &LookupResult,
        location: Option<(View, Vec<Leg>)>,
        notation: Notation,
        names: Names,
    ) -> Trace {
        let hop = |hop: &chordial_core::Hop| Hop {
            from: Some(hop.from),
            timeouts: hop.timed_out.iter().copied().map(names).collect(),
            ..Hop::new(key_id, names(hop.to.peer), hop.to.id, By::entry(hop.by), hop.time)
        };
        let mut hops: Vec<Hop> = found.path.iter().map(hop).collect();
        let (mut owner, mut replicas) = (found.owner.peer, Vec::new());
        if let Some((view, route)) = location {
            // While a range is on its way to a joiner, the joiner sends requests on to its holder.
            if view.owner() != owner {
                owner = view.owner();
                let time = route.last().map_or(Duration::ZERO, |leg| leg.time);
                let redirect =
                    Hop::new(key_id, names(owner), view.range.last(), By::Redirect, time);
                hops.push(Hop { from: Some(found.owner.id), ..redirect });
            }
            replicas.extend(view.replicas.iter().copied().map(names));
        }
        let (request, start, owner) = (Some(request.to_string()), names(found.start), names(owner));
        Trace { request, key_id, start, hops, owner, replicas, steps: Vec::new(), notation }
    }

    /// Of a request that has gone from `start` by this `route`, unless that took a whole lookup.
    pub(crate) fn warm(
        key_id: Id,
        start: Member,
        view: &View,
        route: &[Leg],
        notation: Notation,
        names: Names,
    ) -> Option<Trace> {
        let hop = |leg: &Leg| {
            Some(Hop::new(key_id, names(leg.to), view.range.last(), By::sender(leg.by)?, leg.time))
        };
        let legs = route.iter().skip_while(|leg| leg.to == start.peer && leg.by != SentBy::Lookup);
        let hops = legs.map(hop).collect::<Option<_>>()?;
        let Location { owner, replicas, .. } = Location::new(key_id, view, names);
        Some(Trace {
            request: None,
            key_id,
            start,
            hops,
            owner,
            replicas,
            steps: Vec::new(),
            notation,
        })
    }
}

pub(crate) fn located(outcome: Outcome) -> Result<(View, Vec<Leg>)> {
    match outcome {
        Outcome::Located { view, route } => Ok((view, route)),
        other => Err(mismatched(&other)),
    }
}

/// Makes lookups for their own sake.
pub(crate) struct Tracer<'a>(pub &'a Caller);

impl Tracer<'_> {
    fn member(&self, peer: Peer) -> Member {
        self.0.driver().member(peer)
    }

    fn notation(&self) -> Notation {
        self.0.driver().settings().notation()
    }

    pub async fn lookup(&self, key_id: Id) -> Result<Location> {
        let (view, _) = self.locate(key_id).await?;
        Ok(Location::new(key_id, &view, &|peer| self.member(peer)))
    }

    pub async fn trace(&self, key_id: Id) -> Result<Trace> {
        let (caller, permit) = (self.0, self.0.admit(1, 0).await?);
        let (request, found) = caller.driver().trace(key_id, caller.via().map(|via| via.peer))?;
        let unanswered = || caller.via().cloned().map_or(Error::TimedOut, Error::Unreachable);
        let found =
            tokio::time::timeout(caller.timeout(), found).await.map_err(|_| Error::TimedOut)?;
        let found = found.map_err(|_| Error::Stopped)?.ok_or_else(unanswered)?;
        drop(permit);

        let asker = caller.with_timeout(timings::TRACE_REPLICAS);
        let location = Tracer(&asker).locate(key_id).await.ok();
        let trace = Trace::cold(request, key_id, &found, location, self.notation(), &|peer| {
            self.member(peer)
        });
        Ok(self.with_relays(trace).await)
    }

    pub async fn trace_warm(&self, key_id: Id) -> Result<Trace> {
        self.locate(key_id).await?;
        let (view, route) = self.locate(key_id).await?;
        let start = self.0.via().cloned().unwrap_or_else(|| self.0.driver().me());
        match Trace::warm(key_id, start, &view, &route, self.notation(), &|peer| self.member(peer))
        {
            Some(trace) => Ok(self.with_relays(trace).await),
            None => self.trace(key_id).await,
        }
    }

    /// Traces the lookup of `target`, and then times each peer's part in `op`.
    pub async fn follow(&self, target: Target, op: Op) -> Result<Trace> {
        let trace = self.trace(target.id).await?;
        let context = SpanContext { trace: rand::random(), parent: 0, is_followed: true };
        let steps = self.0.driver().follow(context.trace);
        self.0.followed(context).request(target, op).await?;
        // They come before the result does, unless the core had no room for them.
        Ok(Trace { steps: steps.now_or_never().and_then(Result::ok).unwrap_or_default(), ..trace })
    }

    /// A lookup knows nothing of relays, so the peers on its way are asked afterwards.
    async fn with_relays(&self, mut trace: Trace) -> Trace {
        let asker = self.0.with_timeout(timings::TRACE_REPLICAS);
        let mut from = trace.start.clone();
        for hop in &mut trace.hops {
            if (from.is_hidden() || hop.peer.is_hidden())
                && let Ok(Answer::Report(report)) =
                    asker.ask(&from, Query::Report(Detail::Totals)).await
            {
                let link = report.relayed.iter().find(|&&(peer, _)| peer == hop.peer.peer);
                hop.through = link.map(|&(_, relay)| self.member(relay));
            }
            from = hop.peer.clone();
        }
        trace
    }

    async fn locate(&self, id: Id) -> Result<(View, Vec<Leg>)> {
        located(self.0.request(id, Op::Locate).await?)
    }
}

impl Trace {
    fn write_hops(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self.hops.iter().map(|hop| hop.peer.to_string().len()).fold(4, usize::max);
        if !self.hops.is_empty() {
            write!(
                f,
                "\n  hop  {:width$}  position  {:16}  {:>9}  {:>9}",
                "peer", "chosen by", "ring left", "time"
            )?;
        }
        for (number, Hop { peer, position, by, left, time, timeouts, through, .. }) in
            (1..).zip(&self.hops)
        {
            let position = self.notation.id(*position);
            let by = match *by {
                By::Finger(turns) => format!("finger {}", self.notation.offset(turns)),
                by => by.to_string(),
            };
            let left = 100.0 * left;
            let ms = 1000.0 * time.as_secs_f64();
            write!(
                f,
                "\n  {number:>3}  {peer:width$}  {position:>8}  {by:16}  {left:>8.3}%  {ms:>6.2} ms"
            )?;
            if let Some(relay) = through {
                write!(f, "  (relayed by {relay})")?;
            }
            if !timeouts.is_empty() {
                write!(f, "  (detour: no answer from {})", timeouts.iter().join(", "))?;
            }
        }
        Ok(())
    }

    /// The steps under the span `parent`, each above those that it has caused.
    fn write_steps(
        &self,
        f: &mut fmt::Formatter<'_>,
        parent: Option<u64>,
        depth: usize,
    ) -> fmt::Result {
        let steps = self.steps.iter().filter(|step| step.parent.span_id == parent);
        for Span { id, peer, step, time, failed, .. } in steps.filter(|_| depth < self.steps.len())
        {
            let part = match (step, failed) {
                (Step::Proxy, _) => format!("{peer} made the request"),
                (Step::Serve, false) => format!("{peer} served it"),
                (Step::Serve, true) => format!("{peer} sent it back"),
                (Step::Copy, _) => format!("{peer} stored its copy"),
                (asked, _) => format!("the {asked} was answered"),
            };
            write!(f, "\n{:1$}{part} in {2:.2} ms", "", 2 * depth, 1000.0 * time.as_secs_f64())?;
            self.write_steps(f, Some(*id), depth + 1)?;
        }
        Ok(())
    }
}

impl fmt::Display for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "key {} from {}", self.notation.id(self.key_id), self.start)?;
        self.request.iter().try_for_each(|request| write!(f, " (request {request})"))?;
        self.write_hops(f)?;
        let Trace { owner, replicas, .. } = self;
        if replicas.is_empty() {
            write!(
                f,
                "\nit ended at {owner}, but the range does not answer, so its owner is not known"
            )?;
        } else {
            write!(f, "\nowner {owner}, replicas {}", replicas.iter().join(", "))?;
        }
        self.write_steps(f, None, 0)
    }
}
