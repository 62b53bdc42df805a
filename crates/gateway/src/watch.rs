//! A key's changes as server-sent events.
//!
//! Changes are taken from the node at once, and wait for the client within the budget. When there
//! is no room for one, the watch is let go, and made anew once the client has caught up.

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::{
    body::{Body, Bytes},
    extract::State,
    http::header,
    response::{IntoResponse, Response},
};
use chordial::{Change, Error, Watch};
use futures::{StreamExt, stream};
use tokio::{sync::mpsc, time::timeout};

use crate::{Gateway, budget::Budget, error::Problem, keys::Key, state::Shared};

/// What may wait for one client.
const MAX_UNREAD: usize = 1024;
const MAX_UNREAD_BYTES: usize = 16 << 20;
const KEEP_ALIVE: Duration = Duration::from_secs(15);

pub(crate) async fn watch(State(gateway): Shared, Key(key): Key) -> Result<Response, Problem> {
    let permit = gateway.watches.clone().try_acquire_owned().map_err(|_| Error::Busy)?;
    let changes = gateway.node.watch(&key).await?;
    let (unread, mut events) = mpsc::channel(MAX_UNREAD);
    tokio::spawn(async move {
        tokio::select! {
            _ = forward(&gateway, &key, changes, &unread) => {}
            () = unread.closed() => {}
            () = gateway.stopping.clone().begun() => {}
        }
    });
    let events = stream::poll_fn(move |cx| {
        let _held_while_streaming = &permit;
        events.poll_recv(cx)
    });
    let kept_alive = stream::unfold(events, async |mut events| {
        let event = timeout(KEEP_ALIVE, events.next()).await.unwrap_or(Some(":\n\n".into()))?;
        Some((Ok::<Bytes, Infallible>(event), events))
    });
    let headers = [(header::CONTENT_TYPE, "text/event-stream")];
    Ok((headers, Body::from_stream(kept_alive)).into_response())
}

/// Runs until the client or the node has gone.
async fn forward(
    gateway: &Arc<Gateway>,
    key: &[u8],
    mut changes: Watch,
    unread: &mpsc::Sender<Bytes>,
) -> Option<Infallible> {
    let own_budget = Budget::new(MAX_UNREAD_BYTES);
    let (mut own, mut shared) = (own_budget.share(), gateway.budget.share());
    let mut missed = false;
    loop {
        let event = event(changes.next().await?, std::mem::take(&mut missed));
        let size = event.len();
        let is_alone = unread.capacity() == MAX_UNREAD;
        let has_room = unread.capacity() > 0
            && own.try_grow(size)
            && if is_alone { shared.admits(size) } else { shared.try_grow(size) };
        if has_room {
            unread.send(own.hold(shared.hold(event))).await.ok()?;
            (own, shared) = (own_budget.share(), gateway.budget.share());
        } else {
            drop((event, changes));
            drop(unread.reserve_many(MAX_UNREAD).await.ok()?);
            own.wait_for(size).await;
            if !shared.admits(size) {
                shared.wait_for(size).await;
            }
            changes = gateway.node.watch(key).await.ok()?;
            missed = true;
        }
    }
}

fn event(mut change: Change, missed: bool) -> Bytes {
    change.missed |= missed;
    let json = serde_json::to_string(&change).expect("a change is plain data");
    // A client that listens only for messages is not shown a state that it has had.
    let kind = if change.stale { "event: stale\n" } else { "" };
    [kind, "data: ", &json, "\n\n"].concat().into()
}
