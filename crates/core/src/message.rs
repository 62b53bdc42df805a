//! The envelope around every part's messages.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    Outcome, Peer, Range, RequestId, control, liveness, overlay, ranges,
    requests::{self, Reply},
};

const LARGE: usize = 32 << 10;

/// What one core sends to another. Transports carry it as it is, through [`codec`](crate::codec).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Message {
    pub(crate) body: Body,
    /// How far the sender's disk had got, on the messages that [`Message::is_stamped`] picks.
    pub(crate) progress: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Body {
    Liveness(liveness::Message),
    Overlay(overlay::Message),
    Ranges(ranges::Message),
    Request(requests::Request),
    Requests(requests::Message),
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
    Overlay(overlay::Message),
    Ranges(ranges::Message),
    Request(requests::Request),
    Requests(requests::Message),
    Control(control::Message)
);

impl Message {
    /// Whether it is of a kind that says how far its sender's disk has got. Votes and copies
    /// rest on that disk, and pings reach the peers that take no part in them.
    pub(crate) fn is_stamped(&self) -> bool {
        matches!(self.body, Body::Ranges(_) | Body::Liveness(_))
    }

    pub(crate) fn stamped(self, progress: Option<u64>) -> Message {
        Message { progress: progress.filter(|_| self.is_stamped()), ..self }
    }

    /// Visits the peers that the receiver may want to reach because of this message. The
    /// transport makes sure that it can.
    pub fn mentions(&self, mut visit: impl FnMut(Peer)) {
        match &self.body {
            Body::Liveness(_) | Body::Request(_) => {}
            Body::Overlay(message) => message.mentions(&mut visit),
            Body::Ranges(message) => message.mentions(&mut visit),
            Body::Requests(message) => message.mentions(&mut visit),
            Body::Control(message) => message.mentions(&mut visit),
        }
    }

    /// Roughly the bytes of user data in the message.
    pub fn size(&self) -> usize {
        match &self.body {
            Body::Ranges(message) => message.size(),
            Body::Request(request) => request.size(),
            Body::Requests(message) => message.size(),
            Body::Control(message) => message.size(),
            _ => 0,
        }
    }

    /// Whether the message is large, and may go apart so as not to hold up the small ones.
    pub fn is_bulk(&self) -> bool {
        // A watcher would take changes that overtake each other for a gap.
        self.size() > LARGE && !matches!(self.body, Body::Requests(requests::Message::Changed(..)))
    }

    /// The range that the message is about, or just its last id if it names no more.
    pub fn range(&self) -> Option<Range> {
        if let Body::Ranges(message) = &self.body { message.range() } else { None }
    }

    /// Whether the message belongs to a lookup that someone is tracing.
    pub fn is_traced(&self) -> bool {
        matches!(&self.body, Body::Overlay(overlay::Message::Lookup(_, lookup)) if lookup.traced)
    }

    /// Whether the message is a request or a read's answer, which a congested link sheds first:
    /// the request is then simply made again. All others keep the ring and its copies in order.
    pub fn is_sheddable(&self) -> bool {
        matches!(self.body, Body::Request(_)) || self.answered_read().is_some()
    }

    pub(crate) fn answered_read(&self) -> Option<RequestId> {
        match &self.body {
            Body::Requests(requests::Message::Reply(id, Reply::Done { outcome, .. })) => {
                matches!(outcome, Outcome::Value(_) | Outcome::Page { .. }).then_some(*id)
            }
            _ => None,
        }
    }

    /// The request that the message carries or answers, and what the message is, for logs.
    pub fn request(&self) -> Option<(RequestId, &'static str)> {
        match &self.body {
            Body::Request(request) => Some((request.id, "request")),
            Body::Requests(requests::Message::Reply(id, reply)) => Some((*id, reply.name())),
            Body::Overlay(overlay::Message::Lookup(_, lookup)) => Some((lookup.request?, "lookup")),
            _ => None,
        }
    }

    /// Fills in how many replicas a write is on, which is known only once it commits.
    pub(crate) fn set_copies(&mut self, count: usize) {
        if let Body::Requests(requests::Message::Reply(_, Reply::Done { outcome, .. })) =
            &mut self.body
            && let Outcome::Written { copies, .. } = outcome
        {
            *copies = count;
        }
    }
}

/// One line that starts with the kind of message. It leaves out nonces, keys and values.
impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.body {
            Body::Liveness(message) => message.fmt(f),
            Body::Overlay(message) => message.fmt(f),
            Body::Ranges(message) => message.fmt(f),
            Body::Request(request) => request.fmt(f),
            Body::Requests(message) => message.fmt(f),
            Body::Control(control::Message::Query(..)) => f.write_str("Query"),
            Body::Control(control::Message::Answer(..)) => f.write_str("Answer"),
        }
    }
}
