//! The envelope around every part's messages.

mod describe;
pub(crate) mod explain;
mod mentions;

use crate::{
    Answer, Outcome, Query, Range, RequestId, Stored,
    chord::message as chord,
    control::message as control,
    liveness::message as liveness,
    ops::{Reply, Request, Response},
    paths::message::{self as paths, Relay},
    placement::message as placement,
    replication::message::{self as replication, Item, Note},
    spans::Tracing,
};

const LARGE: usize = 32 << 10;
/// The most bytes that may wait for one peer.
const MAX_QUEUED: usize = 32 << 20;
/// Requests and the answers to reads may use only this much of it, so that what keeps the ring in
/// order still gets through.
const MAX_SHEDDABLE: usize = 16 << 20;

/// The queues of a link that is slower than what it is given, most urgent first. Messages keep their
/// order within a lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// Writes and answers of up to 32 KiB, and a watch's changes.
    Small,
    /// Larger ones.
    Large,
    /// Copies, which no request waits for.
    Background,
}

impl Lane {
    /// All of them, most urgent first.
    pub const ALL: [Lane; 3] = [Lane::Small, Lane::Large, Lane::Background];
    /// See [`Core::on_progress`](crate::Core::on_progress).
    pub const PROGRESS_PERIOD: std::time::Duration = std::time::Duration::from_millis(200);
}

/// What one core sends to another. Transports carry it as it is, through [`wire`](crate::wire).
#[derive(Clone, Debug)]
pub struct Message {
    pub(crate) body: Body,
    /// How far the sender's disk had got, on the messages that [`Message::is_stamped`] picks.
    pub(crate) progress: Option<u64>,
    pub(crate) relay: Option<Box<Relay>>,
    pub(crate) tracing: Option<Box<Tracing>>,
}

#[derive(Clone, Debug)]
pub(crate) enum Body {
    Liveness(liveness::Message),
    Chord(chord::Message),
    Placement(placement::Message),
    Replication(replication::Message),
    Request(Request),
    Response(Response),
    Control(control::Message),
    Path(paths::Message),
}

macro_rules! wrap {
    ($($variant:ident($inner:ty)),*) => {$(
        impl From<$inner> for Message {
            fn from(inner: $inner) -> Message {
                Message { body: Body::$variant(inner), progress: None, relay: None, tracing: None }
            }
        }
    )*};
}

wrap!(
    Liveness(liveness::Message),
    Chord(chord::Message),
    Placement(placement::Message),
    Replication(replication::Message),
    Request(Request),
    Response(Response),
    Control(control::Message),
    Path(paths::Message)
);

impl Message {
    /// Whether it is of a kind that says how far its sender's disk has got. Votes and copies
    /// rest on that disk, and pings reach the peers that take no part in them. In an envelope, that
    /// is for the receiver alone.
    pub(crate) fn is_stamped(&self) -> bool {
        self.relay.is_none() && matches!(self.body, Body::Replication(_) | Body::Liveness(_))
    }

    pub(crate) fn stamped(self, progress: Option<u64>) -> Message {
        Message { progress: progress.filter(|_| self.is_stamped()), ..self }
    }

    /// Roughly the bytes of user data in the message.
    pub fn size(&self) -> usize {
        use control::Message as Control;
        use replication::Message::{About, Merge};
        match &self.body {
            Body::Replication(About(_, Note::Entry { entry, .. })) => entry.item.size(),
            Body::Replication(Merge(_, merge)) => Stored::size_of_all(&merge.records),
            Body::Request(request) => request.op.size(),
            Body::Response(Response::Reply(_, Reply::Done { outcome, .. })) => outcome.size(),
            Body::Response(Response::Changed(_, change)) => change.size(),
            Body::Control(Control::Query(_, query)) if let Query::Run(_, op, _) = &**query => {
                op.size()
            }
            Body::Control(Control::Answer(_, Answer::Ran(result)))
                if let Ok(outcome) = &**result =>
            {
                outcome.size()
            }
            _ => 0,
        }
    }

    pub(crate) fn is_large(&self) -> bool {
        self.size() > LARGE
    }

