//! Writing one key.

use std::time::{Duration, Instant};

use chordial_core::{Id, Op, Outcome, Record, Stored};
use futures::future::BoxFuture;
use serde::Serialize;

use super::{check_value, id_of, mismatched};
use crate::{Condition, Entry, Error, Node, Result, Version};

const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// A write that every replica has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Written {
    /// Its version.
    #[serde(serialize_with = "crate::json::display")]
    pub version: Version,
    /// How many replicas that is.
    pub copies: usize,
}

/// A put or a delete. Add options to it, then await it.
///
/// ```
/// # use std::time::Duration;
/// # #[tokio::main] async fn main() -> chordial::Result<()> {
/// # let node = chordial::Node::builder().start().await?;
/// let claim = node.put("leader", "me").if_absent().ttl(Duration::from_secs(30)).await?;
/// let second = node.put("leader", "you").if_absent().await;
/// assert!(matches!(second, Err(chordial::Error::ConditionNotMet { .. })));
/// node.delete("leader").if_version(claim.version).await?;
/// # Ok(()) }
/// ```
#[must_use = "a write does nothing until it is awaited"]
pub struct Write<'a> {
    node: &'a Node,
    change: Result<(Id, Option<Record>)>,
    ttl: Option<Duration>,
    condition: Condition,
}

impl Write<'_> {
    /// Deletes the key once it has lived this long, unless it is written again.
    pub fn ttl(self, ttl: impl Into<Option<Duration>>) -> Self {
        Write { ttl: ttl.into(), ..self }
    }

    /// Goes ahead only if the key has no value.
    pub fn if_absent(self) -> Self {
        self.condition(Condition::Absent)
    }

    /// Goes ahead only if the key's value has this version.
    pub fn if_version(self, version: Version) -> Self {
        self.condition(Condition::Version(version))
    }

    /// Goes ahead only if `condition` holds, and otherwise fails with [`Error::ConditionNotMet`].
    pub fn condition(self, condition: Condition) -> Self {
        Write { condition, ..self }
    }

    pub(super) fn into_op(self) -> Result<(Id, Op)> {
        let (id, record) = self.change?;
        if self.ttl == Some(Duration::ZERO) {
            return Err(Error::Usage(
                "a TTL must be above zero; leave it out for a key that never expires",
            ));
        }
        let stored = record.map(|record| Stored { record, ttl: self.ttl });
        Ok((id, Op::Write(chordial_core::Write { stored, condition: self.condition })))
    }
}

impl<'a> IntoFuture for Write<'a> {
    type Output = Result<Written>;
    type IntoFuture = BoxFuture<'a, Result<Written>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let (node, (id, op)) = (self.node, self.into_op()?);
            written(node.request(id, op).await?)
        })
    }
}

pub(super) fn written(outcome: Outcome) -> Result<Written> {
    match outcome {
        Outcome::Written { version, copies } => Ok(Written { version, copies }),
        Outcome::Unmet { current } => Err(Error::ConditionNotMet { current }),
        other => Err(mismatched(&other)),
    }
}

fn record(key: &[u8], value: &[u8]) -> Result<(Id, Option<Record>)> {
    let id = id_of(key)?;
    check_value(value)?;
    Ok((id, Some(Record::new(key, value))))
}

impl Node {
    fn write(&self, change: Result<(Id, Option<Record>)>) -> Write<'_> {
        Write { node: self, change, ttl: None, condition: Condition::Always }
    }

    /// Sets the key's value. It succeeds once every replica has it, on disk where there is one.
    pub fn put(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Write<'_> {
        self.write(record(key.as_ref(), value.as_ref()))
    }

    /// Sets the key's value to `value` as JSON.
    pub fn put_json(&self, key: impl AsRef<[u8]>, value: &impl Serialize) -> Write<'_> {
        self.write(
            serde_json::to_vec(value)
                .map_err(Error::from)
                .and_then(|value| record(key.as_ref(), &value)),
        )
    }

    /// Removes the key's value, if it has one.
    pub fn delete(&self, key: impl AsRef<[u8]>) -> Write<'_> {
        self.write(id_of(key.as_ref()).map(|id| (id, None)))
    }

    /// Replaces the key's value with what `change` makes of it, and returns that. If another write
    /// comes in between, `change` is called again. The new value has no TTL.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> chordial::Result<()> {
    /// # let node = chordial::Node::builder().start().await?;
    /// let raise = |old: Option<&chordial::Entry>| {
    ///     (old.map_or(0, |entry| entry.json().unwrap_or(0)) + 1).to_string()
    /// };
    /// node.update("visits", raise).await?;
    /// assert_eq!(node.update("visits", raise).await?, "2");
    /// # Ok(()) }
    /// ```
    pub async fn update<V: AsRef<[u8]>>(
        &self,
        key: impl AsRef<[u8]>,
        mut change: impl FnMut(Option<&Entry>) -> V,
    ) -> Result<V> {
        let key = key.as_ref();
        let start = Instant::now();
        loop {
            let attempt = Instant::now();
            let old = self.get(key).await?;
            let new = change(old.as_ref());
            let unchanged = old.map_or(Condition::Absent, |old| Condition::Version(old.version));
            match self.put(key, &new).condition(unchanged).await {
                Err(Error::ConditionNotMet { .. }) if start.elapsed() >= self.timeout => {
                    return Err(Error::TimedOut);
                }
                // Rivals that all try again at once would mostly lose again.
                Err(Error::ConditionNotMet { .. }) => {
                    let pause = (4 * attempt.elapsed()).min(LONGEST_PAUSE);
                    tokio::time::sleep(pause.mul_f64(rand::random())).await;
                }
                result => return result.map(|_| new),
            }
        }
    }
}
