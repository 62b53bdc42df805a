//! Many keys at once. All that goes to one owner leaves in one write.

use std::collections::VecDeque;

use chordial_core::{Id, Op, Outcome};

use super::{id_of, read, request::Submitted, write};
use crate::{Entry, Error, Node, Result, Write, Written};

/// The most requests handed to the core at one time, and their most bytes.
const CHUNK: usize = 256;
const CHUNK_BYTES: usize = 1 << 20;

impl Node {
    /// The result of [`Node::get`] for each key, in order. The keys are not read at one instant.
    pub async fn get_many(
        &self,
        keys: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Vec<Result<Option<Entry>>> {
        let ops: Vec<_> = keys.into_iter().map(|key| Ok((id_of(key.as_ref())?, Op::Get))).collect();
        self.run_all(ops, read::entry).await
    }

    /// The result of [`Node::put`] for each pair, in order. Each succeeds or fails by itself, and
    /// of two pairs with one key either may win.
    pub async fn put_many(
        &self,
        pairs: impl IntoIterator<Item = (impl AsRef<[u8]>, impl AsRef<[u8]>)>,
    ) -> Vec<Result<Written>> {
        self.write_many(pairs.into_iter().map(|(key, value)| self.put(key, value))).await
    }

    /// Like [`Node::put_many`], for any puts and deletes with their options.
    pub async fn write_many(
        &self,
        writes: impl IntoIterator<Item = Write<'_>>,
    ) -> Vec<Result<Written>> {
        let ops: Vec<_> = writes.into_iter().map(Write::into_op).collect();
        self.run_all(ops, write::written).await
    }

    async fn run_all<T>(
        &self,
        ops: Vec<Result<(Id, Op)>>,
        convert: fn(Outcome) -> Result<T>,
    ) -> Vec<Result<T>> {
        let mut results = Vec::with_capacity(ops.len());
        if self.via.is_some() {
            for op in ops {
                results.push(match op {
                    Ok((id, op)) => self.request(id, op).await.and_then(convert),
                    Err(error) => Err(error),
                });
            }
            return results;
        }
        let mut ops = VecDeque::from(ops);
        let mut submitted = Vec::with_capacity(ops.len());
        while !ops.is_empty() {
            self.submit_chunk(&mut ops, &mut submitted).await;
        }
        for request in submitted {
            results.push(match request {
                Ok(request) => self.conclude(request).await.and_then(convert),
                Err(error) => Err(error),
            });
        }
        results
    }

    /// Hands the first of `ops` to the core under one lock.
    async fn submit_chunk(
        &self,
        ops: &mut VecDeque<Result<(Id, Op)>>,
        submitted: &mut Vec<Result<Submitted>>,
    ) {
        let mut count = 0;
        let mut bytes = 0;
        while count < ops.len().min(CHUNK) && bytes < CHUNK_BYTES {
            bytes += ops[count].as_ref().map_or(0, |(_, op)| op.size());
            count += 1;
        }
        let mut permits = self.window().admit(count, bytes, self.timeout).await.ok();
        self.shared().with(|engine, now| {
            for (place, op) in ops.drain(..count).enumerate() {
                // The last takes the permits that the bytes needed.
                let permit = if place + 1 == count {
                    permits.take()
                } else {
                    permits.as_mut().and_then(|permits| permits.split(1))
                };
                let submit =
                    |(id, op)| self.submit(engine, now, id, op, permit.ok_or(Error::Busy)?);
                submitted.push(op.and_then(submit));
            }
        });
    }
}
