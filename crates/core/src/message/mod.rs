//! The envelope around every part's messages.

mod describe;
mod mentions;

use crate::{
    Answer, Outcome, Query, Range, RequestId, Stored,
    chord::message as chord,
    control::message as control,
    liveness::message as liveness,
    ops::{Reply, Request, Response},
    placement::message as placement,
    replication::message::{self as replication, Note},
};

const LARGE: usize = 32 << 10;

/// What one core sends to another. Transports carry it as it is, through [`wire`](crate::wire).
#[derive(Clone, Debug)]
pub struct Message {
    pub(crate) body: Body,
    /// How far the sender's disk had got, on the messages that [`Message::is_stamped`] picks.
    pub(crate) progress: Option<u64>,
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
}

macro_rules! wrap {
    ($($variant:ident($inner:ty)),*) => {$(
        impl From<$inner> for Message {
            fn from(inner: $inner) -> Message {
                Message { body: Body::$variant(inner), progress: None }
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
    Control(control::Message)
);

impl Message {
    /// Whether it is of a kind that says how far its sender's disk has got. Votes and copies
    /// rest on that disk, and pings reach the peers that take no part in them.
    pub(crate) fn is_stamped(&self) -> bool {
        matches!(self.body, Body::Replication(_) | Body::Liveness(_))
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

    /// Whether the message is large, and may go apart so as not to hold up the small ones.
    pub fn is_bulk(&self) -> bool {
        // A watcher would take changes that overtake each other for a gap.
        self.size() > LARGE && !matches!(self.body, Body::Response(Response::Changed(..)))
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

    /// Whether the message is a request or a read's answer, which a congested link sheds first:
    /// the request is then simply made again. All others keep the ring and its copies in order.
    pub fn is_sheddable(&self) -> bool {
        matches!(self.body, Body::Request(_)) || self.answered_read().is_some()
    }

    pub(crate) fn answered_read(&self) -> Option<RequestId> {
        match &self.body {
            Body::Response(Response::Reply(id, Reply::Done { outcome, .. })) => {
                matches!(outcome, Outcome::Value(_) | Outcome::Page { .. }).then_some(*id)
            }
            _ => None,
        }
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

    /// Fills in how many replicas a write is on, which is known only once it commits.
    pub(crate) fn set_copies(&mut self, count: usize) {
        if let Body::Response(Response::Reply(_, Reply::Done { outcome, .. })) = &mut self.body
            && let Outcome::Written { copies, .. } = outcome
        {
            *copies = count;
        }
    }
}
