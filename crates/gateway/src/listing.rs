//! Listing keys, in such a way that a part is never taken for the whole.

use std::io;

use axum::{
    body::Body,
    extract::State,
    http::{StatusCode, Version, header},
    response::{IntoResponse, Response},
};
use chordial::{Entry, Error, Id, Notation, json};
use futures::{Stream, StreamExt, TryStreamExt, stream};

use tokio::sync::oneshot;

use crate::{
    budget::{Share, until_sent},
    error::Problem,
    keys::Scope,
    options::Options,
    state::Shared,
};

/// A listing reads 16 parts of the ring side by side, in pages of 256 KiB.
pub(crate) const PAGES: usize = 4 << 20;
const KEYS_IN_CHUNK: usize = 256;
/// The longest listing that is sent with its length.
const MAX_WHOLE: usize = 64 << 20;

pub(crate) async fn list(
    State(gateway): Shared,
    Scope { node, .. }: Scope,
    version: Version,
    options: Options,
) -> Result<Response, Problem> {
    let prefix = options.only(&["prefix", "values", "limit", "cursor"])?.prefix();
    let values = options.get("values")?.unwrap_or(false);
    let line = move |entry: Entry| {
        format!("{}\n", if values { json::keyed(&entry).into() } else { json::key(&entry.key) })
    };
    let mut share = gateway.budget.share();
    share.ask_for(PAGES).await?;
    let (limit, cursor) = (options.get::<usize>("limit")?, options.get::<String>("cursor")?);
    if limit.is_none() && cursor.is_none() {
        let lines = if values {
            node.entries(prefix).map_ok(line).left_stream()
        } else {
            node.keys(prefix).map_ok(|key| format!("{}\n", json::key(&key))).right_stream()
        };
        return respond(lines, version, share).await;
    }
    let parse = |cursor: String| {
        Notation::default().parse(&cursor).ok().filter(|id| id.to_string() == cursor)
    };
    let from = cursor.map_or(Some(Id::MIN), parse).ok_or_else(|| {
        Problem::bad_request("cursor: give the `Chordial-Cursor` of the last page")
    })?;
    let page = node.page(prefix, from, limit.unwrap_or(usize::MAX), values).await?;
    let cursor = page.next.map(|next| [("chordial-cursor", next.to_string())]);
    Ok((cursor, respond(stream::iter(page.entries).map(line).map(Ok), version, share).await?)
        .into_response())
}

/// The `lines` of a listing that has this `share`.
pub(crate) async fn respond(
    lines: impl Stream<Item = Result<String, Error>> + Send + Unpin + 'static,
    version: Version,
    share: Share,
) -> Result<Response, Problem> {
    let chunks = lines
        .try_ready_chunks(KEYS_IN_CHUNK)
        .map_ok(|lines| lines.concat())
        .map_err(|error| error.1);
    let body = if version < Version::HTTP_11 {
        whole(chunks, share).await?
    } else {
        chunked(chunks, share).await?
    };
    Ok(([(header::CONTENT_TYPE, "application/jsonl")], body).into_response())
}

/// In HTTP/1.0, which many proxies speak, a stream that breaks off looks like one that has ended.
/// Only a length tells them apart.
async fn whole(
    mut chunks: impl Stream<Item = Result<String, Error>> + Unpin,
    mut share: Share,
) -> Result<Body, Problem> {
    let mut listing = String::new();
    while let Some(chunk) = chunks.try_next().await? {
        listing.push_str(&chunk);
        if listing.len() > MAX_WHOLE {
            return Err(Problem::new(
                StatusCode::HTTP_VERSION_NOT_SUPPORTED,
                "a listing of over 64 MiB needs HTTP/1.1; have your proxy use that, or give a longer `prefix`",
            ));
        }
        if !share.try_grow(PAGES + listing.len()) {
            return Err(Error::Busy.into());
        }
    }
    Ok(share.hold(listing.into()).into())
}

/// A failure midway breaks the response off. A proxy may hide that from its own client, so the
/// reason goes first, where the next key would be.
async fn chunked(
    mut chunks: impl Stream<Item = Result<String, Error>> + Send + Unpin + 'static,
    share: Share,
) -> Result<Body, Problem> {
    let first = chunks.try_next().await?;
    let rest = first.map(|first| stream::iter([Ok(first)]).chain(chunks));
    let body = stream::iter(rest).flatten().flat_map(move |chunk| {
        let _held_while_streaming = &share;
        match chunk {
            Ok(keys) => stream::iter([Ok(keys.into())]).left_stream(),
            Err(error) => {
                let reason = Problem::from(error).body().to_string();
                // hyper throws away what it has not sent yet when a body fails.
                let (sending, sent) = oneshot::channel::<()>();
                let failure = stream::once(sent).map(|_| Err(io::Error::other("broken off")));
                stream::iter([Ok(until_sent(reason.into(), sending))]).chain(failure).right_stream()
            }
        }
    });
    Ok(Body::from_stream(body))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::budget::Budget;

    #[tokio::test]
    async fn a_whole_listing_that_fails_midway_is_refused() {
        let chunks = stream::iter([Ok("{\"key\":\"a\"}\n".into()), Err(Error::TimedOut)]);
        let refusal = whole(chunks, Budget::new(2 * PAGES).share()).await.err().unwrap();
        assert_eq!(refusal.into_response().status(), 503);
    }
}
