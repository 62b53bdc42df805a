//! Puts what simulated cores say into this crate's types, so that the lab prints what real rings do.
//!
//! It is for Chordial's own tools, and changes with the core.

use std::{collections::BTreeMap, sync::Arc};

use chordial_core::{
    Failure, Id, LookupResult, Op, Outcome, Peer, Query, RequestId, report::Report, survey::Survey,
};

use crate::{
    Contact, Entry, Error, Location, Member, Result, Settings, Trace, Written,
    api::{
        entry,
        limits::id_of,
        trace::located,
        write::{self, Action, Step},
    },
    ring::{ForgetPlan, Inspection, Ring},
    spans::Span,
};

pub use crate::api::scope::Scope;

/// The names of a simulated ring's peers.
#[derive(Clone)]
pub struct Directory {
    settings: Settings,
    members: BTreeMap<Peer, Member>,
}

impl Directory {
    pub fn new(settings: Settings) -> Directory {
        Directory { settings, members: BTreeMap::new() }
    }

    pub fn add(&mut self, peer: Peer, name: String, zone: Option<String>) {
        let contact = Contact { name, zone, ..Contact::stand_in(peer) };
        self.members.insert(peer, Member(Arc::new(contact)));
    }

    pub fn member(&self, peer: Peer) -> Member {
        self.members[&peer].clone()
    }

    pub fn ring(&self, reports: Vec<Report>) -> Ring {
        Ring::new(Survey::new(self.settings, reports), self.members.clone())
    }

    pub fn inspection(&self, report: &Report, ring: &Ring) -> Inspection {
        Inspection::new(report, ring, &|peer| self.member(peer))
    }

    pub fn error(&self, failure: Failure) -> Error {
        Error::of_failure(failure, &|peer| self.member(peer))
    }

    pub fn location(&self, key_id: Id, outcome: Outcome) -> Result<Location> {
        Ok(Location::new(key_id, &located(outcome)?.0, &|peer| self.member(peer)))
    }

    /// `location` is the outcome of an [`Op::Locate`] after the lookup, if it had one.
    pub fn trace(
        &self,
        request: RequestId,
        key_id: Id,
        found: &LookupResult,
        location: Option<Outcome>,
    ) -> Trace {
        let location = location.and_then(|outcome| located(outcome).ok());
        let notation = self.settings.notation();
        Trace::cold(request, key_id, found, location, notation, &|peer| self.member(peer))
    }

    /// `location` is the outcome of an [`Op::Locate`] that was made at `start`.
    pub fn warm_trace(&self, key_id: Id, start: Member, location: Outcome) -> Option<Trace> {
        let ((view, route), notation) = (located(location).ok()?, self.settings.notation());
        Trace::warm(key_id, start, &view, &route, notation, &|peer| self.member(peer))
    }

    pub fn spans(&self, spans: Vec<chordial_core::Span>) -> Vec<Span> {
        spans.into_iter().map(|span| Span::new(span.clone(), self.member(span.peer))).collect()
    }
}

pub fn peer(member: &Member) -> Peer {
    member.peer
}

pub fn key_id(key: &[u8]) -> Result<Id> {
    id_of(key)
}

pub fn write(scope: &Scope, key: &[u8], edit: Edit, options: WriteOptions) -> Result<(Id, Op)> {
    let WriteOptions { ttl, condition } = options;
    let step = match edit {
        Edit::Put(value) => Step::put(scope, key, value),
        Edit::Delete => Step::new(scope, key, Action::Delete),
        Edit::Touch => Step::new(scope, key, Action::Touch),
    };
    Step { ttl, condition, ..step? }.into_op()
}

#[derive(Clone, Copy)]
pub enum Edit<'a> {
    Put(&'a [u8]),
    Delete,
    Touch,
}

#[derive(Clone, Copy, Default)]
pub struct WriteOptions {
    pub ttl: Option<std::time::Duration>,
    pub condition: crate::Condition,
}

pub fn entry(outcome: Outcome) -> Result<Option<Entry>> {
    entry::from_outcome(outcome)
}

pub fn written(outcome: Outcome) -> Result<Written> {
    write::written(outcome)
}

/// What each survivor is to be told.
pub fn orders(plan: &ForgetPlan) -> Vec<(Peer, [Query; 2])> {
    plan.orders().map(|(survivor, orders)| (survivor.peer, orders)).collect()
}

/// The ranges whose replicas differ.
pub fn diverging(ring: &Ring) -> Vec<crate::Range> {
    ring.diverging()
}

pub fn check_weight(weight: f64) -> Result<()> {
    crate::api::limits::check_weight(weight)
}
