//! Requests in the lab. They start at a simulated client, and travel as messages.

use std::{
    cell::{RefCell, RefMut},
    collections::BTreeSet,
    rc::Rc,
    time::Duration,
};

use chordial::{
    Bytes, Entry, Error, Id, Location, Member, Range, Result, Settings, Trace, Written,
    ring::{ForgetPlan, Inspection, Ring},
    simulated::{self, Edit, Scope, WriteOptions, key_id},
    spans::Span,
};
use chordial_core::{
    Answer, Core, Op, Outcome, Output, Query, RequestId, SpanContext, Time, Timeout, report::Detail,
};
use futures::{Stream, future::try_join_all, stream};
use itertools::Itertools;

use super::simulation::{Reply, Simulation};
use crate::client::{Client, Clock, Key, Traced};

const TIMEOUT: Duration = Duration::from_secs(10);
/// A peer that makes a request for us has this much longer to say how it went.
const GRACE: Duration = Duration::from_secs(1);
/// How long a trace waits to hear who the replicas are.
const REPLICAS_TIMEOUT: Duration = Duration::from_secs(2);

/// A handle to the simulation.
#[derive(Clone)]
pub struct Lab {
    simulation: Rc<RefCell<Simulation>>,
    via: Option<Member>,
    timeout: Timeout,
}

impl Lab {
    pub fn new(simulation: Simulation) -> Lab {
        Lab {
            simulation: Rc::new(RefCell::new(simulation)),
            via: None,
            timeout: Timeout::Elastic(TIMEOUT),
        }
    }

    pub fn simulation(&self) -> RefMut<'_, Simulation> {
        self.simulation.borrow_mut()
    }

    /// Has the client's core `start` something, and waits for its end.
    async fn call(&self, start: impl FnOnce(&mut Core, Time) -> RequestId) -> Reply {
        let reply = {
            let mut simulation = self.simulation();
            let client = simulation.client;
            let request =
                simulation.world.with(client, start).expect("the client is never stopped");
            simulation.reply_to(request)
        };
        reply.await.expect("the simulation outlives its commands")
    }

    async fn request(&self, target: Id, op: Op) -> Result<Outcome> {
        Ok(self.request_in(None, target, op).await?.0)
    }

    async fn request_in(
        &self,
        trace: Option<SpanContext>,
        target: Id,
        op: Op,
    ) -> Result<(Outcome, Vec<Span>)> {
        let (has_effect, time) = (op.has_effect(), self.timeout.duration());
        let start = |core: &mut Core, now| match &self.via {
            Some(via) => core.query_in(
                trace,
                now,
                simulated::peer(via),
                Query::Run(target.into(), op, time),
                time + GRACE,
            ),
            None => core.request_in(trace, now, target.into(), op, self.timeout),
        };
        let (output, spans) = self.call(start).await;
        let directory = &self.simulation().directory;
        let ended = match output {
            Output::Done(_, ended) => ended,
            Output::Answered(_, Some(Answer::Ran(ended))) => *ended,
            Output::Answered(_, Some(_)) => return Err(Error::Busy),
            _ if has_effect => return Err(Error::OutcomeUnknown),
            _ => return Err(self.unanswered()),
        };
        Ok((ended.map_err(|failure| directory.error(failure))?, directory.spans(spans)))
    }

    fn unanswered(&self) -> Error {
        self.via.clone().map_or(Error::TimedOut, Error::Unreachable)
    }

    async fn trace_lookup(&self, id: Id) -> Result<Trace> {
        let via = self.via.as_ref().map(simulated::peer);
        let (Output::LookedUp(request, Some(found)), _) =
            self.call(|core, now| core.look_up(now, id, via, true)).await
        else {
            return Err(self.unanswered());
        };
        // Asked where the lookup has ended, so that the page does not show a second one.
        let end = self.simulation().directory.member(found.owner.peer);
        let location = self.via(end).with_timeout(REPLICAS_TIMEOUT).request(id, Op::Locate).await;
        Ok(self.simulation().directory.trace(request, id, &found, location.ok()))
    }

    async fn trace_warm(&self, id: Id) -> Result<Trace> {
        self.request(id, Op::Locate).await?;
        let location = self.request(id, Op::Locate).await?;
        let trace = {
            let simulation = self.simulation();
            let start = self.via.clone().unwrap_or_else(|| simulation.member(simulation.client));
            simulation.directory.warm_trace(id, start, location)
        };
        match trace {
            Some(trace) => Ok(trace),
            None => self.trace_lookup(id).await,
        }
    }

    async fn follow(&self, (id, op): (Id, Op)) -> Result<Trace> {
        let mut trace = self.trace_lookup(id).await?;
        let context = SpanContext { trace: self.now().as_nanos(), parent: 0, is_followed: true };
        (_, trace.steps) = self.request_in(Some(context), id, op).await?;
        Ok(trace)
    }

    /// Those that the replicas which answer have, read off their stores.
    fn stored_keys(&self, prefix: Key<'_>) -> Result<BTreeSet<Bytes>> {
        let simulation = self.simulation();
        let has_keys =
            |&host: &_| simulation.world.core(host).is_some_and(|core| core.stored().keys > 0);
        let hosts = simulation.answering().filter(has_keys).collect_vec();
        let arcs =
            if hosts.is_empty() { Vec::new() } else { simulation.ring(Detail::Ranges)?.arcs() };
        let mut keys = BTreeSet::new();
        for host in hosts {
            let member = simulation.member(host);
            let is_a_replica_of = |id: Id| {
                let arc = arcs.get(arcs.partition_point(|arc| arc.range.last() < id));
                arc.is_some_and(|arc| arc.range.contains(id) && arc.replicas.contains(&member))
            };
            let records = simulation.world.records(host);
            let in_scope = records.iter().filter(|record| {
                record.group() == prefix.group && record.is_member() == prefix.group.is_some()
            });
            let own = in_scope.filter(|record| {
                record.key().starts_with(prefix.key) && is_a_replica_of(record.id())
            });
            keys.extend(own.map(|record| Bytes::copy_from_slice(record.key())));
        }
        Ok(keys)
    }
}

