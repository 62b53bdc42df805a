//! Each message as a sentence, for someone who is learning the protocol.

use itertools::Itertools;

use super::{Body, Message};
use crate::{
    Members, Notation, Op, Outcome, Peer, Presence,
    chord::message as chord,
    liveness::message as liveness,
    ops::{Reply, Request, Response},
    paths::message as paths,
    placement::message as placement,
    replication::message::{self as replication, Item, Note},
};

/// What a message is about.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub enum Topic {
    /// The lookups that requests and traces make.
    Lookups,
    /// Requests, with the writes and leases that they cause.
    Requests,
    /// Joining, stabilizing and fixing fingers.
    Ring,
    /// Views, and copying ranges.
    Copies,
    /// Failure detection and detours.
    Pings,
}

/// The names that a sentence uses.
pub struct Cast<'a> {
    /// The message's sender.
    pub from: Peer,
    /// Its receiver.
    pub to: Peer,
    /// The name of any peer.
    pub name: &'a dyn Fn(Peer) -> String,
    /// How to write ids.
    pub notation: Notation,
}

impl Cast<'_> {
    fn both(&self) -> (String, String) {
        ((self.name)(self.from), (self.name)(self.to))
    }

    fn list(&self, peers: impl IntoIterator<Item = Peer>) -> String {
        peers.into_iter().unique().map(self.name).join(", ")
    }

    fn holders(&self, members: &Members) -> String {
        let owner = (self.name)(members.owner());
        match &members.replicas[1..] {
            [] => format!("owned by {owner}"),
            others => format!("owned by {owner}, with copies on {}", self.list(others.to_vec())),
        }
    }
}

impl Message {
    /// `None` for an answer within a lookup, which is about whatever that lookup is.
    pub fn topic(&self) -> Option<Topic> {
        use chord::Message::{Declined, FindSuccessor, NoPlace, Successor, Taken};
        use replication::Message::About;
        Some(match &self.body {
            Body::Chord(FindSuccessor(_, lookup)) if lookup.request.is_some() => Topic::Lookups,
            Body::Chord(Taken(_) | Declined(_) | NoPlace(_) | Successor(..)) => return None,
            Body::Chord(_) | Body::Placement(_) => Topic::Ring,
            Body::Request(_) | Body::Response(_) | Body::Control(_) => Topic::Requests,
            Body::Replication(About(_, note)) => match note {
                Note::Entry { entry, .. }
                    if matches!(
                        entry.item,
                        Item::Write(_) | Item::Group(_) | Item::Lease { .. }
                    ) =>
                {
                    Topic::Requests
                }
                Note::Stored { seq: 1.., .. } | Note::AskLease { .. } | Note::Lease { .. } => {
                    Topic::Requests
                }
                _ => Topic::Copies,
            },
            Body::Replication(_) => Topic::Copies,
            Body::Liveness(_) | Body::Path(_) => Topic::Pings,
        })
    }

    /// What the message does, in one sentence.
    pub fn explain(&self, cast: &Cast) -> String {
        let Some(route) = self.relay.as_ref().map(|relay| &relay.route) else {
            return format!("{}.", self.body.explain(cast));
        };
        let ends = Cast { from: route[0], to: route[route.len() - 1], ..*cast };
        let helpers = cast.list(route[1..route.len() - 1].to_vec());
        let way = if helpers.is_empty() { helpers } else { format!(", by way of {helpers}") };
        format!("{}{way}.", self.body.explain(&ends))
    }
}

impl Body {
    fn explain(&self, cast: &Cast) -> String {
        let (from, to) = cast.both();
        match self {
            Body::Liveness(message) => of_liveness(message, cast),
            Body::Chord(message) => of_chord(message, cast),
            Body::Placement(message) => of_placement(message, cast),
            Body::Replication(message) => of_replication(message, cast),
            Body::Request(request) => of_request(request, cast),
            Body::Response(Response::Reply(_, reply)) => of_reply(reply, cast),
            Body::Response(Response::Changed(..)) => {
                format!("{from} tells {to} that a key which it watches has changed")
            }
            Body::Response(Response::Renew(_)) => {
                format!("{from} tells {to} to renew its watch with the key's new owner")
            }
            Body::Response(Response::Working) | Body::Path(paths::Message::Progress(..)) => {
                format!("{from} tells {to} that a slow link is still getting its data across")
            }
            Body::Control(crate::control::message::Message::Query(..)) => {
                format!("{from} asks {to} about its state, or gives it an order")
            }
            Body::Control(crate::control::message::Message::Charter(_)) => {
                format!("{from} sends {to} its copy of the charter")
            }
            Body::Control(_) => format!("{from} answers {to}"),
            Body::Path(paths::Message::Seek) => format!("{from} looks for another way to {to}"),
            Body::Path(paths::Message::Found) => format!("{from} tells {to} that this way works"),
            Body::Path(paths::Message::Refused(_)) => {
                format!("{from} turns {to} away, since its data folder has gone back")
            }
        }
    }
}

