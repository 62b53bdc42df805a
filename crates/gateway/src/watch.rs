//! A key's changes as server-sent events.
//!
//! Changes are taken from the node at once, and wait for the client within the budget. When there
//! is no room for one, the watch is let go, and made anew once the client has caught up.

use std::{convert::Infallible, sync::Arc};

use axum::{body::Bytes, extract::State, response::Response};
use chordial::{Change, Watch};
use futures::stream;
use tokio::sync::mpsc;

use crate::{
    Gateway,
    budget::Budget,
    error::Problem,
    events::{self, EventStream},
    keys::{Key, Scope},
    options::Options,
    state::Shared,
};

/// What may wait for one client.
const MAX_UNREAD: usize = 1024;
const MAX_UNREAD_BYTES: usize = 16 << 20;

pub(crate) async fn watch(
    State(gateway): Shared,
    scope: Scope,
    Key(key): Key,
    options: Options,
) -> Result<Response, Problem> {
    options.only(&["key"])?;
    let stream = EventStream::open(&gateway, &scope)?;
    let changes = scope.watch(&key).await?;
    let (unread, mut events) = mpsc::channel(MAX_UNREAD);
    tokio::spawn(async move {
        tokio::select! {
            _ = forward(&gateway, (&scope, &key), changes, &unread) => {}
            () = unread.closed() => {}
        }
    });
    Ok(stream.respond(stream::poll_fn(move |cx| events.poll_recv(cx))))
}

/// Runs until the client or the node has gone.
async fn forward(
    gateway: &Arc<Gateway>,
    (scope, key): (&Scope, &[u8]),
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
            changes = scope.watch(key).await.ok()?;
            missed = true;
        }
    }
}

fn event(mut change: Change, missed: bool) -> Bytes {
    change.missed |= missed;
    // A client that listens only for messages is not shown a state that it has had.
    events::event(change.stale.then_some("stale"), &change).into()
}
