//! Many operations in one request.

use std::collections::HashMap;

use axum::{
    body::Body,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use chordial::{
    Error, Node, failures,
    json::{Done, Operation},
};
use futures::future::join_all;
use serde_json::json;

use crate::{
    conditions::Conditions,
    error::Problem,
    keys::{self, Scope},
    options::Options,
    state::Shared,
};

const MAX_TEXT: usize = 16 << 20;
const MAX_OPERATIONS: usize = 10_000;
/// Past this much in the answer, further gets are refused.
const MAX_ANSWER: usize = 64 << 20;
/// How many operations are under way at once.
const WAVE: usize = 2048;
/// How many of them may be gets. It grows while the values are small, since only a read tells their size.
const READS: std::ops::RangeInclusive<usize> = 8..=256;
const WAVE_BYTES: usize = 1 << 20;

pub(crate) async fn batch(
    State(gateway): Shared,
    Scope { node, .. }: Scope,
    options: Options,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    options.only(&[])?;
    if Conditions::of(&headers).are_given() {
        return Err(Problem::bad_request("a batch takes no condition; give one to each operation"));
    }
    let too_large = || {
        Problem::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            "a batch has at most 10,000 operations and 16 MiB; split it",
        )
    };
    let (text, mut share) = keys::upload(&gateway, body, MAX_TEXT, |_| too_large()).await?;
    let operations: Vec<Operation> = keys::parse_json(&text)?;
    if operations.len() > MAX_OPERATIONS {
        return Err(too_large());
    }

    let (mut answer, mut rest, mut reads) = (b"[".to_vec(), &operations[..], *READS.start());
    while !rest.is_empty() {
        let wave = rest.split_off(..independent(rest, reads)).expect("it counts these");
        let (before, has_room) =
            (answer.len(), answer.len() < MAX_ANSWER && share.admits(text.len() + answer.len()));
        for result in
            join_all(wave.iter().map(|operation| failures::track(make(operation, &node, has_room))))
                .await
        {
            answer.extend(result);
            answer.push(b',');
        }
        reads = if answer.len() - before < WAVE_BYTES {
            (4 * reads).min(*READS.end())
        } else {
            *READS.start()
        };
    }
    answer.pop_if(|last| *last == b',');
    answer.push(b']');
    Ok(([(header::CONTENT_TYPE, "application/json")], share.hold(answer.into())).into_response())
}

/// How many of the first `operations` can be made side by side, and still have the effect that they would in turn.
fn independent(operations: &[Operation], most_reads: usize) -> usize {
    let (mut only_read, mut reads) = (HashMap::new(), 0);
    let first = operations.iter().take(WAVE).take_while(|&operation| {
        reads += usize::from(operation.is_read());
        reads <= most_reads
            && only_read
                .insert(operation.subject(), operation.is_read())
                .is_none_or(|was_read| was_read && operation.is_read())
    });
    first.count()
}

async fn make(operation: &Operation, node: &Node, has_room: bool) -> Vec<u8> {
    let done = if has_room || !operation.is_read() {
        operation.make(node).await
    } else {
        Err(Error::Busy)
    };
    let (status, mut result) = match done {
        Ok(Done::Read(Some(entry))) => (StatusCode::OK, json!(entry)),
        Ok(Done::Read(None)) => (StatusCode::NOT_FOUND, keys::no_value().body()),
        Ok(Done::Written(written)) => (StatusCode::OK, json!(written)),
        Err(error) => {
            let problem = Problem::from(error);
            (problem.status(), problem.body())
        }
    };
    result["status"] = status.as_u16().into();
    serde_json::to_vec(&result).expect("it is plain data")
}