fn of_liveness(message: &liveness::Message, cast: &Cast) -> String {
    let (from, to) = cast.both();
    let liveness::Message::Ping { standing, .. } = message else {
        return format!("{from} answers the ping of {to}");
    };
    match standing.presence {
        Presence::Present => format!("{from} asks whether {to} is still there"),
        Presence::Leaving => format!("{from} tells {to} that it is leaving"),
        Presence::Stopping => format!("{from} tells {to} that it is stopping for a while"),
        Presence::Left | Presence::Stopped => format!("{from} says goodbye to {to}"),
        Presence::Sick => format!("{from} tells {to} that it has stepped down for its slow disk"),
    }
}

fn of_chord(message: &chord::Message, cast: &Cast) -> String {
    use chord::{Message::*, Phase};
    let ((from, to), id) = (cast.both(), |id| cast.notation.id(id));
    match message {
        Notify { profile: Some(_), .. } => {
            format!("{from} notifies {to} of its place on the ring, and asks where {to} sits")
        }
        Notify { profile: None, .. } => {
            format!("{from}, which is joining, asks where {to} sits before it lists {to}")
        }
        Notified { profile: Some(_), .. } => format!("{from} tells {to} where it sits"),
        Notified { profile: None, .. } => format!("{from} tells {to} that it has no place yet"),
        Stabilize { at } => {
            format!("{from} stabilizes: it asks {to} which peers are around {}", id(*at))
        }
        Neighbours { at, positions } => {
            let peers = cast.list(positions.iter().map(|position| position.peer));
            let peers = if peers.is_empty() { "no other peer".into() } else { peers };
            format!("{from} tells {to} that around {} it knows {peers}", id(*at))
        }
        Doubt(peer) => format!("{from} warns {to} that {} does not answer", (cast.name)(*peer)),
        FindSuccessor(_, lookup) => {
            let purpose = match (lookup.for_finger, &lookup.payload) {
                (true, _) => " for a finger",
                (_, Some(_)) => ", with a get on board",
                _ => "",
            };
            let why = match (lookup.start, lookup.phase) {
                (None, _) => "its way into the ring",
                (_, Phase::Approaching) => "the best step towards it in its tables",
                (_, Phase::Closing) => "which its lists show to be that successor",
            };
            format!(
                "{from} asks for the successor of {}{purpose} at {to}, {why}",
                id(lookup.target)
            )
        }
        Taken(_) => format!("{from} confirms that it has the lookup, so {to} need not try another"),
        Declined(_) | NoPlace(_) => format!("{from} cannot take the lookup, so {to} tries another"),
        Successor(_, result) => {
            format!("{from} answers {to}: the successor is {}", (cast.name)(result.owner.peer))
        }
        FixFinger(target) => {
            format!("{from} no longer owns {}, and tells {to} to fix its finger", id(*target))
        }
    }
}

fn of_placement(message: &placement::Message, cast: &Cast) -> String {
    use placement::Message::*;
    let (from, to) = cast.both();
    match message {
        Enqueue => format!("{from} asks {to}, which keeps the joiners' queue, for its turn"),
        QueueAt(keeper) => format!("{from} sends {to} on to the queue at {}", (cast.name)(*keeper)),
        GoAhead => format!("{from} lets {to} choose its positions"),
        Finished => format!("{from} has its positions, so {to} can let the next joiner choose"),
        Weigh => format!("{from} asks how much {to} stores, to find where it would help most"),
        Load(load) => {
            format!("{from} tells {to} that it stores {:.1}% of the ring", 100.0 * load.share)
        }
    }
}

fn of_request(request: &Request, cast: &Cast) -> String {
    let ((from, to), id) = (cast.both(), cast.notation.id(request.target));
    match &request.op {
        Op::Get | Op::GetStale => format!("{from} asks {to} for the value at {id}"),
        Op::Write(write) if write.stored.is_some() => {
            format!("{from} asks {to} to store a value at {id}")
        }
        Op::Write(_) => format!("{from} asks {to} to delete the value at {id}"),
        Op::Locate => format!("{from} asks {to} who holds {id}"),
        Op::List(_) => format!("{from} asks {to} for its keys from {id} on"),
        Op::Watch(..) => format!("{from} asks {to} to report changes at {id}"),
        Op::Touch(..) => format!("{from} asks {to} to renew the value at {id}"),
        Op::Unwatch(_) => format!("{from} asks {to} to stop reporting changes at {id}"),
        Op::Group(_) if request.op.has_effect() => {
            format!("{from} asks {to} to change the group at {id}")
        }
        Op::Group(_) => format!("{from} asks {to} about the group at {id}"),
        Op::Call(_) => format!("{from} sends a call for the owner of {id} to {to}"),
    }
}