impl Clock for Lab {
    fn now(&self) -> Duration {
        let simulation = self.simulation();
        simulation.world.now() - simulation.origin
    }

    async fn sleep(&self, time: Duration) {
        let alarm = self.simulation().alarm(time);
        alarm.await.expect("the simulation outlives its commands");
    }
}

impl Client for Lab {
    fn settings(&self) -> Settings {
        self.simulation().world.settings
    }

    fn via(&self, peer: Member) -> Lab {
        Lab { via: Some(peer), ..self.clone() }
    }

    fn with_timeout(&self, timeout: Duration) -> Lab {
        Lab { timeout: Timeout::Fixed(timeout), ..self.clone() }
    }

    async fn get(&self, key: Key<'_>, stale: bool) -> Result<Option<Entry>> {
        let op = if stale { Op::GetStale } else { Op::Get };
        simulated::entry(self.request(key.scope().id(key.key)?, op).await?)
    }

    async fn write(&self, key: Key<'_>, edit: Edit<'_>, options: WriteOptions) -> Result<Written> {
        let (id, op) = simulated::write(&key.scope(), key.key, edit, options)?;
        simulated::written(self.request(id, op).await?)
    }

    fn keys(&self, prefix: Key<'_>) -> impl Stream<Item = Result<Bytes>> + Unpin {
        stream::iter([self.stored_keys(prefix)].into_iter().flatten_ok())
    }

    async fn lookup(&self, key: Key<'_>) -> Result<Location> {
        let id = key.scope().id(key.key)?;
        let outcome = self.request(id, Op::Locate).await?;
        self.simulation().directory.location(id, outcome)
    }

    async fn trace(&self, traced: Traced<'_>) -> Result<Trace> {
        match traced {
            Traced::Lookup(id) => self.trace_lookup(id).await,
            Traced::Warm(key) => self.trace_warm(key_id(key)?).await,
            Traced::Get(key) => self.follow((key_id(key)?, Op::Get)).await,
            Traced::Put(key, value) => {
                self.follow(simulated::write(
                    &Scope::Plain,
                    key,
                    Edit::Put(value),
                    WriteOptions::default(),
                )?)
                .await
            }
        }
    }

    async fn find(&self, name: &str) -> Result<Member> {
        let simulation = self.simulation();
        Ok(simulation.member(simulation.peers[simulation.find(name)?].host))
    }

    async fn ring(&self) -> Result<Ring> {
        self.simulation().ring(Detail::Ranges)
    }

    async fn audit(&self) -> Result<(Ring, Vec<Range>)> {
        let ring = self.simulation().ring(Detail::Full)?;
        let diverging = simulated::diverging(&ring);
        Ok((ring, diverging))
    }

    async fn inspect(&self, peer: &Member) -> Result<Inspection> {
        let simulation = self.simulation();
        let host = simulation.answering().find(|&host| host == simulated::peer(peer).into());
        let core = host.and_then(|host| simulation.world.core(host));
        let report = core.ok_or_else(|| Error::Unreachable(peer.clone()))?.report(Detail::Full);
        Ok(simulation.directory.inspection(&report, &simulation.ring(Detail::Totals)?))
    }

    async fn forget(&self, plan: &ForgetPlan) -> Result<()> {
        let tell = async |(peer, queries): (_, [Query; 2])| {
            for query in queries {
                let reply = self.call(|core, now| core.query(now, peer, query, TIMEOUT)).await;
                if let (Output::Answered(_, None), _) = reply {
                    return Err(Error::Unreachable(self.simulation().directory.member(peer)));
                }
            }
            Ok(())
        };
        try_join_all(simulated::orders(plan).into_iter().map(tell)).await.map(drop)
    }
}
