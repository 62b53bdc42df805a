//! The JSON that the command line and the HTTP API share.
//!
//! Bytes that are UTF-8 appear as a string. Others appear in base64, under the same name with
//! `_base64` added.

use serde::{Serialize, Serializer};
use serde_json::{Map, Value};

use crate::{Change, Entry};

/// Adds `bytes` to `object` as `name` or as `name_base64`.
pub fn insert_bytes(object: &mut Map<String, Value>, name: &str, bytes: &[u8]) {
    match std::str::from_utf8(bytes) {
        Ok(text) => object.insert(name.into(), text.into()),
        Err(_) => {
            object.insert(format!("{name}_base64"), data_encoding::BASE64.encode(bytes).into())
        }
    };
}

fn object(name: &str, bytes: &[u8]) -> Map<String, Value> {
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
    fields
}

/// As `value`, `version` and `conflicts`.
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