fn of_reply(reply: &Reply, cast: &Cast) -> String {
    let (from, to) = cast.both();
    let answer = match reply {
        Reply::Done { outcome, .. } => match outcome {
            Outcome::Value(Some(_)) => "here is the value".into(),
            Outcome::Value(None) => "the key has no value".into(),
            Outcome::Written { .. } => "every replica has the write".into(),
            Outcome::Unmet { .. } | Outcome::UnmetAt { .. } => {
                "the write's condition does not hold".into()
            }
            Outcome::Located { view, .. } => format!("it is {}", cast.holders(view)),
            Outcome::Deltas(first) => format!("here are {} changes", first.deltas.len()),
            Outcome::Declined(_) => "that cannot be done".into(),
            Outcome::Page { records, .. }
            | Outcome::GroupPage(crate::GroupPage { records, .. }) => {
                format!("here are {} keys", records.len())
            }
            Outcome::Watching(_) => "the watch has begun".into(),
            Outcome::Answer(_) => "here is the call's result".into(),
        },
        Reply::Moved(view) => format!("ask {}, which owns it", (cast.name)(view.owner())),
        Reply::Retry => "the range is changing hands, so try again".into(),
        Reply::Blocked(missing) => {
            format!("the range is blocked without {}", cast.list(missing.clone()))
        }
        Reply::NoView => "it does not know who holds that range".into(),
        Reply::Full => "a replica is full".into(),
        Reply::Denied(denial) => denial.to_string(),
        Reply::NoHandler => "its application takes no calls".into(),
        Reply::Lost => "it is no longer the owner, and the outcome is unknown".into(),
    };
    format!("{from} answers {to}: {answer}")
}

fn of_replication(message: &replication::Message, cast: &Cast) -> String {
    use replication::Message::*;
    let ((from, to), range) = (cast.both(), |range| cast.notation.range(range));
    match message {
        Tell(view) => {
            format!("{from} tells {to} that {} is {}", range(view.range), cast.holders(view))
        }
        Check(view, _) => {
            format!(
                "{from} asks {to} whether its view of {} is current, and its copy needed",
                range(view.range)
            )
        }
        Prepare(view, _) => {
            format!(
                "{from} starts a vote on who is to hold {}, and asks {to} for a promise",
                range(view.range)
            )
        }
        Accept(views, _, next) => {
            let ranges = views.iter().map(|view| range(view.range)).join(" and ");
            format!("{from} asks {to} to vote that {ranges} be {}", cast.holders(next))
        }
        Open(view, _) => format!("{from} asks {to} to keep a copy of {}", range(view.range)),
        Merge(view, _) => {
            format!(
                "{from} sends {to} what it has of {} from before it was given up",
                range(view.range)
            )
        }
        About(_, note) => of_note(note, cast),
    }
}

fn of_note(note: &Note, cast: &Cast) -> String {
    let (from, to) = cast.both();
    match note {
        Note::Checked { release: true, .. } => {
            format!("{from} lets {to} delete its copy of the range")
        }
        Note::Checked { .. } => format!("{from} confirms the view, and {to} keeps what it has"),
        Note::Promise(..) => format!("{from} promises {to} to ignore earlier votes on the range"),
        Note::Accepted(_) => format!("{from} votes for the holders that {to} has proposed"),
        Note::Outvoted(_) => format!("{from} tells {to} that a later vote has begun"),
        Note::Opened { copy, .. } => {
            format!(
                "{from} agrees, and tells {to} that it has {} of the range's keys",
                copy.summary.keys
            )
        }
        Note::Entry { entry, .. } => of_item(&entry.item, cast),
        Note::Stored { .. } | Note::Synced { .. } => {
            format!("{from} has stored all that {to} has sent it for the range")
        }
        Note::Differs { parts, .. } => {
            format!("{from} tells {to} that {} parts differ", parts.len())
        }
        Note::Ttls { .. } => format!("{from} tells {to} which keys expire sooner by its count"),
        Note::Closed { .. } => {
            format!("{from} has lost its place in the copy, so {to} starts again")
        }
        Note::Nudge { .. } => format!("{from} asks whether {to} got the last part of the copy"),
        Note::AskLease { .. } => {
            format!("{from} asks {to} for a lease, so that it can answer reads alone")
        }
        Note::Lease { .. } => format!("{from} grants {to} the lease"),
        Note::Merged { .. } => format!("{from} has merged the keys that {to} sent"),
    }
}

fn of_item(item: &Item, cast: &Cast) -> String {
    let (from, to) = cast.both();
    match item {
        Item::Group(_) => format!("{from} passes a change of a group on to its replica {to}"),
        Item::Write(crate::replication::message::Overwrite { id, .. }) => {
            format!("{from} passes the write at {} on to its replica {to}", cast.notation.id(*id))
        }
        Item::Compare(_) => {
            format!("{from} sends {to} summaries, to find where their copies differ")
        }
        Item::Replace(range, records) => {
            format!(
                "{from} copies the {} keys of {} to {to}",
                records.len(),
                cast.notation.range(*range)
            )
        }
        Item::Ttls { .. } => format!("{from} tells {to} when the range's keys expire"),
        Item::CaughtUp(_) => format!("{from} tells {to} that its copy is complete"),
        Item::Watchers(..) => format!("{from} tells {to} who watches a key"),
        Item::Lease { .. } => format!("{from} grants {to} the lease"),
        Item::Seal => format!(
            "{from} takes no more writes in the range, which is about to change hands, and tells {to}"
        ),
        Item::Poll => format!("{from} tells its replica {to} that the range serves"),
    }
}
