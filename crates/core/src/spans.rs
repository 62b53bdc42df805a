//! Times the parts that peers play in a traced request.
//!
//! The protocol knows nothing of this. A message that brings a [`SpanContext`] opens a span, the
//! messages that the peer sends on its account take that span's context along, and the answer closes
//! it. A peer that has no span open pays one test for each message.
//!
//! ```text
//! put               where it is asked, until its result
//!   hop             at each peer of its lookup, until the next has taken it
//!   serve           at the owner, until it answers
//!     copy          at each other replica, until its disk has the write
//! ```

use std::{collections::BTreeMap, fmt, time::Duration};

use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};

use crate::{
    Answer, Id, Message, Op, Output, Peer, Query, RequestId, Stored, Time, Write,
    chord::message as chord,
    control::message as control,
    io::Io,
    message::Body,
    ops::{Reply, Request, Response},
    replication::message::{Entry, Message::About, Note, Overwrite},
    time::Alarm,
};

/// Past this many, requests go untraced.
const MAX_OPEN: usize = 1 << 14;
/// The most spans that go back with one answer.
const MAX_RETURNED: usize = 64;

/// The place in a trace under which new spans go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SpanContext {
    /// The trace.
    pub trace: u128,
    /// Their parent, or zero for none.
    pub parent: u64,
    /// Whether answers bring their spans back to the asker, in place of each peer giving its own.
    pub is_followed: bool,
}

/// What a peer did for a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Step {
    /// It asked for a value.
    Get,
    /// It asked for a value to be stored.
    Put,
    /// It asked for one to be removed.
    Delete,
    /// It asked for something else: a view, a page of a listing, or a routed call.
    Ask,
    /// It made the request on behalf of a client.
    Proxy,
    /// It passed the lookup on, or ended it.
    Hop,
    /// It answered the request, or sent it back.
    Serve,
    /// It stored the write as a replica.
    Copy,
}

/// One peer's part in a traced request, which has just ended.
#[derive(Clone, Debug)]
pub struct Span {
    /// The trace, and its parent there.
    pub context: SpanContext,
    /// Its own id.
    pub id: u64,
    /// Who played it.
    pub peer: Peer,
    /// Which part.
    pub step: Step,
    /// The id that the request is for.
    pub target: Id,
    /// How long it took, on that peer's clock.
    pub time: Duration,
    /// Whether it ended without the answer that was wanted.
    pub failed: bool,
}

/// What a message carries for a trace.
#[derive(Clone, Debug)]
pub(crate) enum Tracing {
    Under(SpanContext),
    /// Children come before their parents.
    Returned(Vec<Span>),
}

/// What a span waits for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    /// The end of our own request or query.
    Asked(RequestId),
    /// The next peer's taking the lookup for this request.
    Hop(RequestId),
    /// Our answer to this peer.
    Serving(Peer, RequestId),
    /// Our acknowledgement of this entry, by its feed's token and its index.
    Copying(u64, u64),
}

struct Open {
    span: Span,
    began: Time,
    /// Of a hop, the nonce that it was sent on with. Of a write, its number in the journal.
    sent_as: Option<u64>,
    /// Of a write, what it stores.
    write: Option<Option<Stored>>,
    returned: Vec<Span>,
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl Step {
    pub(crate) fn asking(op: &Op) -> Step {
        match op {
            Op::Get | Op::GetStale => Step::Get,
            Op::Write(Write { stored: Some(_), .. }) => Step::Put,
            Op::Write(_) => Step::Delete,
            _ => Step::Ask,
        }
    }
}

impl Open {
    fn for_children(&self) -> Tracing {
        Tracing::Under(SpanContext { parent: self.span.id, ..self.span.context })
    }

    /// Whether `entry` is our write. Equal writes to one key are told apart by their order alone.
    fn is_written_by(&self, entry: &Entry) -> bool {
        let (Some(ours), Some(Overwrite { id, stored, .. })) =
            (&self.write, entry.item.writes().first())
        else {
            return false;
        };
        fn value(stored: &Option<Stored>) -> Option<&[u8]> {
            let record = stored.as_ref().map(|stored| &stored.record);
            record.filter(|record| !record.is_tombstone()).map(|record| record.value())
        }
        *id == self.span.target
            && self.sent_as.is_none_or(|seq| seq == entry.progress.seq)
            && value(ours) == value(stored)
    }

