//! A key with a TTL that its holder keeps renewing. Announcements and locks are both made of one.
//!
//! Invariant: the key cannot expire before [`Claim::valid_until`]. That counts from when the last
//! renewal was *sent*, on the holder's own clock, and stops short of the TTL by more than clocks drift.

use std::{pin::pin, time::Duration};

use futures::future::{Either, select};

use super::{Session, wait_out};
use crate::{
    Condition, Group, GroupOp, Op, Outcome, Record, Stored, Time, Transaction, Version, Write,
};

/// A key is renewed this often in its TTL, which leaves time for its owner to be replaced.
const RENEWALS: u32 = 4;
/// The share of the TTL that a holder counts on. Its clock may be 5% slow, and the owner's 5% fast.
const TRUSTED: f64 = 0.88;

/// A key of a group that lives for as long as it is [kept](Claim::keep).
pub struct Claim<S> {
    pub(super) session: S,
    pub(super) group: Group,
    pub(super) record: Record,
    /// Whether nobody else writes this key.
    pub(super) is_unique: bool,
    ttl: Duration,
    /// The version of our write, and when its last renewal was sent.
    held: Option<(Version, Time)>,
    /// A write of ours may have been applied without our knowing its version.
    is_in_doubt: bool,
}

impl<S: Session> Claim<S> {
    /// Nothing is written yet.
    pub fn new(session: S, group: Group, key: &[u8], value: &[u8], ttl: Duration) -> Claim<S> {
        Claim {
            session,
            record: group.record(key, value),
            group,
            is_unique: false,
            ttl,
            held: None,
            is_in_doubt: false,
        }
    }

    /// The key is ours at least until then.
    pub fn valid_until(&self) -> Time {
        self.held.map_or(Time::ZERO, |(_, renewed)| renewed + self.ttl.mul_f64(TRUSTED))
    }

    /// Writes the key if `condition` holds, and returns its version if it is then ours. It may be
    /// tried again after any error, since it knows a write of unknown outcome by its value.
    pub async fn stake(&mut self, condition: Condition) -> Result<Option<Version>, S::Error> {
        let sent = self.session.now();
        let stored = Stored { record: self.record.clone(), ttl: Some(self.ttl) };
        let outcome = self.write(Write::new(Some(stored), condition)).await;
        self.is_in_doubt |= outcome.as_ref().is_err_and(S::may_have_applied);
        // Another process may announce the same value, as in a rolling restart.
        let is_ours = |record: &Record| {
            self.held.is_some_and(|(version, _)| version == record.version())
                || self.is_in_doubt && record.value() == self.record.value()
        };
        match outcome? {
            Outcome::Written { version, .. } => {
                (self.held, self.is_in_doubt) = (Some((version, sent)), false);
                Ok(Some(version))
            }
            Outcome::UnmetAt { .. } => match self.session.request(self.record.id(), Op::Get).await?
            {
                Outcome::Value(Some(Stored { record, .. })) if is_ours(&record) => {
                    Ok(self.renew(record.version()).await?.then(|| record.version()))
                }
                Outcome::Value(_) => Ok(None),
                other => Err(S::unwanted(other)),
            },
            other => Err(S::unwanted(other)),
        }
    }

    /// Says whether the key still had `version`.
    async fn renew(&mut self, version: Version) -> Result<bool, S::Error> {
        let sent = self.session.now();
        let touch = Op::Touch(self.ttl, Condition::Version(version));
        match self.session.request(self.record.id(), touch).await? {
            Outcome::Written { .. } => {
                (self.held, self.is_in_doubt) = (Some((version, sent)), false);
                Ok(true)
            }
            Outcome::Unmet { .. } => Ok(false),
            other => Err(S::unwanted(other)),
        }
    }

    /// Renews the key, and returns as soon as it cannot be counted on. It tells `on_valid` each new
    /// [`Claim::valid_until`].
    pub async fn keep(&mut self, mut on_valid: impl FnMut(Time)) {
        let session = self.session.clone();
        while let Some((version, renewed)) = self.held {
            let (valid_until, due) = (self.valid_until(), renewed + self.ttl / RENEWALS);
            on_valid(valid_until);
            let renewal = pin!(async {
                session.sleep_until(due).await;
                loop {
                    match self.renew(version).await {
                        Ok(is_ours) => return is_ours,
                        Err(error) => {
                            if wait_out(&session, error).await.is_err() {
                                return false;
                            }
                        }
                    }
                }
            });
            let lapse = pin!(session.sleep_until(valid_until));
            let is_renewed = matches!(select(lapse, renewal).await, Either::Right((true, _)));
            if !is_renewed || session.now() >= valid_until {
                return;
            }
        }
    }

    /// Keeps the key, and writes it again whenever it has lapsed and nobody else has it. Meanwhile it tells
    /// `on_valid` a time that is past. It returns only an error that does not pass.
    pub async fn announce(&mut self, mut on_valid: impl FnMut(Time)) -> S::Error {
        loop {
            self.keep(&mut on_valid).await;
            on_valid(Time::ZERO);
            loop {
                match self.stake(Condition::Absent).await {
                    Ok(Some(_)) => break,
                    Ok(None) => {
                        self.session.sleep_until(self.session.now() + self.ttl / RENEWALS).await;
                    }
                    Err(error) => {
                        if let Err(error) = wait_out(&self.session, error).await {
                            return error;
                        }
                    }
                }
            }
        }
    }

    /// Deletes the key, unless somebody else has written it since. It tries for as long as the key may live.
    pub async fn release(&mut self) -> Result<(), S::Error> {
        let condition = match self.held.take() {
            Some((version, _)) => Condition::Version(version),
            // Its write may have arrived all the same.
            None if self.is_unique => Condition::Present,
            None => return Ok(()),
        };
        let expired = self.session.now() + self.ttl;
        loop {
            match self.write(Write::new(None, condition)).await {
                Ok(_) => return Ok(()),
                Err(error) if self.session.now() >= expired => return Err(error),
                Err(error) => wait_out(&self.session, error).await?,
            }
        }
    }

    async fn write(&self, write: Write) -> Result<Outcome, S::Error> {
        let transaction = Transaction::of(&self.group, self.record.id(), write);
        self.session.request(self.group.head(), GroupOp::Commit(transaction).into()).await
    }
}
