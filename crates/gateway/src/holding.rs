//! Announcements and locks, each of which lasts for as long as its response is open.

use std::time::Duration;

use axum::{
    Extension, Json,
    body::{Body, Bytes},
    extract::State,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
};
use chordial::Lock;
use futures::{FutureExt, StreamExt, stream};
use serde_json::json;

use crate::{
    conditions::Conditions,
    error::Problem,
    events::{EventStream, event},
    keys::{self, Key, Scope},
    options::Options,
    socket::Socket,
    state::Shared,
};

const TTL: Duration = Duration::from_secs(10);
/// A holder is told this often in its TTL that it still holds its lock, so that it can act on silence.
const HEARTBEATS: u32 = 20;

fn ttl_of(options: Options, headers: &HeaderMap) -> Result<Duration, Problem> {
    if Conditions::of(headers).are_given() {
        return Err(Problem::bad_request("an announcement or a lock takes no condition"));
    }
    Ok(options.only(&["key", "ttl"])?.duration("ttl")?.unwrap_or(TTL))
}

pub(crate) async fn announce(
    State(gateway): Shared,
    scope: Scope,
    Key(key): Key,
    options: Options,
    Extension(socket): Extension<Socket>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    let ttl = ttl_of(options, &headers)?;
    let stream = EventStream::open(&gateway, &scope)?.outliving_by(ttl, &socket);
    let (value, share) = keys::upload_value(&gateway, &headers, body).await?;
    let announcement = scope.into_group().announce(key, value).ttl(ttl).await?;
    let events = stream::unfold(
        (announcement, share, false),
        async |(mut announcement, share, was_live)| {
            if was_live {
                announcement.lapsed().await;
            } else {
                announcement.live().await.ok()?;
            }
            Some((
                event(None, &json!({ "live": !was_live })).into(),
                (announcement, share, !was_live),
            ))
        },
    );
    Ok(stream.respond(events))
}

pub(crate) async fn lock(
    State(gateway): Shared,
    scope: Scope,
    Key(name): Key,
    options: Options,
    Extension(socket): Extension<Socket>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    let ttl = ttl_of(options, &headers)?;
    let stream = EventStream::open(&gateway, &scope)?.outliving_by(ttl, &socket);
    let (value, share) = keys::upload_value(&gateway, &headers, body).await?;
    let election = scope.node.election(name);
    // It is made in the background, too late for a status.
    election.check_rights().await?;
    let mut campaign = election.campaign(value).ttl(ttl).into_future();
    // What is wrong with the request itself shows at once, and deserves a status.
    let campaign = match (&mut campaign).now_or_never() {
        Some(result) => std::future::ready(Ok(result?)).boxed(),
        None => campaign,
    };
    let held = stream::once(campaign).flat_map(move |lock| {
        let _held_while_streaming = &share;
        let failure = |error| event(Some("error"), &Problem::from(error).body()).into();
        match lock {
            Ok(lock) => {
                stream::unfold(Some((lock, Duration::ZERO)), move |lock| heartbeat(lock, ttl))
                    .left_stream()
            }
            Err(error) => stream::iter([failure(error)]).right_stream(),
        }
    });
    Ok(stream.respond(stream::iter([event(Some("waiting"), &json!({})).into()]).chain(held)))
}

async fn heartbeat(
    lock: Option<(Lock, Duration)>,
    ttl: Duration,
) -> Option<(Bytes, Option<(Lock, Duration)>)> {
    let (lock, pause) = lock?;
    let is_held = tokio::time::timeout(pause, lock.lost()).await.is_err();
    let event = event(None, &json!({ "held": is_held, "fence": lock.fence().to_string() }));
    Some((event.into(), is_held.then_some((lock, ttl / HEARTBEATS))))
}

pub(crate) async fn leader(
    scope: Scope,
    Key(name): Key,
    options: Options,
) -> Result<Response, Problem> {
    options.only(&["key"])?;
    let leader = scope.node.election(name).leader().await?;
    Ok(Json(leader.ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, "nobody holds this lock"))?)
        .into_response())
}
