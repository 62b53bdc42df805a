//! Looking at the ring.

use axum::{
    Json,
    extract::{Path, State},
    http::header,
    response::{IntoResponse, Response},
};
use chordial::{Error, Trace};

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    error::Problem,
    keys::{Key, KeyOption, Options},
    overview::{Overview, first_keys},
    state::{Gateway, Shared},
};

const HOTTEST: usize = 10;

pub(crate) async fn ring(State(gateway): Shared) -> Result<Response, Problem> {
    let ring = gateway.node.ring().await?;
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

pub(crate) async fn overview(State(gateway): Shared) -> Result<Response, Problem> {
    within_budget(&gateway, Overview::of(&gateway.node.ring().await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Prefix {
    #[serde(default)]
    prefix: String,
}

pub(crate) async fn keys(
    State(gateway): Shared,
    options: Options<Prefix>,
) -> Result<Response, Problem> {
    within_budget(&gateway, first_keys(gateway.node.keys(options?.0.prefix)).await?)
}

pub(crate) async fn inspect(
    State(gateway): Shared,
    Path(peer): Path<String>,
) -> Result<Response, Problem> {
    within_budget(&gateway, gateway.node.inspect(&gateway.node.find(&peer).await?).await?)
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

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct TraceOptions {
    via: Option<String>,
    #[serde(default)]
    warm: bool,
    id: Option<String>,
    #[serde(rename = "key")]
    _key: KeyOption,
}

pub(crate) async fn trace(
    State(gateway): Shared,
    Key(key): Key,
    options: Options<TraceOptions>,
) -> Result<Json<Trace>, Problem> {
    let options = options?;
    let node = match &options.via {
        Some(peer) => gateway.node.via(gateway.node.find(peer).await?),
        None => gateway.node.clone(),
    };
    Ok(Json(match &options.id {
        Some(id) if key.is_empty() && !options.warm => {
            let id = node.settings().notation().parse(id).map_err(Problem::bad_request)?;
            node.trace_id(id).await?
        }
        Some(_) => return Err(Problem::bad_request("`id` goes with neither a key nor `warm`")),
        None if options.warm => node.trace_warm(key).await?,
        None => node.trace(key).await?,
    }))
}
