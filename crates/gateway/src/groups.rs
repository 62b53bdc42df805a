//! A group as a whole: its listing, its watch and its transactions.

use std::collections::BTreeMap;

use axum::{
    Json,
    body::{Body, Bytes},
    extract::{RawQuery, State},
    http::Version,
    response::{IntoResponse, Response},
};
use chordial::{
    Cursor, Entry, Error, GroupChange,
    json::{self, Commit},
};
use futures::{StreamExt, TryStreamExt, stream};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use crate::{
    budget::Share,
    error::Problem,
    events::{EventStream, event},
    keys::{self, Scope},
    listing::{self, PAGES},
    state::Shared,
};

/// Options as bytes, since a prefix need not be UTF-8.
struct Options(BTreeMap<String, Vec<u8>>);

impl Options {
    fn parse(RawQuery(query): RawQuery, known: &[&str]) -> Result<Options, Problem> {
        let query = query.unwrap_or_default().replace('+', " ");
        let mut options = BTreeMap::new();
        for (name, value) in
            query.split_terminator('&').map(|option| option.split_once('=').unwrap_or((option, "")))
        {
            if !known.contains(&name)
                || options.insert(name.into(), percent_decode_str(value).collect()).is_some()
            {
                return Err(Problem::bad_request(format!(
                    "the options, each at most once, are: {}",
                    known.join(", ")
                )));
            }
        }
        Ok(Options(options))
    }

    fn prefix(&self) -> Vec<u8> {
        self.0.get("prefix").cloned().unwrap_or_default()
    }

    fn get<T: std::str::FromStr<Err: std::fmt::Display>>(
        &self,
        name: &str,
    ) -> Result<Option<T>, Problem> {
        let parsed =
            self.0.get(name).map(|value| String::from_utf8_lossy(value).parse()).transpose();
        parsed.map_err(|error| Problem::bad_request(format!("{name}: {error}")))
    }
}

pub(crate) async fn names(
    State(gateway): Shared,
    version: Version,
    query: RawQuery,
) -> Result<Response, Problem> {
    let prefix = Options::parse(query, &["prefix"])?.prefix();
    let mut share = gateway.budget.share();
    share.ask_for(PAGES).await?;
    let lines = gateway
        .node
        .groups(prefix)
        .map_ok(|name| format!("{}\n", Value::from(json::object("group", &name))));
    listing::respond(lines, version, share).await
}

pub(crate) async fn list(
    State(gateway): Shared,
    scope: Scope,
    version: Version,
    query: RawQuery,
) -> Result<Response, Problem> {
    let options = Options::parse(query, &["prefix", "limit", "cursor", "values"])?;
    let (limit, values) = (options.get::<usize>("limit")?, options.get("values")?.unwrap_or(true));
    let page = scope.into_group().page(options.prefix()).after(options.get::<Cursor>("cursor")?);
    let page = if values { page } else { page.without_values() };
    let line = move |entry: Entry| {
        let mut fields = json::keyed(&entry);
        fields.retain(|name, _| values || !matches!(name.as_str(), "value" | "conflicts"));
        format!("{}\n", Value::from(fields))
    };

    let mut share = gateway.budget.share();
    share.ask_for(PAGES).await?;
    if limit.is_none() {
        return listing::respond(page.into_stream().map_ok(line), version, share).await;
    }
    let page = page.limit(limit).await?;
    let cursor = page.next.map(|cursor| [("chordial-cursor", cursor.to_string())]);
    let lines = stream::iter(page.entries).map(line).map(Ok);
    Ok((cursor, listing::respond(lines, version, share).await?).into_response())
}

pub(crate) async fn commit(
    State(gateway): Shared,
    scope: Scope,
    query: RawQuery,
    body: Body,
) -> Result<Response, Problem> {
    if query.0.is_some_and(|query| !query.is_empty()) {
        return Err(Problem::bad_request(
            "a transaction takes no options; its conditions go in its body",
        ));
    }
    let (text, _share) =
        keys::upload(&gateway, body, Commit::MAX_TEXT, |_| Error::TransactionTooLarge).await?;
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
    let commit: Commit = serde_json::from_slice(text).map_err(Problem::bad_request)?;
    let written = commit.make(&scope.into_group()).await?;
    Ok((keys::etag(written.version), Json(written)).into_response())
}

/// Changes are taken only as the client reads. What it falls behind by waits at the group's owner.
pub(crate) async fn watch(
    State(gateway): Shared,
    scope: Scope,
    query: RawQuery,
) -> Result<Response, Problem> {
    let prefix = Options::parse(query, &["prefix"])?.prefix();
    let stream = EventStream::open(&gateway)?;
    // Room for the page that is being fetched.
    let mut page = gateway.budget.share();
    page.ask_for(PAGES).await?;
    let changes = scope.into_group().watch_prefix(prefix).await?.into_changes();
    drop(page);
    let budget = gateway.budget.clone();
    let events = changes.then(move |change| {
        let mut share = budget.share();
        async move {
            if !share.admits(size(&change)) {
                share.wait_for(size(&change)).await;
            }
            events_of(&change, share)
        }
    });
    Ok(stream.respond(events))
}

fn size(change: &GroupChange) -> usize {
    change.put.iter().map(|entry| entry.key.len() + entry.value.len() + size_of::<Entry>()).sum()
}

/// A message for each key, and then an event that says how the watch stands.
fn events_of(change: &GroupChange, share: Share) -> Bytes {
    let standing = if change.stale { "stale" } else { "current" };
    let end = event(Some(standing), &json!({ "version": change.version.to_string() }));
    share.hold(
        json::changed_keys(change)
            .map(|key| event(None, &key))
            .chain((!change.more).then_some(end))
            .collect::<String>()
            .into(),
    )
}
