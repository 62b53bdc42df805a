//! What a *guest* may send: a client whose ticket is short of all rights.
//!
//! The peer that it is linked to screens each of its messages, also those that are only to be passed on. So whatever
//! comes from a member has been screened.

use super::rights::{Denial, Grant};
use crate::{
    Answer, Message, Peer, Presence, RequestId,
    chord::message::{self as chord, Lookup},
    control::message as control,
    message::Body,
    ops::{Reply, Request, Response},
    paths::message::{self as paths, Cause},
    spans::Tracing,
    wire,
};

/// What has become of a guest's message.
#[derive(Default)]
pub(crate) struct Screened {
    /// What may go on.
    pub allowed: Option<Message>,
    /// What its sender is told, of which request, and why.
    pub refusal: Option<(Message, RequestId, Denial)>,
    /// No correct client sends this.
    pub is_forged: bool,
}

pub(crate) fn screen(guest: Peer, grant: &Grant, mut message: Message) -> Screened {
    let forged = Screened { is_forged: true, ..Screened::default() };
    if let Some(relay) = &message.relay
        && (relay.route[0] != guest
            || relay.lives.is_some()
            || matches!(relay.cause, Cause::Returned(_)))
    {
        return forged;
    }
    message.progress = None;
    message.tracing.take_if(|tracing| matches!(**tracing, Tracing::Returned(_)));
    let mut refusal = None;
    match &mut message.body {
        Body::Request(request) => {
            if let Some(refusal) = refuse(grant, request) {
                return Screened { refusal: Some(refusal), ..Screened::default() };
            }
        }
        Body::Control(control::Message::Query(id, query)) => {
            if let Err(denial) = grant.allow_query(query) {
                let answer = control::Message::Answer(*id, Answer::Denied(denial));
                return Screened {
                    refusal: Some((answer.into(), *id, denial)),
                    ..Screened::default()
                };
            }
        }
        Body::Chord(chord::Message::FindSuccessor(_, lookup)) if is_own(lookup, guest) => {
            // The lookup goes on alone, or its sender would take us for dead.
            let mut passenger =
                lookup.payload.take().and_then(|bytes| wire::decode::<Request>(&bytes).ok());
            refusal = passenger.as_mut().and_then(|request| refuse(grant, request));
            lookup.payload = passenger
                .filter(|_| refusal.is_none())
                .map(|request| wire::encode(&request).into());
        }
        Body::Liveness(message) => {
            // Each change of presence would wake all of the peer's ranges.
            let standing = message.standing_mut();
            (standing.presence, standing.disk_delay) = (Presence::Present, None);
        }
        Body::Path(paths::Message::Seek | paths::Message::Found)
        | Body::Chord(chord::Message::Notified { profile: None, .. })
        | Body::Response(Response::Working) => {}
        _ => return forged,
    }
    Screened { allowed: Some(message), refusal, is_forged: false }
}

fn refuse(grant: &Grant, request: &mut Request) -> Option<(Message, RequestId, Denial)> {
    let denial = grant.allow(request.target, request.name.as_deref(), &mut request.op).err()?;
    Some((Reply::Denied(denial).to(request.id).into(), request.id, denial))
}

/// With any other trail, peers would learn a way to a member that leads through the guest.
fn is_own(lookup: &Lookup, guest: Peer) -> bool {
    lookup.trail == [guest]
        && lookup.reply_to == guest
        && lookup.start.is_none()
        && lookup.aimed_at.is_none()
        && !lookup.for_finger
}
