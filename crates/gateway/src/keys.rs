//! Reading and writing one key.

use std::{sync::Arc, time::Duration};

use axum::{
    Json,
    body::{Body, Bytes, HttpBody},
    extract::{FromRequestParts, State},
    http::{HeaderMap, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use chordial::{Condition, Entry, Error, Group, MAX_VALUE, Node, Watch, Write};
use futures::TryStreamExt;
use percent_encoding::percent_decode_str;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use crate::{
    Gateway,
    budget::Share,
    conditions::{Conditions, etag},
    error::Problem,
    options::Options,
    state::Shared,
};

const UPLOAD_TIMEOUT: Duration = Duration::from_secs(60);
/// How often a write with a list of ETags is tried, while the key changes between its read and its write.
const TRIES: usize = 8;

/// All of the path after `/v1/keys/`, `/v1/groups/GROUP/keys/` or the like, or else the option `key`, percent-decoded to bytes
/// that need not be UTF-8. Clients take `.` and `..` out of a path, so such keys need the option.
pub(crate) struct Key(pub Vec<u8>);

impl<S: Sync> FromRequestParts<S> for Key {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Key, Problem> {
        let before = if parts.uri.path().starts_with(GROUPS) { 5 } else { 3 };
        let in_path = parts.uri.path().splitn(before + 1, '/').nth(before).unwrap_or("");
        match Options::of(parts)?.bytes("key") {
            None => Ok(Key(percent_decode_str(in_path).collect())),
            Some(key) if in_path.is_empty() => Ok(Key(key)),
            Some(_) => Err(Problem::bad_request("give the key in the path or as `key`, not both")),
        }
    }
}

const GROUPS: &str = "/v1/groups/";

/// The node with the request's token, trace and timeout, and the group that its path names, if any.
pub(crate) struct Scope {
    pub node: Node,
    pub group: Option<Group>,
}

impl FromRequestParts<Arc<Gateway>> for Scope {
    type Rejection = Problem;

    async fn from_request_parts(
        parts: &mut Parts,
        gateway: &Arc<Gateway>,
    ) -> Result<Scope, Problem> {
        let node = gateway.node_for(parts)?;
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

pub(crate) fn no_value() -> Problem {
    Problem::new(StatusCode::NOT_FOUND, "the key has no value")
}

pub(crate) async fn get(
    State(gateway): Shared,
    scope: Scope,
    Key(key): Key,
    options: Options,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let stale = options.only(&["key", "stale"])?.get("stale")?.unwrap_or(false);
    let conditions = Conditions::of(&headers);
    let mut share = gateway.budget.share();
    let entry = loop {
        let entry = scope.get(&key, stale).await?;
        let entry = entry.ok_or_else(no_value)?;
        let current = Some(entry.version);
        if !conditions.is_one_of(current) {
            return Err(Error::ConditionNotMet { current }.into());
        }
        if !conditions.is_none_of(current) {
            return Ok((StatusCode::NOT_MODIFIED, etag(entry.version)).into_response());
        }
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

pub(crate) async fn put(
    State(gateway): Shared,
    scope: Scope,
    Key(key): Key,
    options: Options,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    let ttl = options.only(&["key", "ttl"])?.duration("ttl")?;
    let (value, _share) = upload_value(&gateway, &headers, body).await?;
    let put = || {
        scope
            .group
            .as_ref()
            .map_or_else(|| scope.node.put(&key, &value), |group| group.put(&key, &value))
            .ttl(ttl)
    };
    finish(put, &scope, &key, &headers).await
}

pub(crate) async fn touch(
    scope: Scope,
    Key(key): Key,
    options: Options,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    let ttl = options
        .only(&["key", "ttl"])?
        .duration("ttl")?
        .filter(|_| body.size_hint().upper() == Some(0));
    let ttl =
        ttl.ok_or_else(|| Problem::bad_request("PATCH renews a key: give `ttl` and no body"))?;
    let touch = || {
        scope
            .group
            .as_ref()
            .map_or_else(|| scope.node.touch(&key, ttl), |group| group.touch(&key, ttl))
    };
    finish(touch, &scope, &key, &headers).await
}

pub(crate) async fn upload_value(
    gateway: &Gateway,
    headers: &HeaderMap,
    body: Body,
) -> Result<(Vec<u8>, Share), Problem> {
    // The part would take the place of the whole.
    if headers.contains_key(header::CONTENT_RANGE) {
        return Err(Problem::bad_request(
            "a value is written whole, so `Content-Range` is not taken",
        ));
    }
    upload(gateway, body, MAX_VALUE, |size| Error::ValueTooLarge { size, limit: MAX_VALUE }.into())
        .await
}

pub(crate) fn parse_json<T: DeserializeOwned>(text: &[u8]) -> Result<T, Problem> {
    serde_json::from_slice(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text))
        .map_err(Problem::bad_request)
}

/// A body of at most `limit` bytes, and its share of the budget.
pub(crate) async fn upload(
    gateway: &Gateway,
    body: Body,
    limit: usize,
    too_large: impl Fn(usize) -> Problem,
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
    too_large: impl Fn(usize) -> Problem,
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
        return Err(too_large(size));
    }
    Ok(value)
}

pub(crate) async fn delete(
    scope: Scope,
    Key(key): Key,
    options: Options,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    options.only(&["key"])?;
    let delete =
        || scope.group.as_ref().map_or_else(|| scope.node.delete(&key), |group| group.delete(&key));
    finish(delete, &scope, &key, &headers).await
}

/// Conditions that an owner cannot check are checked here, and the write then rests on the version that was read.
async fn finish<'a>(
    write: impl Fn() -> Write<'a>,
    scope: &Scope,
    key: &[u8],
    headers: &HeaderMap,
) -> Result<Response, Problem> {
    let conditions = Conditions::of(headers);
    for _ in 0..TRIES {
        let condition = match conditions.as_one() {
            Some(condition) => condition,
            None => {
                let current = scope.get(key, false).await?.map(|entry| entry.version);
                if !conditions.is_one_of(current) || !conditions.is_none_of(current) {
                    return Err(Error::ConditionNotMet { current }.into());
                }
                current.map_or(Condition::Absent, Condition::Version)
            }
        };
        match write().condition(condition).await {
            Ok(written) => return Ok((etag(written.version), Json(written)).into_response()),
            Err(Error::ConditionNotMet { current: Some(_) }) if conditions.as_one().is_none() => {}
            Err(error) => return Err(error.into()),
        }
    }
    Err(Error::TimedOut.into())
}