    fn close(mut self, io: &Io, failed: bool) -> Vec<Span> {
        self.returned.push(Span { peer: io.me, time: io.now - self.began, failed, ..self.span });
        self.returned
    }
}

pub(crate) struct Spans {
    open: BTreeMap<Subject, Open>,
    /// Apart from the protocol's, so that tracing changes nothing else.
    rng: Xoshiro256PlusPlus,
    sweep: Alarm,
}

impl Spans {
    pub fn new(seed: u64) -> Spans {
        let rng = Xoshiro256PlusPlus::seed_from_u64(!seed);
        Spans { open: BTreeMap::new(), rng, sweep: Alarm::default() }
    }

    fn begin(&mut self, io: &Io, subject: Subject, context: SpanContext, step: Step, target: Id) {
        if self.open.len() < MAX_OPEN {
            let id = self.rng.random_range(1..=u64::MAX);
            let time = Duration::ZERO;
            let span = Span { context, id, peer: io.me, step, target, time, failed: false };
            let open =
                Open { span, began: io.now, sent_as: None, write: None, returned: Vec::new() };
            self.open.entry(subject).or_insert(open);
            self.sweep.set(io.now + io.timings.span);
        }
    }

    pub fn on_asked(
        &mut self,
        io: &Io,
        parent: SpanContext,
        id: RequestId,
        step: Step,
        target: Id,
    ) {
        self.begin(io, Subject::Asked(id), parent, step, target);
    }

    pub fn is_asking(&self, id: RequestId) -> bool {
        self.open.contains_key(&Subject::Asked(id))
    }

    /// Our own request or query has this `result`.
    pub fn on_ended(&mut self, io: &Io, id: RequestId, result: &Output) -> Output {
        let succeeded = match result {
            Output::Answered(_, Some(Answer::Ran(result))) => result.is_ok(),
            _ => matches!(result, Output::Done(_, Ok(_))),
        };
        let open = self.open.remove(&Subject::Asked(id));
        Output::Spans(open.map_or_else(Vec::new, |open| open.close(io, !succeeded)))
    }

    /// The query `asked` of us is now our own `request`.
    pub fn on_proxied(&mut self, from: Peer, asked: RequestId, request: RequestId) {
        if let Some(open) = self.open.remove(&Subject::Serving(from, asked)) {
            self.open.insert(Subject::Asked(request), open);
        }
    }

    /// That request has ended, and its result is about to be the answer to the query.
    pub fn on_proxy_ended(&mut self, from: Peer, asked: RequestId, request: RequestId) {
        if let Some(open) = self.open.remove(&Subject::Asked(request)) {
            self.open.insert(Subject::Serving(from, asked), open);
        }
    }

    /// What a request that has come with its lookup would have carried.
    pub fn for_passenger(&self, request: RequestId) -> Option<Box<Tracing>> {
        self.asker(request).map(|open| Box::new(open.for_children()))
    }

    fn asker(&self, request: RequestId) -> Option<&Open> {
        self.open.get(&Subject::Hop(request)).or(self.open.get(&Subject::Asked(request)))
    }

    pub fn on_received(&mut self, io: &mut Io, from: Peer, message: &mut Message) {
        match message.tracing.take().map(|tracing| *tracing) {
            Some(Tracing::Under(parent)) => self.begin_for(io, parent, from, &message.body),
            Some(Tracing::Returned(spans)) => {
                let parent = spans.last().map(|span| span.context.parent);
                if let Some(open) = self.open.values_mut().find(|open| Some(open.span.id) == parent)
                {
                    open.returned.extend(spans);
                    open.returned.truncate(MAX_RETURNED);
                }
            }
            None => {}
        }
        if let Body::Chord(chord::Message::Taken(nonce)) = message.body {
            let hops = Subject::Hop(RequestId(0))..=Subject::Hop(RequestId(u64::MAX));
            let taken = self.open.extract_if(hops, |_, open| open.sent_as == Some(nonce)).next();
            if let Some((_, open)) = taken {
                give(io, open, false);
            }
        }
    }

