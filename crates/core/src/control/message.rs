//! What an operator's tool can ask of one peer by name.

use std::{sync::Arc, time::Duration};

use crate::{
    Epoch, Failure, Id, Op, Outcome, Peer, Range, RequestId,
    charter::{Charter, Denial, Grant, Secret, Target},
    report::{Detail, Report},
};

/// A question or an order for one peer.
#[derive(Clone, Debug)]
pub enum Query {
    /// Describe yourself.
    Report(Detail),
    /// Make this request as your own, within this time.
    Run(Target, Op, Duration),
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
    /// Exchange nothing with these peers, as if the network were split. Only a peer that
    /// [obeys faults](crate::Config::obeys_faults) agrees.
    CutOff(Vec<Peer>),
    /// Act as if your links or your disk were this slow. The same goes for this.
    Slow(Slowness),
    /// Found a ring together with these peers, each at its positions, in a lineage of this generation and
    /// nonce. Only a peer that [waits for that](crate::Core::await_founders) agrees.
    FoundTogether(u32, u32, Vec<(Peer, Vec<Id>)>),
    /// Describe yourself, naming only the keys that this grant may see.
    ReportWithin(Detail, Grant),
    /// What does the token with this hash allow?
    Token(Secret),
    /// Send your copy of the charter.
    Charter,
    /// Merge this into it. Refused until it is on disk, so ask again.
    Amend(Arc<Charter>),
    /// Stop, keeping your data.
    Stop,
}

impl Query {
    /// What it tells a peer to do, if that changes the ring.
    pub(crate) fn order(&self) -> Option<&'static str> {
        Some(match self {
            Query::Found => "found the ring",
            Query::Leave => "leave",
            Query::Stop => "stop",
            Query::Dismiss(_) => "forget peers",
            Query::Restart(ranges) if !ranges.is_empty() => {
                "restart blocked ranges from its own copies"
            }
            Query::Reposition(..) => "change its weight or its positions",
            Query::LimitTransfers(_) => "change its throttle until it restarts",
            _ => return None,
        })
    }
}

/// How much slower than it is a peer under test pretends to be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Slowness {
    /// Added to each round trip to it, half on either way.
    pub delay: Duration,
    /// The bytes a second that its links carry in each direction, all together.
    pub rate: Option<u64>,
    /// Added to each write of its disk.
    pub disk: Duration,
}

/// What a peer says to a [`Query`].
#[derive(Clone, Debug)]
pub enum Answer {
    /// For [`Query::Report`].
    Report(Box<Report>),
    /// For [`Query::Run`].
    Ran(Box<Result<Outcome, Failure>>),
    /// It has done, or begun, what it was told.
    Agreed,
    /// It cannot: it is the last peer, or is already moving or in a ring.
    Refused,
    /// The asker's ticket does not allow it.
    Denied(Denial),
    /// For [`Query::Token`].
    Grant(Grant),
    /// For [`Query::Charter`].
    Charter(Arc<Charter>),
}

#[derive(Clone, Debug)]
pub(crate) enum Message {
    Query(RequestId, Box<Query>),
    Answer(RequestId, Answer),
    /// "Our digests differ, so here is my copy."
    Charter(Arc<Charter>),
}
