//! What goes between the peer that makes a request and the peer that serves it.

use super::{
    change::Change,
    op::{Op, Outcome},
};
use crate::{Denial, Epoch, Id, Name, Peer, RequestId, View};

#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub id: RequestId,
    pub target: Id,
    /// The epoch of the view that the sender went by. If it is stale, the reply brings a newer.
    pub assumed: Epoch,
    pub op: Op,
    pub name: Option<Box<Name>>,
}

/// Every reply but `Done` and `Lost` means that the request was not applied.
#[derive(Clone, Debug)]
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
    Denied(Denial),
}

impl Reply {
    pub fn to(self, request: RequestId) -> Response {
        Response::Reply(request, self)
    }

    pub fn name(&self) -> &'static str {
        match self {
            Reply::Done { .. } => "answer",
            Reply::Moved(_) => "redirect",
            Reply::Retry => "retry",
            Reply::Lost => "outcome unknown",
            Reply::Denied(_) => "denial",
            Reply::Blocked(_) | Reply::NoView | Reply::Full | Reply::NoHandler => "refusal",
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Response {
    Reply(RequestId, Reply),
    Changed(RequestId, Box<Change>),
    /// The watched key has a new owner.
    Renew(RequestId),
    /// "Answers for you are behind a slow link, and it is getting them across."
    Working,
}
