//! Each message as one line that starts with its kind. Nonces, keys and values are left out.

use std::{fmt, sync::Arc};

use itertools::Itertools;

use super::{Body, Message};
use crate::{
    Profile,
    chord::message as chord,
    control::message as control,
    liveness::message as liveness,
    ops::{Request, Response},
    paths::message as paths,
    placement::message as placement,
    replication::message::{self as replication, Item, Note, Overwrite},
};

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.body {
            Body::Liveness(message) => message.fmt(f),
            Body::Chord(message) => message.fmt(f),
            Body::Placement(message) => message.fmt(f),
            Body::Replication(message) => message.fmt(f),
            Body::Request(request) => request.fmt(f),
            Body::Response(response) => response.fmt(f),
            Body::Control(control::Message::Query(..)) => f.write_str("Query"),
            Body::Control(control::Message::Answer(..)) => f.write_str("Answer"),
            Body::Control(control::Message::Charter(_)) => f.write_str("Charter"),
            Body::Path(paths::Message::Seek) => f.write_str("Seek"),
            Body::Path(paths::Message::Found) => f.write_str("Found"),
            Body::Path(paths::Message::Refused(_)) => f.write_str("Refused"),
            Body::Path(paths::Message::Progress(..)) => f.write_str("Progress"),
        }?;
        match &self.relay {
            Some(relay) => write!(f, ", on the route {:?}", relay.route),
            None => Ok(()),
        }
    }
}

impl fmt::Display for chord::Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sits = |profile: &Option<Arc<Profile>>| match profile {
            Some(profile) => format!("at {:?}", profile.positions),
            None => "with no place yet".into(),
        };
        match self {
            Self::Notify { profile, .. } => write!(f, "Notify {}", sits(profile)),
            Self::Notified { profile, .. } => write!(f, "Notified {}", sits(profile)),
            Self::Stabilize { at } => write!(f, "Stabilize {at:?}"),
            Self::Neighbours { at, positions } => {
                write!(f, "Neighbours of {at:?}: {}", positions.iter().join(" "))
            }
            Self::Doubt(peer) => write!(f, "Doubt {peer:?}"),
            Self::FindSuccessor(_, lookup) if lookup.payload.is_some() => {
                write!(f, "FindSuccessor {:?}, with a request", lookup.target)
            }
            Self::FindSuccessor(_, lookup) => write!(f, "FindSuccessor {:?}", lookup.target),
            Self::FixFinger(target) => write!(f, "FixFinger {target:?}"),
            Self::Taken(_) => f.write_str("Taken"),
            Self::Declined(_) => f.write_str("Declined"),
            Self::NoPlace(_) => f.write_str("NoPlace"),
            Self::Successor(_, result) => write!(f, "Successor {}", result.owner),
        }
    }
}

impl fmt::Display for placement::Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Load(load) => write!(f, "Load {:.3} for weight {}", load.share, load.weight),
            Self::QueueAt(keeper) => write!(f, "QueueAt {keeper:?}"),
            Self::Enqueue | Self::GoAhead | Self::Finished | Self::Weigh => write!(f, "{self:?}"),
        }
    }
}

impl fmt::Display for liveness::Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ping { standing, .. } => write!(f, "Ping {:?}", standing.presence),
            Self::Pong { standing, .. } => write!(f, "Pong {:?}", standing.presence),
        }
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Request {} {:?}", self.op.name(), self.target)
    }
}

impl fmt::Display for Response {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Response::Reply(_, reply) => write!(f, "Reply {}", reply.name()),
            Response::Changed(_, change) => write!(f, "Changed at {:?}", change.at),
            Response::Renew(_) => f.write_str("Renew"),
            Response::Working => f.write_str("Working"),
        }
    }
}

impl fmt::Display for replication::Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tell(view) => write!(f, "Tell {} at {}", view.range, view.epoch),
            Self::Check(view, _) => write!(f, "Check {} at {}", view.range, view.epoch),
            Self::Prepare(view, ballot) => {
                write!(f, "Prepare round {} after {}", ballot.round, view.epoch)
            }
            Self::Accept(_, ballot, next) => {
                write!(f, "Accept round {}: {} {}", ballot.round, next.epoch, next.members)
            }
            Self::Open(view, _) => write!(f, "Open {} at {}", view.range, view.epoch),
            Self::Merge(_, merge) => write!(
                f,
                "Merge {} records from {}",
                merge.records.len(),
                merge.source.roster.epoch
            ),
            Self::About(_, note) => note.fmt(f),
        }
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Note::Checked { release: true, .. } => f.write_str("Checked: discard your copy"),
            Note::Checked { release: false, .. } => f.write_str("Checked: keep what you have"),
            Note::Promise(ballot, None) => write!(f, "Promise round {}", ballot.round),
            Note::Promise(ballot, Some((_, voted))) => {
                write!(f, "Promise round {}, having voted {}", ballot.round, voted.members)
            }
            Note::Accepted(ballot) => write!(f, "Accepted round {}", ballot.round),
            Note::Outvoted(ballot) => write!(f, "Outvoted by round {}", ballot.round),
            Note::Opened { copy, .. } => {
                write!(f, "Opened with {} keys, up to {:?}", copy.summary.keys, copy.applied)
            }
            Note::Entry { entry, .. } => write!(f, "Entry {}: {}", entry.index, entry.item),
            Note::Stored { index, .. } => write!(f, "Stored {index}"),
            Note::Differs { parts, .. } => write!(f, "Differs in {} parts", parts.len()),
            Note::Ttls { sooner, .. } => write!(f, "Ttls: {} end sooner", sooner.len()),
            Note::Closed { .. } => f.write_str("Closed"),
            Note::Nudge { index, .. } => write!(f, "Nudge {index}"),
            Note::Synced { seq, .. } => write!(f, "Synced {seq}"),
            Note::AskLease { epoch, .. } => write!(f, "AskLease in {epoch}"),
            Note::Lease { .. } => f.write_str("Lease"),
            Note::Merged { .. } => f.write_str("Merged"),
        }
    }
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Item::Write(Overwrite { id, stored: Some(stored), .. })
                if stored.record.is_tombstone() =>
            {
                write!(f, "tombstone {id:?}")
            }
            Item::Write(Overwrite { id, stored: Some(_), .. }) => write!(f, "put {id:?}"),
            Item::Write(Overwrite { id, stored: None, .. }) => write!(f, "delete {id:?}"),
            Item::Compare(parts) => write!(f, "compare {} parts", parts.len()),
            Item::Replace(range, records) => {
                write!(f, "replace {range} with {} records", records.len())
            }
            Item::Ttls { ttls, .. } => write!(f, "{} TTLs", ttls.len()),
            Item::CaughtUp(write) => write!(f, "caught up to {write:?}"),
            Item::Watchers(id, watchers) => write!(f, "{} watchers of {id:?}", watchers.len()),
            Item::Lease { .. } => f.write_str("lease"),
            Item::Seal => f.write_str("seal"),
            Item::Poll => f.write_str("poll"),
            Item::Group(group) => write!(f, "{} writes to a group", group.writes.len()),
        }
    }
}
