//! Reading and writing one key.

use std::time::Duration;

use axum::{
    Json,
    body::{Body, Bytes, HttpBody},
    extract::{FromRequestParts, Query, State, rejection::QueryRejection},
    http::{HeaderMap, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use chordial::{Condition, Error, MAX_VALUE, Version, Write};
use futures::TryStreamExt;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use tokio::time::timeout;

use crate::{error::Problem, state::Shared};

const UPLOAD_TIMEOUT: Duration = Duration::from_secs(60);

/// All of the path after its first two segments, or else the option `key`, percent-decoded to bytes
/// that need not be UTF-8. Clients take `.` and `..` out of a path, so such keys need the option.
pub(crate) struct Key(pub Vec<u8>);

impl<S: Sync> FromRequestParts<S> for Key {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Key, Problem> {
        let in_path = parts.uri.path().splitn(4, '/').nth(3).unwrap_or("");
        let options = parts.uri.query().unwrap_or("").split('&');
        match options.filter_map(|option| option.strip_prefix("key=")).next() {
            None => Ok(Key(percent_decode_str(in_path).collect())),
            Some(key) if in_path.is_empty() => {
                Ok(Key(percent_decode_str(&key.replace('+', " ")).collect()))
            }
            Some(_) => Err(Problem::bad_request("give the key in the path or as `key`, not both")),
        }
    }
}

/// Stands for the option that [`Key`] reads.
pub(crate) type KeyOption = Option<serde::de::IgnoredAny>;

pub(crate) type Options<T> = Result<Query<T>, QueryRejection>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct GetOptions {
    #[serde(default)]
    stale: bool,
    #[serde(rename = "key")]
    _key: KeyOption,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct PutOptions {
    ttl: Option<String>,
    #[serde(rename = "key")]
    _key: KeyOption,
}

/// An option such as `?if-version=` must not be ignored, and the key deleted regardless.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct NoOptions {
    #[serde(rename = "key")]
    _key: KeyOption,
}

fn etag(version: Version) -> [(header::HeaderName, String); 1] {
    [(header::ETAG, format!("\"{version}\""))]
}

pub(crate) async fn get(
    State(gateway): Shared,
    Key(key): Key,
    options: Options<GetOptions>,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let (node, stale) = (gateway.node_for(&headers), options?.stale);
    let mut share = gateway.budget.share();
    let entry = loop {
        let entry = if stale { node.get_stale(&key).await? } else { node.get(&key).await? };
        let entry =
            entry.ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, "the key has no value"))?;
        // The value keeps its conflicts in memory with it.
        let size = entry.conflicts.iter().chain([&entry.value]).map(Bytes::len).sum();
        if share.admits(size) {
            break entry;
        }
        // Only the read tells the size. Waiting with the value in hand would defeat the budget.
        drop(entry);
        share.ask_for(size).await?;
    };
    let conflicts = (!entry.conflicts.is_empty())
        .then(|| [("chordial-conflicts", entry.conflicts.len().to_string())]);
    Ok((etag(entry.version), conflicts, share.hold(entry.value)).into_response())
}

pub(crate) async fn put(
    State(gateway): Shared,
    Key(key): Key,
    options: Options<PutOptions>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    let ttl = options?.ttl.as_deref().map(humantime::parse_duration).transpose();
    let ttl = ttl.map_err(|error| Problem::bad_request(format!("ttl: {error}")))?;
    let size = body.size_hint().upper().unwrap_or(u64::MAX).min(MAX_VALUE as u64) as usize;
    let mut share = gateway.budget.share();
    if !share.admits(size) {
        timeout(UPLOAD_TIMEOUT, share.wait_for(size)).await.map_err(|_| Error::Busy)?;
    }
    let too_slow = |_| Problem::new(StatusCode::REQUEST_TIMEOUT, "the value took over a minute");
    let value = timeout(UPLOAD_TIMEOUT, read_value(body)).await.map_err(too_slow)??;
    finish(gateway.node_for(&headers).put(key, value).ttl(ttl), &headers).await
}

async fn read_value(body: Body) -> Result<Vec<u8>, Problem> {
    let mut chunks = body.into_data_stream();
    let mut value = Vec::new();
    let mut size = 0;
    // A client that is still sending would see a reset in place of the refusal, so a body that is
    // somewhat too large is read to its end.
    while size <= 4 * MAX_VALUE
        && let Some(chunk) = chunks.try_next().await.map_err(Problem::bad_request)?
    {
        size += chunk.len();
        if size <= MAX_VALUE {
            value.extend_from_slice(&chunk);
        }
    }
    if size > MAX_VALUE {
        return Err(Error::ValueTooLarge { size, limit: MAX_VALUE }.into());
    }
    Ok(value)
}

pub(crate) async fn delete(
    State(gateway): Shared,
    Key(key): Key,
    options: Options<NoOptions>,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    options?;
    finish(gateway.node_for(&headers).delete(key), &headers).await
}

async fn finish(write: Write<'_>, headers: &HeaderMap) -> Result<Response, Problem> {
    let written = write.condition(condition(headers)?).await?;
    Ok((etag(written.version), Json(written)).into_response())
}

/// A condition that we cannot honour is refused, since ignoring it could lose a write.
fn condition(headers: &HeaderMap) -> Result<Condition, Problem> {
    let values = |name| {
        headers
            .get_all(name)
            .iter()
            .map(|value| value.to_str().unwrap_or("").trim())
            .collect::<Vec<_>>()
    };
    match (&values(header::IF_MATCH)[..], &values(header::IF_NONE_MATCH)[..]) {
        ([], []) => Ok(Condition::Always),
        ([], ["*"]) => Ok(Condition::Absent),
        (["*"], []) => Ok(Condition::Present),
        ([tag], []) if !tag.contains(',') => {
            tag.trim_matches('"').parse().map(Condition::Version).map_err(|error| {
                Problem::new(StatusCode::PRECONDITION_FAILED, format!("If-Match: {error}"))
            })
        }
        _ => Err(Problem::bad_request(
            "give `If-Match` with one ETag or `*`, or else `If-None-Match: *`",
        )),
    }
}