    fn begin_for(&mut self, io: &Io, parent: SpanContext, from: Peer, body: &Body) {
        match body {
            Body::Chord(chord::Message::FindSuccessor(_, lookup)) => {
                if let Some(request) = lookup.request {
                    self.begin(io, Subject::Hop(request), parent, Step::Hop, lookup.target);
                }
            }
            Body::Request(Request { id, target, op, .. }) => {
                let subject = Subject::Serving(from, *id);
                self.begin(io, subject, parent, Step::Serve, *target);
                if let (Some(open), Op::Write(write)) = (self.open.get_mut(&subject), op) {
                    open.write = Some(write.stored.clone());
                }
            }
            Body::Control(control::Message::Query(id, query))
                if let Query::Run(target, ..) = &**query =>
            {
                self.begin(io, Subject::Serving(from, *id), parent, Step::Proxy, target.id);
            }
            Body::Replication(About(_, Note::Entry { token, entry }))
                if let Some(&Overwrite { id, .. }) = entry.item.writes().first() =>
            {
                self.begin(io, Subject::Copying(*token, entry.index), parent, Step::Copy, id);
            }
            _ => {}
        }
    }

    pub fn on_sending(&mut self, io: &mut Io, to: Peer, message: &mut Message) {
        if !self.open.is_empty() && message.tracing.is_none() {
            message.tracing = self.tracing_for(io, to, &message.body).map(Box::new);
        }
    }

    fn tracing_for(&mut self, io: &mut Io, to: Peer, body: &Body) -> Option<Tracing> {
        match body {
            Body::Request(Request { id, .. }) | Body::Control(control::Message::Query(id, _)) => {
                Some(self.open.get(&Subject::Asked(*id))?.for_children())
            }
            Body::Chord(chord::Message::FindSuccessor(nonce, lookup)) => {
                let request = lookup.request?;
                if let Some(hop) = self.open.get_mut(&Subject::Hop(request)) {
                    hop.sent_as = Some(*nonce);
                }
                Some(self.asker(request)?.for_children())
            }
            Body::Replication(About(_, Note::Entry { entry, .. })) => {
                let writes = self.open.values_mut().filter(|open| open.is_written_by(entry));
                let write = writes.min_by_key(|open| (open.sent_as.is_none(), open.began))?;
                write.sent_as = Some(entry.progress.seq);
                Some(write.for_children())
            }
            Body::Replication(About(_, Note::Stored { token, index, .. })) => {
                let stored = Subject::Copying(*token, 0)..=Subject::Copying(*token, *index);
                let copies = self.open.extract_if(stored, |_, _| true);
                copies.filter_map(|(_, open)| conclude(io, open, false)).last()
            }
            Body::Response(Response::Reply(id, reply)) => {
                let open = self.open.remove(&Subject::Serving(to, *id))?;
                conclude(io, open, !matches!(reply, Reply::Done { .. }))
            }
            Body::Control(control::Message::Answer(id, answer)) => {
                let open = self.open.remove(&Subject::Serving(to, *id))?;
                conclude(io, open, !matches!(answer, Answer::Ran(result) if result.is_ok()))
            }
            _ => None,
        }
    }

    /// The lookup for this `request` has ended here.
    pub fn end_hop(&mut self, io: &mut Io, request: RequestId) {
        if let Some(open) = self.open.remove(&Subject::Hop(request)) {
            give(io, open, false);
        }
    }

    /// Ends the spans whose answers have been lost. Our own requests always end by themselves.
    pub fn on_timeout(&mut self, io: &mut Io) {
        if !self.sweep.take_due(io.now) {
            return;
        }
        let oldest = io.now - io.timings.span;
        let is_lost = |subject: &Subject, open: &mut Open| {
            !matches!(subject, Subject::Asked(_)) && open.began <= oldest
        };
        for (_, open) in self.open.extract_if(.., is_lost) {
            give(io, open, true);
        }
        if !self.open.is_empty() {
            self.sweep.set(io.now + io.timings.span);
        }
    }

    pub fn deadline(&self) -> Time {
        self.sweep.time()
    }
}

fn give(io: &mut Io, open: Open, failed: bool) {
    if !open.span.context.is_followed {
        io.emit(Output::Spans(open.close(io, failed)));
    }
}

/// Closes a span with its answer, and returns what that is to carry.
fn conclude(io: &mut Io, open: Open, failed: bool) -> Option<Tracing> {
    if open.span.context.is_followed {
        return Some(Tracing::Returned(open.close(io, failed)));
    }
    give(io, open, failed);
    None
}
