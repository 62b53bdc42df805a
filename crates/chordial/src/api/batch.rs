//! Many keys at once. All that goes to one owner leaves in one write.

use std::collections::VecDeque;

use chordial_core::{Op, Outcome, Target};

use super::caller::{Caller, Submitted};
use crate::{Error, Result};

/// The most requests handed to the core at one time, and their most bytes.
const CHUNK: usize = 256;
const CHUNK_BYTES: usize = 1 << 20;

/// One result for each of `ops`, in order.
pub(crate) async fn run<T>(
    caller: &Caller,
    ops: Vec<Result<(Target, Op)>>,
    convert: fn(Outcome) -> Result<T>,
) -> Vec<Result<T>> {
    let mut results = Vec::with_capacity(ops.len());
    if caller.via().is_some() {
        for op in ops {
            results.push(match op {
                Ok((id, op)) => caller.request(id, op).await.and_then(convert),
                Err(error) => Err(error),
            });
        }
        return results;
    }
    let mut ops = VecDeque::from(ops);
    let mut submitted = Vec::with_capacity(ops.len());
    while !ops.is_empty() {
        submit_chunk(caller, &mut ops, &mut submitted).await;
    }
    for request in submitted {
        results.push(match request {
            Ok(request) => caller.conclude(request).await.and_then(convert),
            Err(error) => Err(error),
        });
    }
    results
}

/// Hands the first of `ops` to the core under one lock.
async fn submit_chunk(
    caller: &Caller,
    ops: &mut VecDeque<Result<(Target, Op)>>,
    submitted: &mut Vec<Result<Submitted>>,
) {
    let mut count = 0;
    let mut bytes = 0;
    while count < ops.len().min(CHUNK) && bytes < CHUNK_BYTES {
        bytes += ops[count].as_ref().map_or(0, |(_, op)| op.size());
        count += 1;
    }
    let mut permits = caller.admit(count, bytes).await.ok();
    caller.driver().submit(|to| {
        for (place, op) in ops.drain(..count).enumerate() {
            // The last takes the permits that the bytes needed.
            let permit = if place + 1 == count {
                permits.take()
            } else {
                permits.as_mut().and_then(|permits| permits.split(1))
            };
            let submit = |(id, op)| caller.submit(to, id, op, permit.ok_or(Error::Busy)?);
            submitted.push(op.and_then(submit));
        }
    });
}
