//! Writing one key.

use std::time::{Duration, Instant};

use bytes::Bytes;
use chordial_core::{GroupOp, Id, Op, Outcome, Record, Stored, Target, Transaction};
use futures::future::BoxFuture;
use serde::Serialize;

use super::{
    caller::{Caller, mismatched},
    scope::Scope,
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

/// A put, a delete or a touch. Add options to it, then await it.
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
    pub(crate) step: Result<Step>,
}

/// A write that is within the limits, apart from whom it is sent by.
pub(crate) struct Step {
    pub scope: Scope,
    pub id: Id,
    /// Left out where only its record needs it.
    pub key: Bytes,
    pub action: Action,
    pub ttl: Option<Duration>,
    pub condition: Condition,
}

pub(crate) enum Action {
    Put(Record),
    /// A put that keeps the key's TTL.
    Update(Record),
    Delete,
    Touch,
    /// Only its condition counts.
    Check,
}

impl Step {
    pub fn new(scope: &Scope, key: &[u8], action: Action) -> Result<Step> {
        let named =
            if *scope == Scope::Plain && matches!(action, Action::Put(_) | Action::Update(_)) {
                Bytes::new()
            } else {
                Bytes::copy_from_slice(key)
            };
        Ok(Step {
            id: scope.id(key)?,
            scope: scope.clone(),
            key: named,
            action,
            ttl: None,
            condition: Condition::Always,
        })
    }

    pub fn put(scope: &Scope, key: &[u8], value: &[u8]) -> Result<Step> {
        Step::new(scope, key, Action::Put(scope.record(key, value)?))
    }

    fn checked_ttl(&self) -> Result<Option<Duration>> {
        match (self.ttl, &self.action) {
            (Some(Duration::ZERO) | None, Action::Touch) => {
                Err(Error::Usage("a touch needs a TTL above zero"))
            }
            (Some(Duration::ZERO), _) => Err(Error::Usage(
                "a TTL must be above zero; leave it out for a key that never expires",
            )),
            (ttl, _) => Ok(ttl),
        }
    }

    fn into_write(self) -> Result<chordial_core::Write> {
        let (ttl, condition) = (self.checked_ttl()?, self.condition);
        let (record, keeps_ttl) = match self.action {
            Action::Put(record) => (Some(record), false),
            Action::Update(record) => (Some(record), true),
            Action::Delete => (None, false),
            Action::Touch | Action::Check => {
                return Err(Error::Usage(
                    "a transaction takes puts, deletes and checks, and no touch",
                ));
            }
        };
        Ok(chordial_core::Write {
            stored: record.map(|record| Stored { record, ttl }),
            condition,
            keeps_ttl,
        })
    }

    pub fn add_to(self, transaction: &mut Transaction) -> Result<()> {
        match self.action {
            Action::Check => transaction.checks.push((self.id, self.condition)),
            _ => transaction.writes.push((self.id, self.into_write()?)),
        }
        Ok(())
    }

    pub fn into_op(self) -> Result<(Id, Op)> {
        match (&self.action, &self.scope) {
            (Action::Touch, _) => {
                Ok((self.id, Op::Touch(self.checked_ttl()?.unwrap_or_default(), self.condition)))
            }
            (_, Scope::Group(group)) => {
                let head = group.head();
                let mut transaction = Transaction {
                    group: group.name().clone(),
                    checks: Vec::new(),
                    writes: Vec::new(),
                };
                self.add_to(&mut transaction)?;
                Ok((head, GroupOp::Commit(transaction).into()))
            }
            _ => Ok((self.id, Op::Write(self.into_write()?))),
        }
    }
}

impl<'a> Write<'a> {
    pub(crate) fn new(caller: &'a Caller, step: Result<Step>) -> Write<'a> {
        Write { caller, step }
    }

    pub(crate) fn put_json(
        caller: &'a Caller,
        scope: &Scope,
        key: &[u8],
        value: &impl Serialize,
    ) -> Write<'a> {
        let json = serde_json::to_vec(value).map_err(Error::from);
        Write::new(caller, json.and_then(|json| Step::put(scope, key, &json)))
    }

    /// Deletes the key once it has lived this long, unless it is written again.
    pub fn ttl(self, ttl: impl Into<Option<Duration>>) -> Self {
        Write { step: self.step.map(|step| Step { ttl: ttl.into(), ..step }), ..self }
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
        Write { step: self.step.map(|step| Step { condition, ..step }), ..self }
    }

    pub(crate) fn into_op(self) -> Result<(Target, Op)> {
        let mut step = self.step?;
        let key = std::mem::take(&mut step.key);
        let (id, op) = step.into_op()?;
        Ok((self.caller.target(id, &key), op))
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
        Outcome::Unmet { current } | Outcome::UnmetAt { current, .. } => {
            Err(Error::ConditionNotMet { current })
        }
        other => Err(mismatched(&other)),
    }
}

pub(crate) async fn update<V: AsRef<[u8]>>(
    caller: &Caller,
    scope: &Scope,
    key: &[u8],
    mut change: impl FnMut(Option<&Entry>) -> V,
) -> Result<V> {
    let start = Instant::now();
    loop {
        let attempt = Instant::now();
        let old = scope.get(caller, key, Op::Get).await?;
        let new = change(old.as_ref());
        let unchanged = old.map_or(Condition::Absent, |old| Condition::Version(old.version));
        let step = Step::new(scope, key, Action::Update(scope.record(key, new.as_ref())?));
        match Write::new(caller, step).condition(unchanged).await {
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
