//! Writing one key.

use std::time::{Duration, Instant};

use chordial_core::{Id, Op, Outcome, Record, Stored};
use futures::future::BoxFuture;
use serde::Serialize;

use super::{
    caller::{Caller, mismatched},
    entry,
    limits::{check_value, id_of},
};
use crate::{Condition, Entry, Error, Result, Version, timings};

/// A write that every replica has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Written {
    /// Its version.
    #[serde(serialize_with = "crate::serialize::display")]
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
    caller: &'a Caller,
    change: Result<(Id, Option<Record>)>,
    ttl: Option<Duration>,
    condition: Condition,
}

impl<'a> Write<'a> {
    fn new(caller: &'a Caller, change: Result<(Id, Option<Record>)>) -> Write<'a> {
        Write { caller, change, ttl: None, condition: Condition::Always }
    }

    pub(crate) fn put(caller: &'a Caller, key: &[u8], value: &[u8]) -> Write<'a> {
        Write::new(caller, change(key, Some(value)))
    }

    pub(crate) fn put_json(caller: &'a Caller, key: &[u8], value: &impl Serialize) -> Write<'a> {
        let json = serde_json::to_vec(value).map_err(Error::from);
        Write::new(caller, json.and_then(|json| change(key, Some(&json))))
    }

    pub(crate) fn delete(caller: &'a Caller, key: &[u8]) -> Write<'a> {
        Write::new(caller, change(key, None))
    }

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

    pub(crate) fn into_op(self) -> Result<(Id, Op)> {
        op(self.change?, self.ttl, self.condition)
    }
}

impl<'a> IntoFuture for Write<'a> {
    type Output = Result<Written>;
    type IntoFuture = BoxFuture<'a, Result<Written>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let (caller, (id, op)) = (self.caller, self.into_op()?);
            written(caller.request(id, op).await?)
        })
    }
}

pub(crate) fn written(outcome: Outcome) -> Result<Written> {
    match outcome {
        Outcome::Written { version, copies } => Ok(Written { version, copies }),
        Outcome::Unmet { current } => Err(Error::ConditionNotMet { current }),
        other => Err(mismatched(&other)),
    }
}

/// The key's id, and its new record unless it is deleted.
pub(crate) fn change(key: &[u8], value: Option<&[u8]>) -> Result<(Id, Option<Record>)> {
    let id = id_of(key)?;
    value.map(check_value).transpose()?;
    Ok((id, value.map(|value| Record::new(key, value))))
}

pub(crate) fn op(
    (id, record): (Id, Option<Record>),
    ttl: Option<Duration>,
    condition: Condition,
) -> Result<(Id, Op)> {
    if ttl == Some(Duration::ZERO) {
        return Err(Error::Usage(
            "a TTL must be above zero; leave it out for a key that never expires",
        ));
    }
    let stored = record.map(|record| Stored { record, ttl });
    Ok((id, Op::Write(chordial_core::Write { stored, condition })))
}

pub(crate) async fn update<V: AsRef<[u8]>>(
    caller: &Caller,
    key: &[u8],
    mut change: impl FnMut(Option<&Entry>) -> V,
) -> Result<V> {
    let start = Instant::now();
    loop {
        let attempt = Instant::now();
        let old = entry::from_outcome(caller.request(id_of(key)?, Op::Get).await?)?;
        let new = change(old.as_ref());
        let unchanged = old.map_or(Condition::Absent, |old| Condition::Version(old.version));
        match Write::put(caller, key, new.as_ref()).condition(unchanged).await {
            Err(Error::ConditionNotMet { .. }) if start.elapsed() >= caller.timeout() => {
                return Err(Error::TimedOut);
            }
            // Rivals that all try again at once would mostly lose again.
            Err(Error::ConditionNotMet { .. }) => {
                let pause = (4 * attempt.elapsed()).min(timings::UPDATE_PAUSE);
                tokio::time::sleep(pause.mul_f64(rand::random())).await;
            }
            result => return result.map(|_| new),
        }
    }
}
