//! Queries: what an operator's tool asks of one peer by name.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{
    Epoch, Failure, Id, Op, Outcome, Output, Peer, Range, RequestId, Time,
    io::Io,
    liveness::Liveness,
    report::{Detail, Report},
    time::Alarm,
};

const MAX_ERRANDS: usize = 4096;

/// A question or an order for one peer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Query {
    /// Describe yourself.
    Report(Detail),
    /// Make this request as your own, within this time.
    Run(Id, Op, Duration),
    /// For this long, found a ring only if I say so. Refused while another asker holds that promise.
    Reserve(Duration),
    /// Found the ring that you are waiting for.
    Found,
    /// Start to leave.
    Leave,
    /// These peers are gone for good: do not wait for them.
    Dismiss(Vec<Peer>),
    /// Restart these blocked ranges from your copy, each above this epoch.
    Restart(Vec<(Range, Epoch)>),
    /// Fit your positions to this weight, or to your own, and move up to this many.
    Reposition(Option<f64>, usize),
    /// Send at most this many bytes a second to new replicas.
    LimitTransfers(Option<u64>),
    /// Exchange nothing with these peers, as if the network were split.
    CutOff(Vec<Peer>),
}

/// What a peer says to a [`Query`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Answer {
    /// For [`Query::Report`].
    Report(Box<Report>),
    /// For [`Query::Run`].
    Ran(Box<Result<Outcome, Failure>>),
    /// It has done, or begun, what it was told.
    Agreed,
    /// It cannot: it is the last peer, or is already moving or in a ring.
    Refused,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Message {
    Query(RequestId, Box<Query>),
    Answer(RequestId, Answer),
}

impl Message {
    /// Roughly the bytes of user data in it.
    pub fn size(&self) -> usize {
        match self {
            Message::Query(_, query) => {
                if let Query::Run(_, op, _) = &**query {
                    op.size()
                } else {
                    0
                }
            }
            Message::Answer(_, Answer::Ran(result)) => (**result).as_ref().map_or(0, Outcome::size),
            Message::Answer(..) => 0,
        }
    }

    pub fn mentions(&self, visit: &mut impl FnMut(Peer)) {
        match self {
            Message::Answer(_, Answer::Report(report)) => report.peers().for_each(visit),
            Message::Answer(_, Answer::Ran(result)) => match &**result {
                Ok(Outcome::Located { view, route }) => {
                    view.peers().chain(route.iter().map(|leg| leg.to)).for_each(visit);
                }
                Err(Failure::Blocked(missing)) => missing.iter().copied().for_each(visit),
                _ => {}
            },
            _ => {}
        }
    }
}

/// The queries that we have made and that are not answered yet.
#[derive(Default)]
pub(crate) struct Queries {
    pending: BTreeMap<RequestId, (Peer, Time)>,
    alarm: Alarm,
}

impl Queries {
    pub fn ask(&mut self, io: &mut Io, id: RequestId, peer: Peer, query: Query, timeout: Duration) {
        self.pending.insert(id, (peer, io.now + timeout));
        self.alarm.set(io.now + timeout.min(io.timings.ping));
        io.send(peer, Message::Query(id, Box::new(query)));
    }

    pub fn on_answer(&mut self, io: &mut Io, id: RequestId, answer: Answer) {
        if self.pending.remove(&id).is_some() {
            io.emit(Output::Answered(id, Some(answer)));
        }
    }

    pub fn on_peer_lost(&mut self, io: &mut Io, lost: Peer) {
        for (id, _) in self.pending.extract_if(.., |_, (peer, _)| *peer == lost) {
            io.emit(Output::Answered(id, None));
        }
    }

    pub fn on_timeout(&mut self, io: &mut Io, liveness: &mut Liveness) {
        if !self.alarm.rings(io.now) {
            return;
        }
        self.pending.retain(|&id, &mut (peer, deadline)| {
            let waiting = !liveness.is_down(peer) && !self.alarm.reached(deadline, io.now);
            if waiting {
                liveness.probe(io, peer);
                self.alarm.set(io.now + io.timings.ping);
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
pub(crate) struct Errands(BTreeMap<RequestId, (Peer, RequestId)>);

impl Errands {
    pub fn is_full(&self) -> bool {
        self.0.len() >= MAX_ERRANDS
    }

    pub fn add(&mut self, request: RequestId, asker: Peer, query: RequestId) {
        self.0.insert(request, (asker, query));
    }

    /// Gives a request's result to whoever it was made for: another peer, or our own caller.
    pub fn deliver(&mut self, io: &mut Io, request: RequestId, result: Result<Outcome, Failure>) {
        match self.0.remove(&request) {
            Some((asker, query)) => {
                io.send(asker, Message::Answer(query, Answer::Ran(result.into())));
            }
            None => io.emit(Output::Done(request, result)),
        }
    }
}
