//! Looking at the ring.

use axum::{
    Json,
    extract::{Path, State, rejection::PathRejection},
    http::header,
    response::{IntoResponse, Response},
};
use chordial::{Error, Trace};

use serde::Serialize;
use serde_json::json;

use crate::{
    error::Problem,
    keys::{Key, Scope},
    options::Options,
    overview::{Overview, first_keys},
    state::{Gateway, Shared},
};

const HOTTEST: usize = 10;

pub(crate) async fn ring(
    State(gateway): Shared,
    Scope { node, .. }: Scope,
    options: Options,
) -> Result<Response, Problem> {
    options.only(&[])?;
    let ring = node.ring().await?;
    within_budget(
        &gateway,
        json!({
            "settled": ring.is_settled(),
            "problems": ring.problems(),
            "warnings": ring.warnings(),
            "peers": ring.peers(),
            "ranges": ring.arcs(),
            "hot": ring.hottest().into_iter().take(HOTTEST).collect::<Vec<_>>(),

        }),
    )
}

pub(crate) async fn overview(
    State(gateway): Shared,
    Scope { node, .. }: Scope,
) -> Result<Response, Problem> {
    within_budget(&gateway, Overview::of(&node.ring().await?))
}

pub(crate) async fn keys(
    State(gateway): Shared,
    Scope { node, .. }: Scope,
    options: Options,
) -> Result<Response, Problem> {
    within_budget(&gateway, first_keys(node.keys(options.only(&["prefix"])?.prefix())).await?)
}

pub(crate) async fn inspect(
    State(gateway): Shared,
    Scope { node, .. }: Scope,
    peer: Result<Path<String>, PathRejection>,
    options: Options,
) -> Result<Response, Problem> {
    options.only(&[])?;
    let Path(peer) = peer.map_err(Problem::bad_request)?;
    within_budget(&gateway, node.inspect(&node.find(&peer).await?).await?)
}

/// For an answer that grows with the ring.
fn within_budget(gateway: &Gateway, answer: impl Serialize) -> Result<Response, Problem> {
    let json = serde_json::to_vec(&answer).map_err(Error::from)?;
    let mut share = gateway.budget.share();
    if !share.admits(json.len()) {
        return Err(Error::Busy.into());
    }
    Ok(([(header::CONTENT_TYPE, "application/json")], share.hold(json.into())).into_response())
}

pub(crate) async fn trace(
    Scope { mut node, .. }: Scope,
    Key(key): Key,
    options: Options,
) -> Result<Json<Trace>, Problem> {
    let warm = options.only(&["key", "via", "warm", "id"])?.get("warm")?.unwrap_or(false);
    if let Some(peer) = options.get::<String>("via")? {
        node = node.via(node.find(&peer).await?);
    }
    Ok(Json(match &options.get::<String>("id")? {
        Some(id) if key.is_empty() && !warm => {
            let id = node.settings().notation().parse(id).map_err(Problem::bad_request)?;
            node.trace_id(id).await?
        }
        Some(_) => return Err(Problem::bad_request("`id` goes with neither a key nor `warm`")),
        None if warm => node.trace_warm(key).await?,
        None => node.trace(key).await?,
    }))
}