    /// Where the message waits on a slow link. With `None` it has no user data, and overtakes all.
    pub fn lane(&self) -> Option<Lane> {
        use replication::Message::{About, Merge};
        match &self.body {
            Body::Replication(Merge(..)) => Some(Lane::Background),
            Body::Replication(About(_, Note::Entry { entry, .. }))
                if matches!(entry.item, Item::Replace(..) | Item::Ttls { .. }) =>
            {
                Some(Lane::Background)
            }
            // A watcher would take changes that overtake each other for a gap.
            Body::Response(Response::Changed(..)) => Some(Lane::Small),
            _ if self.is_large() => Some(Lane::Large),
            Body::Replication(About(_, Note::Entry { .. })) => Some(Lane::Small),
            _ => (self.size() > 0).then_some(Lane::Small),
        }
    }

    /// Whether it only answers something, and so is no reason to make a link.
    pub(crate) fn is_answer(&self) -> bool {
        matches!(self.body, Body::Response(_) | Body::Chord(chord::Message::Successor(..)))
            || self.is_pong()
    }

    pub(crate) fn is_pong(&self) -> bool {
        matches!(self.body, Body::Liveness(liveness::Message::Pong { .. }))
    }

    /// The range that the message is about, or just its last id if it names no more.
    pub fn range(&self) -> Option<Range> {
        use replication::Message::{About, Accept, Check, Merge, Open, Prepare, Tell};
        let Body::Replication(message) = &self.body else { return None };
        match message {
            Tell(view) | Check(view, _) | Prepare(view, _) | Open(view, _) | Merge(view, _) => {
                Some(view.range)
            }
            Accept(views, ..) => {
                Range::new(views.first()?.range.first(), views.last()?.range.last())
            }
            About(at, _) => Range::new(*at, *at),
        }
    }

    /// Whether the message belongs to a lookup that someone is tracing.
    pub fn is_traced(&self) -> bool {
        matches!(&self.body, Body::Chord(chord::Message::FindSuccessor(_, lookup)) if lookup.traced)
    }

    /// Whether the message may join a queue of `queued` bytes. Requests and the answers to reads are
    /// shed first, since the request is then simply made again.
    pub fn fits_behind(&self, queued: usize) -> bool {
        let is_sheddable = || matches!(self.body, Body::Request(_)) || self.stand_in().is_some();
        queued < MAX_SHEDDABLE || queued < MAX_QUEUED && !is_sheddable()
    }

    /// For the answer to a read, a short one that has the asker try again.
    pub(crate) fn stand_in(&self) -> Option<Message> {
        let Body::Response(Response::Reply(id, Reply::Done { outcome, view, .. })) = &self.body
        else {
            return None;
        };
        let again = view.clone().map_or(Reply::Retry, Reply::Moved);
        matches!(
            outcome,
            Outcome::Value(_) | Outcome::Page { .. } | Outcome::GroupPage(_) | Outcome::Deltas(_)
        )
        .then(|| again.to(*id).into())
    }

    /// The request that the message carries or answers, and what the message is, for logs.
    pub fn request(&self) -> Option<(RequestId, &'static str)> {
        match &self.body {
            Body::Request(request) => Some((request.id, "request")),
            Body::Response(Response::Reply(id, reply)) => Some((*id, reply.name())),
            Body::Chord(chord::Message::FindSuccessor(_, lookup)) => {
                Some((lookup.request?, "lookup"))
            }
            _ => None,
        }
    }

    /// If the message refuses a request for a cause that an operator can mend: that request, and the cause.
    pub fn refusal(&self) -> Option<(RequestId, &'static str)> {
        let Body::Response(Response::Reply(id, reply)) = &self.body else { return None };
        match reply {
            Reply::Blocked(_) => Some((*id, "its range is blocked")),
            Reply::Full => Some((*id, "a replica is full")),
            Reply::Lost => Some((*id, "its range changed hands before it was committed")),
            _ => None,
        }
    }

    /// Fills in how many replicas a write is on, which is known only once it commits.
    pub(crate) fn set_copies(&mut self, count: usize) {
        if let Body::Response(Response::Reply(_, Reply::Done { outcome, .. })) = &mut self.body
            && let Outcome::Written { copies, .. } = outcome
        {
            *copies = count;
        }
    }
}
