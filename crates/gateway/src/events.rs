//! Responses that are streams of server-sent events.

use std::{convert::Infallible, time::Duration};

use axum::{
    body::{Body, Bytes},
    http::header,
    response::{IntoResponse, Response},
};
use chordial::{Error, Node};
use futures::{Stream, StreamExt, stream};
use serde::Serialize;
use tokio::{sync::OwnedSemaphorePermit, time::timeout};

use crate::{Gateway, connections::Stopping, keys::Scope, socket::Socket};

const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// The right to keep one of a gateway's limited streams open.
pub(crate) struct EventStream {
    _permit: OwnedSemaphorePermit,
    stopping: Stopping,
    keep_alive: Duration,
    /// With the token whose end is the stream's too.
    node: Node,
}

impl EventStream {
    pub fn open(gateway: &Gateway, scope: &Scope) -> Result<EventStream, Error> {
        let permit = gateway.watches.clone().try_acquire_owned().map_err(|_| Error::Busy)?;
        Ok(EventStream {
            _permit: permit,
            stopping: gateway.stopping.clone(),
            keep_alive: KEEP_ALIVE,
            node: scope.node.clone(),
        })
    }

    /// Has the stream end within about `ttl` if its client's host vanishes.
    pub fn outliving_by(self, ttl: Duration, socket: &Socket) -> EventStream {
        socket.give_up_after(ttl);
        EventStream { keep_alive: KEEP_ALIVE.min(ttl / 4), ..self }
    }

    /// It ends with `events`, with its client, with its token or with the gateway.
    pub fn respond(self, events: impl Stream<Item = Bytes> + Send + 'static) -> Response {
        let node = self.node.clone();
        let revoked = async move { node.token_revoked().await };
        let events = events.take_until(self.stopping.clone().begun()).take_until(revoked).boxed();
        let kept_alive = stream::unfold((events, self), async |(mut events, right)| {
            let event =
                timeout(right.keep_alive, events.next()).await.unwrap_or(Some(":\n\n".into()))?;
            Some((Ok::<Bytes, Infallible>(event), (events, right)))
        });
        ([(header::CONTENT_TYPE, "text/event-stream")], Body::from_stream(kept_alive))
            .into_response()
    }
}

/// With no `kind`, it is a message.
pub(crate) fn event(kind: Option<&str>, data: &impl Serialize) -> String {
    let kind = kind.map(|kind| format!("event: {kind}\n")).unwrap_or_default();
    format!("{kind}data: {}\n\n", serde_json::to_string(data).expect("it is plain data"))
}
