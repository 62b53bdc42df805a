//! The peers that a message names. Its receiver may want to reach them, so the transport sends
//! their addresses ahead of it.

use super::{Body, Message};
use crate::{
    Answer, Failure, LookupResult, Outcome, Peer,
    chord::message as chord,
    control::message as control,
    ops::{Reply, Response},
    placement::message as placement,
    replication::message::{self as replication, Note},
    spans::Tracing,
};

impl Message {
    /// Visits the peers that the receiver may want to reach because of this message.
    pub fn mentions(&self, mut visit: impl FnMut(Peer)) {
        if let Some(relay) = &self.relay {
            visit(relay.route[0]);
        }
        if let Some(Tracing::Returned(spans)) = self.tracing.as_deref() {
            spans.iter().map(|span| span.peer).for_each(&mut visit);
        }
        match &self.body {
            Body::Chord(message) => in_chord(message, visit),
            Body::Placement(placement::Message::QueueAt(keeper)) => visit(*keeper),
            Body::Replication(message) => in_replication(message, visit),
            Body::Response(Response::Reply(_, reply)) => in_reply(reply, visit),
            Body::Control(control::Message::Query(_, query))
                if let control::Query::FoundTogether(.., founders) = &**query =>
            {
                founders.iter().map(|&(peer, _)| peer).for_each(visit);
            }
            Body::Control(control::Message::Answer(_, answer)) => in_answer(answer, visit),
            _ => {}
        }
    }
}

fn in_chord(message: &chord::Message, visit: impl FnMut(Peer)) {
    use chord::Message::{FindSuccessor, Neighbours, Successor};
    match message {
        Neighbours { positions, .. } => positions.iter().map(|at| at.peer).for_each(visit),
        FindSuccessor(_, lookup) => {
            lookup.trail.iter().take(1).chain([&lookup.reply_to]).copied().for_each(visit);
        }
        Successor(_, result) => {
            let LookupResult { start, owner, successors, path, window, .. } = &**result;
            let path = path.iter().flat_map(|hop| hop.timed_out.iter().chain([&hop.to.peer]));
            let window = window.iter().map(|position| &position.peer);
            path.chain(window)
                .chain(successors)
                .chain([start, &owner.peer])
                .copied()
                .for_each(visit);
        }
        _ => {}
    }
}

fn in_replication(message: &replication::Message, visit: impl FnMut(Peer)) {
    use replication::Message::{About, Accept, Check, Merge, Open, Prepare, Tell};
    match message {
        Tell(view) | Check(view, _) | Prepare(view, _) | Open(view, _) | Merge(view, _) => {
            view.peers().for_each(visit);
        }
        Accept(views, _, next) => {
            views.iter().flat_map(|view| view.peers()).chain(next.peers()).for_each(visit);
        }
        About(_, Note::Promise(_, Some((_, roster)))) => roster.peers().for_each(visit),
        About(..) => {}
    }
}

fn in_reply(reply: &Reply, visit: impl FnMut(Peer)) {
    match reply {
        Reply::Done { outcome: Outcome::Located { view, .. }, .. }
        | Reply::Done { view: Some(view), .. }
        | Reply::Moved(view) => view.peers().for_each(visit),
        Reply::Blocked(missing) => missing.iter().copied().for_each(visit),
        _ => {}
    }
}

fn in_answer(answer: &Answer, visit: impl FnMut(Peer)) {
    match answer {
        Answer::Report(report) => report
            .peers()
            .chain(report.relayed.iter().flat_map(|&ends| <[Peer; 2]>::from(ends)))
            .for_each(visit),
        Answer::Ran(result) => match &**result {
            Ok(Outcome::Located { view, route }) => {
                view.peers().chain(route.iter().map(|leg| leg.to)).for_each(visit);
            }
            Err(Failure::Blocked(missing)) => missing.iter().copied().for_each(visit),
            _ => {}
        },
        _ => {}
    }
}
