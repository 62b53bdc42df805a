//! Keeps track of [queries](message): those that we have made, and those that bind us.

pub(crate) mod message;

use std::{collections::BTreeMap, time::Duration};

use self::message::{Answer, Message, Query};
use crate::{
    Failure, Outcome, Output, Peer, RequestId, Time,
    io::Io,
    liveness::Liveness,
    time::{Alarm, Backoff},
};

const MAX_PROXIED: usize = 4096;

/// The queries that we have made and that are not answered yet.
#[derive(Default)]
pub(crate) struct Queries {
    pending: BTreeMap<RequestId, Pending>,
    alarm: Alarm,
}

struct Pending {
    peer: Peer,
    deadline: Time,
    /// If it does no harm twice. A detour can lose it while its peer goes on answering pings.
    repeat: Option<(Query, Backoff)>,
}

impl Queries {
    pub fn ask(&mut self, io: &mut Io, id: RequestId, peer: Peer, query: Query, timeout: Duration) {
        let is_repeatable = matches!(
            query,
            Query::Report(_)
                | Query::ReportWithin(..)
                | Query::CutOff(_)
                | Query::Slow(_)
                | Query::Token(_)
                | Query::Charter
                | Query::Amend(_)
        );
        let patience = 2 * io.timings.request;
        let repeat =
            is_repeatable.then(|| (query.clone(), Backoff::new(io.now + patience, 2 * patience)));
        self.pending.insert(id, Pending { peer, deadline: io.now + timeout, repeat });
        self.alarm.set(io.now + timeout.min(io.timings.ping));
        io.send(peer, Message::Query(id, Box::new(query)));
    }

    pub fn on_answer(&mut self, io: &mut Io, id: RequestId, answer: Answer) {
        if self.pending.remove(&id).is_some() {
            io.emit(Output::Answered(id, Some(answer)));
        }
    }

    pub fn on_peer_lost(&mut self, io: &mut Io, lost: Peer) {
        for (id, _) in self.pending.extract_if(.., |_, pending| pending.peer == lost) {
            io.emit(Output::Answered(id, None));
        }
    }

    pub fn on_timeout(&mut self, io: &mut Io, liveness: &Liveness) {
        if !self.alarm.take_due(io.now) {
            return;
        }
        self.pending.retain(|&id, &mut Pending { peer, deadline, ref mut repeat }| {
            let waiting = !liveness.is_down(peer) && io.now < deadline;
            if waiting {
                io.probe(peer);
                if let Some((query, backoff)) = repeat
                    && backoff.take_due(io.now, Duration::MAX)
                {
                    io.send(peer, Message::Query(id, Box::new(query.clone())));
                }
                self.alarm.set(deadline.min(io.now + io.timings.ping));
            } else {
                io.emit(Output::Answered(id, None));
            }
            waiting
        });
    }

    pub fn deadline(&self) -> Time {
        self.alarm.time()
    }
}

/// Keeps two operators, or one command run twice, from founding two rings. Each reserves all the
/// waiting peers that it finds before it makes one of them the founder.
#[derive(Default)]
pub(crate) struct Reservation(Option<(Peer, Time)>);

impl Reservation {
    pub fn is_open_to(&self, asker: Peer, now: Time) -> bool {
        self.0.is_none_or(|(holder, until)| holder == asker || until <= now)
    }

    pub fn hold(&mut self, asker: Peer, until: Time) {
        self.0 = Some((asker, until));
    }
}

/// The requests that we make on behalf of others, each with the query to answer.
#[derive(Default)]
pub(crate) struct Proxied(BTreeMap<RequestId, (Peer, RequestId)>);

impl Proxied {
    pub fn is_full(&self) -> bool {
        self.0.len() >= MAX_PROXIED
    }

    pub fn add(&mut self, request: RequestId, asker: Peer, query: RequestId) {
        self.0.insert(request, (asker, query));
    }

    /// Gives a request's result to our own caller, or else returns the query that it answers.
    pub fn deliver(
        &mut self,
        io: &mut Io,
        request: RequestId,
        result: Result<Outcome, Failure>,
    ) -> Option<(Peer, RequestId)> {
        let asked = self.0.remove(&request);
        match asked {
            Some((asker, query)) => {
                io.send(asker, Message::Answer(query, Answer::Ran(result.into())));
            }
            None => io.emit(Output::Done(request, result)),
        }
        asked
    }
}
