//! What a ticket or a token allows, and which requests fall within that.

use std::{fmt, str::FromStr};

use bytes::Bytes;

use crate::{GroupOp, Id, Op, Query, Record, Stored, Write, group, recipes::LOCKS};

/// Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rights {
    /// Health, metrics, lookups and the ring, but no key or value.
    Observe,
    /// Gets, listings and watches.
    Read,
    /// Puts, deletes, transactions, announcements, locks and routed requests.
    Write,
    /// Being a member. Members hold the data, so they are trusted with everything.
    Join,
    /// Whatever changes the ring, its tickets or its settings.
    Admin,
}

impl Rights {
    /// All of them, least first.
    pub const ALL: [Rights; 5] =
        [Rights::Observe, Rights::Read, Rights::Write, Rights::Join, Rights::Admin];
}

impl fmt::Display for Rights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl FromStr for Rights {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Rights, Self::Err> {
        let found = Rights::ALL.into_iter().find(|rights| rights.to_string() == text);
        found.ok_or(
            "the rights are observe, read, write, join and admin; each includes those before it",
        )
    }
}

/// Rights, and the keys that they are held to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Grant {
    /// What may be done.
    pub rights: Rights,
    /// What the keys, the groups and the locks must start with.
    pub prefix: Bytes,
}

/// Why a request or a link was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Denial {
    /// It takes these rights.
    #[error("this ticket or token lacks the right \"{0}\"")]
    Lacks(Rights),
    /// The key or the group does not start with the prefix.
    #[error("this ticket or token is held to another prefix")]
    OutsidePrefix,
    /// The ring no longer honours it.
    #[error("this ticket or token has been revoked or replaced; ask for a new one")]
    Revoked,
    /// The node has been put out of the ring.
    #[error("this peer has been evicted from its ring")]
    Evicted,
}

/// What an id is the hash of. Only a request that is held to a prefix needs to say.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Name {
    /// A key in no group.
    Key(Bytes),
    /// The group that the id is in.
    Group(Bytes),
}

/// Where a request goes.
#[derive(Clone, Debug)]
pub struct Target {
    /// The id.
    pub id: Id,
    /// What that stands for.
    pub name: Option<Box<Name>>,
}

impl From<Id> for Target {
    fn from(id: Id) -> Target {
        Target { id, name: None }
    }
}

impl Grant {
    /// Everything.
    pub const ALL: Grant = Grant::new(Rights::Admin);

    /// These `rights` to all keys.
    pub const fn new(rights: Rights) -> Grant {
        Grant { rights, prefix: Bytes::new() }
    }

    /// The same rights, held to `prefix`.
    #[must_use]
    pub fn within(self, prefix: impl AsRef<[u8]>) -> Grant {
        Grant { prefix: Bytes::copy_from_slice(prefix.as_ref()), ..self }
    }

    pub(super) fn require(&self, rights: Rights) -> Result<(), Denial> {
        (self.rights >= rights).then_some(()).ok_or(Denial::Lacks(rights))
    }

    fn covers_group(&self, name: &[u8]) -> bool {
        name.starts_with(&self.prefix)
            || name.strip_prefix(LOCKS).is_some_and(|lock| lock.starts_with(&self.prefix))
    }

    /// Whether its holder may learn the key of `record`.
    pub(crate) fn shows(&self, record: &Record) -> bool {
        let is_covered = record.group().map_or_else(
            || record.key().starts_with(&self.prefix),
            |group| self.covers_group(group),
        );
        self.rights >= Rights::Read && is_covered
    }

    /// Leaves `prefix` with what it and ours have in common.
    fn narrow(&self, prefix: &mut Bytes) -> Result<(), Denial> {
        if self.prefix.starts_with(prefix) {
            prefix.clone_from(&self.prefix);
        }
        prefix.starts_with(&self.prefix).then_some(()).ok_or(Denial::OutsidePrefix)
    }

    /// Whether it allows `op` on `id`. A listing is narrowed to the prefix.
    #[doc(hidden)]
    pub fn allow(&self, id: Id, name: Option<&Name>, op: &mut Op) -> Result<(), Denial> {
        self.require(match op {
            Op::Locate | Op::Unwatch(_) => return Ok(()),
            Op::Get | Op::GetStale | Op::List(_) | Op::Watch(..) => Rights::Read,
            Op::Group(op) if !matches!(**op, GroupOp::Commit(_)) => Rights::Read,
            Op::Write(_) | Op::Call(_) | Op::Touch(..) | Op::Group(_) => Rights::Write,
        })?;
        let is_key = |key: &[u8]| key.starts_with(&self.prefix) && Id::of(key) == id;
        let is_covered = match (op, name) {
            _ if self.prefix.is_empty() => true,
            (Op::List(list), _) => return self.narrow(&mut list.prefix),
            (Op::Call(call), _) => is_key(&call.0),
            (Op::Write(Write { stored: Some(Stored { record, .. }), .. }), _) => {
                record.group().is_none() && !record.is_tombstone() && is_key(record.key())
            }
            (_, Some(Name::Key(key))) => is_key(key),
            (_, Some(Name::Group(name))) => {
                self.covers_group(name) && group::block(id).first() == group::head_id(name)
            }
            (_, None) => false,
        };
        is_covered.then_some(()).ok_or(Denial::OutsidePrefix)
    }

    /// The same for a query. A report is narrowed to the keys that may be seen.
    #[doc(hidden)]
    pub fn allow_query(&self, query: &mut Query) -> Result<(), Denial> {
        match query {
            _ if self.rights == Rights::Admin => {}
            Query::Run(target, op, _) => self.allow(target.id, target.name.as_deref(), op)?,
            Query::Report(detail) => *query = Query::ReportWithin(*detail, self.clone()),
            Query::ReportWithin(_, asked) => {
                let have_keys_in_common = self.narrow(&mut asked.prefix).is_ok();
                asked.rights = if have_keys_in_common {
                    asked.rights.min(self.rights)
                } else {
                    Rights::Observe
                };
            }
            Query::Token(_) => {}
            _ => self.require(Rights::Admin)?,
        }
        Ok(())
    }
}
