//! A group as a whole: its listing, its watch and its transactions.

use axum::{
    Json,
    body::{Body, Bytes},
    extract::State,
    http::Version,
    response::{IntoResponse, Response},
};
use chordial::{
    Cursor, Entry, Error, GroupChange,
    json::{self, Commit},
};
use futures::{StreamExt, TryStreamExt, stream};

use serde_json::{Value, json};

use crate::{
    budget::Share,
    conditions::etag,
    error::Problem,
    events::{EventStream, event},
    keys::{self, Scope},
    listing::{self, PAGES},
    options::Options,
    state::Shared,
};

pub(crate) async fn names(
    State(gateway): Shared,
    scope: Scope,
    version: Version,
    options: Options,
) -> Result<Response, Problem> {
    let prefix = options.only(&["prefix"])?.prefix();
    let mut share = gateway.budget.share();
    share.ask_for(PAGES).await?;
    let lines = scope
        .node
        .groups(prefix)
        .map_ok(|name| format!("{}\n", Value::from(json::object("group", &name))));
    listing::respond(lines, version, share).await
}

pub(crate) async fn list(
    State(gateway): Shared,
    scope: Scope,
    version: Version,
    options: Options,
) -> Result<Response, Problem> {
    options.only(&["prefix", "limit", "cursor", "values"])?;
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
    options: Options,
    body: Body,
) -> Result<Response, Problem> {
    options.only(&[])?;
    let (text, _share) =
        keys::upload(&gateway, body, Commit::MAX_TEXT, |_| Error::TransactionTooLarge.into())
            .await?;
    let commit: Commit = keys::parse_json(&text)?;
    let written = commit.make(&scope.into_group()).await?;
    Ok((etag(written.version), Json(written)).into_response())
}

/// Changes are taken only as the client reads. What it falls behind by waits at the group's owner.
pub(crate) async fn watch(
    State(gateway): Shared,
    scope: Scope,
    options: Options,
) -> Result<Response, Problem> {
    let prefix = options.only(&["prefix"])?.prefix();
    let stream = EventStream::open(&gateway, &scope)?;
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
