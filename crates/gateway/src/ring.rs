//! Looking at the ring, and in a testnet, disturbing it.

use axum::{
    Json,
    extract::{Path, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use chordial::{Error, Trace};

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    Action,
    error::Problem,
    keys::{Key, Options},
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
            "peers": ring.peers(),
            "ranges": ring.arcs(),
            "hot": ring.hottest().into_iter().take(HOTTEST).collect::<Vec<_>>(),
            "controls": gateway.controls.is_some(),
        }),
    )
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
    Ok(Json(if options.warm { node.trace_warm(key).await? } else { node.trace(key).await? }))
}

pub(crate) async fn control(
    State(gateway): Shared,
    Path(action): Path<Action>,
    Json(peers): Json<Vec<String>>,
) -> Result<StatusCode, Problem> {
    let controls = gateway.controls.as_ref().ok_or_else(|| {
        Problem::new(StatusCode::NOT_FOUND, "only `chordial testnet ui` has controls")
    })?;
    // In a task of its own, so that closing the page does not leave it half done.
    let done =
        tokio::spawn(controls(action, peers)).await.unwrap_or_else(|error| Err(error.to_string()));
    done.map(|()| StatusCode::NO_CONTENT).map_err(|error| Problem::new(StatusCode::CONFLICT, error))
}
