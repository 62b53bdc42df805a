//! Whether a key stands alone or is in a group. Everything about single keys is written once, over this.

#![allow(missing_docs, reason = "it is public only for Chordial's own tools")]

use chordial_core::{Group, Id, Op, Record};

use super::{caller::Caller, entry, limits};
use crate::{Entry, Error, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    Plain,
    Group(Group),
    /// Naming a group cannot fail, so using it does.
    BadName,
}

impl Scope {
    pub fn of(group: Option<&[u8]>) -> Scope {
        group.map_or(Scope::Plain, |name| Group::new(name).map_or(Scope::BadName, Scope::Group))
    }

    pub fn group(&self) -> Result<&Group> {
        match self {
            Scope::Group(group) => Ok(group),
            _ => Err(Error::Usage("a group's name must have from 1 to 255 bytes")),
        }
    }

    pub fn id(&self, key: &[u8]) -> Result<Id> {
        match self {
            Scope::Plain => limits::id_of(key),
            _ => limits::check_key(key).and_then(|()| Ok(self.group()?.id(key))),
        }
    }

    pub(crate) fn record(&self, key: &[u8], value: &[u8]) -> Result<Record> {
        limits::check_key(key)?;
        limits::check_value(value)?;
        match self {
            Scope::Plain => Ok(Record::new(key, value)),
            _ => Ok(self.group()?.record(key, value)),
        }
    }

    pub(crate) async fn get(&self, caller: &Caller, key: &[u8], op: Op) -> Result<Option<Entry>> {
        let entry =
            entry::from_outcome(caller.request(caller.target(self.id(key)?, key), op).await?)?;
        // A group's keys differ in 64 bits of their ids, so two might just share one.
        Ok(entry.filter(|entry| entry.key == key))
    }
}
