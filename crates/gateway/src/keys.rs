//! Reading and writing one key.

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::{
    Json,
    body::{Body, Bytes, HttpBody},
    extract::{FromRequestParts, Query, State, rejection::QueryRejection},
    http::{HeaderMap, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use chordial::{Condition, Entry, Error, Group, MAX_VALUE, Node, Version, Watch, Write};
use futures::TryStreamExt;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use tokio::time::timeout;

use crate::{Gateway, budget::Share, error::Problem, state::Shared};

const UPLOAD_TIMEOUT: Duration = Duration::from_secs(60);

/// All of the path after `/v1/keys/`, `/v1/groups/GROUP/keys/` or the like, or else the option `key`, percent-decoded to bytes
/// that need not be UTF-8. Clients take `.` and `..` out of a path, so such keys need the option.
pub(crate) struct Key(pub Vec<u8>);

impl<S: Sync> FromRequestParts<S> for Key {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Key, Problem> {
        let before = if parts.uri.path().starts_with(GROUPS) { 5 } else { 3 };
        let in_path = parts.uri.path().splitn(before + 1, '/').nth(before).unwrap_or("");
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

const GROUPS: &str = "/v1/groups/";

/// The node in the request's trace, and the group that its path names, if any.
pub(crate) struct Scope {
    pub node: Node,
    pub group: Option<Group>,
}

impl FromRequestParts<Arc<Gateway>> for Scope {
    type Rejection = Infallible;

    async fn from_request_parts(
        parts: &mut Parts,
        gateway: &Arc<Gateway>,
    ) -> Result<Scope, Infallible> {
        let node = gateway.node_for(&parts.headers).into_owned();
        let name = parts.uri.path().strip_prefix(GROUPS).and_then(|rest| rest.split('/').next());
        Ok(Scope {
            group: name.map(|name| node.group(percent_decode_str(name).collect::<Vec<u8>>())),
            node,
        })
    }
}

impl Scope {
    async fn get(&self, key: &[u8], stale: bool) -> Result<Option<Entry>, Error> {
        match (&self.group, stale) {
            (None, false) => self.node.get(key).await,
            (None, true) => self.node.get_stale(key).await,
            (Some(group), false) => group.get(key).await,
            (Some(group), true) => group.get_stale(key).await,
        }
    }

    pub async fn watch(&self, key: &[u8]) -> Result<Watch, Error> {
        match &self.group {
            None => self.node.watch(key).await,
            Some(group) => group.watch_key(key).await,
        }
    }

    /// For a handler whose path always has one.
    pub fn into_group(self) -> Group {
        self.group.expect("its route has a group")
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

pub(crate) fn etag(version: Version) -> [(header::HeaderName, String); 1] {
    [(header::ETAG, format!("\"{version}\""))]
}

pub(crate) async fn get(
    State(gateway): Shared,
    scope: Scope,
    Key(key): Key,
    options: Options<GetOptions>,
) -> Result<Response, Problem> {
    let stale = options?.stale;
    let mut share = gateway.budget.share();
    let entry = loop {
        let entry = scope.get(&key, stale).await?;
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
    let ttl = entry.ttl.map(|ttl| [("chordial-ttl", format!("{:.3}", ttl.as_secs_f64()))]);
    Ok((etag(entry.version), conflicts, ttl, share.hold(entry.value)).into_response())
}

impl PutOptions {
    pub fn ttl(&self) -> Result<Option<Duration>, Problem> {
        let ttl = self.ttl.as_deref().map(humantime::parse_duration).transpose();
        ttl.map_err(|error| Problem::bad_request(format!("ttl: {error}")))
    }
}

pub(crate) async fn put(
    State(gateway): Shared,
    Scope { node, group }: Scope,
    Key(key): Key,
    options: Options<PutOptions>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    let ttl = options?.ttl()?;
    let (value, _share) = upload_value(&gateway, body).await?;
    let put = match &group {
        None => node.put(key, value),
        Some(group) => group.put(key, value),
    };
    finish(put.ttl(ttl), &headers).await
}

pub(crate) async fn touch(
    Scope { node, group }: Scope,
    Key(key): Key,
    options: Options<PutOptions>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    let ttl = options?.ttl()?.filter(|_| body.size_hint().upper() == Some(0));
    let ttl =
        ttl.ok_or_else(|| Problem::bad_request("PATCH renews a key: give `ttl` and no body"))?;
    let touch = match &group {
        None => node.touch(key, ttl),
        Some(group) => group.touch(key, ttl),
    };
    finish(touch, &headers).await
}

pub(crate) async fn upload_value(
    gateway: &Gateway,
    body: Body,
) -> Result<(Vec<u8>, Share), Problem> {
    upload(gateway, body, MAX_VALUE, |size| Error::ValueTooLarge { size, limit: MAX_VALUE }).await
}

/// A body of at most `limit` bytes, and its share of the budget.
pub(crate) async fn upload(
    gateway: &Gateway,
    body: Body,
    limit: usize,
    too_large: fn(usize) -> Error,
) -> Result<(Vec<u8>, Share), Problem> {
    let size = body.size_hint().upper().unwrap_or(u64::MAX).min(limit as u64) as usize;
    let mut share = gateway.budget.share();
    if !share.admits(size) {
        timeout(UPLOAD_TIMEOUT, share.wait_for(size)).await.map_err(|_| Error::Busy)?;
    }
    let too_slow = |_| Problem::new(StatusCode::REQUEST_TIMEOUT, "the body took over a minute");
    Ok((
        timeout(UPLOAD_TIMEOUT, read_body(body, limit, too_large)).await.map_err(too_slow)??,
        share,
    ))
}

async fn read_body(
    body: Body,
    limit: usize,
    too_large: fn(usize) -> Error,
) -> Result<Vec<u8>, Problem> {
    let mut chunks = body.into_data_stream();
    let mut value = Vec::new();
    let mut size = 0;
    // A client that is still sending would see a reset in place of the refusal, so a body that is
    // somewhat too large is read to its end.
    while size <= 4 * limit
        && let Some(chunk) = chunks.try_next().await.map_err(Problem::bad_request)?
    {
        size += chunk.len();
        if size <= limit {
            value.extend_from_slice(&chunk);
        }
    }
    if size > limit {
        return Err(too_large(size).into());
    }
    Ok(value)
}

pub(crate) async fn delete(
    Scope { node, group }: Scope,
    Key(key): Key,
    options: Options<NoOptions>,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    options?;
    finish(group.as_ref().map_or_else(|| node.delete(&key), |group| group.delete(&key)), &headers)
        .await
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
