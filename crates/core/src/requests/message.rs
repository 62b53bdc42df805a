//! What goes between the peer that makes a request and the peer that serves it.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Change, Op, Outcome, RequestId};
use crate::{Epoch, Id, Peer, View};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Request {
    pub id: RequestId,
    pub target: Id,
    /// The epoch of the view that the sender went by. If it is stale, the reply brings a newer.
    pub assumed: Epoch,
    pub op: Op,
}

impl Request {
    pub fn size(&self) -> usize {
        self.op.size()
    }
}

/// Every reply but `Done` and `Lost` means that the request was not applied.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Reply {
    /// `hot` asks the sender to spread its reads of this key over the replicas.
    Done {
        outcome: Outcome,
        view: Option<View>,
        hot: bool,
    },
    Moved(View),
    Retry,
    Blocked(Vec<Peer>),
    NoView,
    Full,
    NoHandler,
    /// The owner took the request and cannot say what became of it.
    Lost,
}

impl Reply {
    pub fn to(self, request: RequestId) -> crate::Message {
        Message::Reply(request, self).into()
    }

    pub fn name(&self) -> &'static str {
        match self {
            Reply::Done { .. } => "answer",
            Reply::Moved(_) => "redirect",
            Reply::Retry => "retry",
            Reply::Lost => "outcome unknown",
            Reply::Blocked(_) | Reply::NoView | Reply::Full | Reply::NoHandler => "refusal",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Message {
    Reply(RequestId, Reply),
    Changed(RequestId, Box<Change>),
    /// The watched key has a new owner.
    Renew(RequestId),
}

impl Message {
    pub fn mentions(&self, visit: &mut impl FnMut(Peer)) {
        match self {
            Message::Reply(_, Reply::Done { outcome: Outcome::Located { view, .. }, .. })
            | Message::Reply(_, Reply::Done { view: Some(view), .. } | Reply::Moved(view)) => {
                view.peers().for_each(visit);
            }
            Message::Reply(_, Reply::Blocked(missing)) => missing.iter().copied().for_each(visit),
            _ => {}
        }
    }

    /// Roughly the bytes of user data in it.
    pub fn size(&self) -> usize {
        match self {
            Message::Reply(_, Reply::Done { outcome, .. }) => outcome.size(),
            Message::Changed(_, change) => change.size(),
            _ => 0,
        }
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let op = match &self.op {
            Op::Get => "get",
            Op::GetStale => "stale get",
            Op::Write(write) if write.stored.is_some() => "put",
            Op::Write(_) => "delete",
            Op::Locate => "locate",
            Op::List(_) => "list",
            Op::Watch(..) => "watch",
            Op::Call(_) => "call",
        };
        write!(f, "Request {op} {:?}", self.target)
    }
}

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Message::Reply(_, reply) => write!(f, "Reply {}", reply.name()),
            Message::Changed(_, change) => write!(f, "Changed at {}", change.at),
            Message::Renew(_) => f.write_str("Renew"),
        }
    }
}
