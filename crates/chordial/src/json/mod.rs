//! The JSON that the command line and the HTTP API share.
//!
//! Bytes that are UTF-8 appear as a string. Others appear in base64, under the same name with
//! `_base64` added.

mod batch;
mod input;

use serde::{Serialize, Serializer};
use serde_json::{Map, Value};

pub use self::{
    batch::{Done, Operation},
    input::{Commit, bytes_of, ttl_of},
};
use crate::{Change, Entry, GroupChange, Leader};

/// Adds `bytes` to `object` as `name` or as `name_base64`.
pub fn insert_bytes(object: &mut Map<String, Value>, name: &str, bytes: &[u8]) {
    match std::str::from_utf8(bytes) {
        Ok(text) => object.insert(name.into(), text.into()),
        Err(_) => {
            object.insert(format!("{name}_base64"), data_encoding::BASE64.encode(bytes).into())
        }
    };
}

/// An object with just these `bytes`.
pub fn object(name: &str, bytes: &[u8]) -> Map<String, Value> {
    let mut object = Map::new();
    insert_bytes(&mut object, name, bytes);
    object
}

/// An object with just a `key`.
pub fn key(key: &[u8]) -> Value {
    object("key", key).into()
}

fn entry(entry: &Entry) -> Map<String, Value> {
    let mut fields = object("value", &entry.value);
    fields.insert("version".into(), entry.version.to_string().into());
    fields.insert(
        "conflicts".into(),
        entry.conflicts.iter().map(|value| object("value", value)).collect(),
    );
    fields.extend(entry.ttl.map(|ttl| ("ttl".into(), (ttl.as_millis() as f64 / 1000.0).into())));
    fields
}

/// An entry together with its `key`.
pub fn keyed(listed: &Entry) -> Map<String, Value> {
    let mut fields = object("key", &listed.key);
    fields.extend(entry(listed));
    fields
}

/// One object for each key of a `change`. A key that went has `null` for its `value`. All but the last
/// have `more`, so that a reader can tell where a transaction ends.
pub fn changed_keys(change: &GroupChange) -> impl Iterator<Item = Value> + use<'_> {
    let gone = change.deleted.iter().map(|key| {
        let mut fields = object("key", key);
        fields.extend([
            ("value".into(), Value::Null),
            ("version".into(), change.version.to_string().into()),
        ]);
        fields
    });
    let count = change.deleted.len() + change.put.len();
    gone.chain(change.put.iter().map(keyed)).zip(1..).map(move |(mut fields, number)| {
        fields.insert("missed".into(), change.missed.into());
        fields.extend((number < count || change.more).then(|| ("more".into(), true.into())));
        fields.into()
    })
}

/// As `value` and `fence`.
impl Serialize for Leader {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = object("value", &self.value);
        fields.insert("fence".into(), self.fence.to_string().into());
        fields.extend(self.stale.then(|| ("stale".into(), true.into())));
        fields.serialize(serializer)
    }
}

/// As `value`, `version`, `conflicts`, and `ttl` in seconds if it expires.
impl Serialize for Entry {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        entry(self).serialize(serializer)
    }
}

/// As an entry with `missed`. A key with no value has `null` for its `value` and `version`.
impl Serialize for Change {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let absent =
            || ["value", "version"].into_iter().map(|name| (name.into(), Value::Null)).collect();
        let mut fields = self.entry.as_ref().map_or_else(absent, entry);
        fields.insert("missed".into(), self.missed.into());
        if self.stale {
            fields.insert("stale".into(), true.into());
        }
        fields.serialize(serializer)
    }
}
