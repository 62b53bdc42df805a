//! One operation of a batch.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::input::{bytes_of, ttl_of};
use crate::{Condition, Entry, MAX_GROUP_NAME, MAX_KEY, MAX_VALUE, Node, Result, Written};

/// A get, a put, a delete or a touch of one key.
///
/// ```json
/// {"op": "put", "group": "g", "key": "k", "value": "v", "ttl": "30s", "if_absent": true}
/// ```
#[derive(Deserialize)]
#[serde(try_from = "Fields")]
pub struct Operation {
    group: Option<Vec<u8>>,
    key: Vec<u8>,
    action: Action,
    condition: Condition,
}

enum Action {
    Get,
    Put(Vec<u8>, Option<Duration>),
    Delete,
    Touch(Duration),
}

/// What has come of an [`Operation`].
pub enum Done {
    /// A get has found this.
    Read(Option<Entry>),
    /// Every replica has the write.
    Written(Written),
}

impl Operation {
    /// Its group and its key.
    pub fn subject(&self) -> (Option<&[u8]>, &[u8]) {
        (self.group.as_deref(), &self.key)
    }

    /// Whether it is a get.
    pub fn is_read(&self) -> bool {
        matches!(self.action, Action::Get)
    }

    /// Makes it through `node`.
    pub async fn make(&self, node: &Node) -> Result<Done> {
        let (group, key) = (self.group.as_ref().map(|name| node.group(name)), &self.key);
        let write = match (&self.action, &group) {
            (Action::Get, None) => return node.get(key).await.map(Done::Read),
            (Action::Get, Some(group)) => return group.get(key).await.map(Done::Read),
            (Action::Put(value, ttl), None) => node.put(key, value).ttl(*ttl),
            (Action::Put(value, ttl), Some(group)) => group.put(key, value).ttl(*ttl),
            (Action::Delete, None) => node.delete(key),
            (Action::Delete, Some(group)) => group.delete(key),
            (Action::Touch(ttl), None) => node.touch(key, *ttl),
            (Action::Touch(ttl), Some(group)) => group.touch(key, *ttl),
        };
        write.condition(self.condition).await.map(Done::Written)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Get,
    Put,
    Delete,
    Touch,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"an object such as {"op": "get", "key": "k"}"#)]
struct Fields {
    op: Kind,
    group: Option<String>,
    group_base64: Option<String>,
    key: Option<String>,
    key_base64: Option<String>,
    value: Option<String>,
    value_base64: Option<String>,
    ttl: Option<Value>,
    if_version: Option<String>,
    #[serde(default)]
    if_absent: bool,
}

impl TryFrom<Fields> for Operation {
    type Error = String;

    fn try_from(fields: Fields) -> Result<Operation, String> {
        let optional = |name, text: Option<String>, base64: Option<String>, limit| {
            (text.is_some() || base64.is_some())
                .then(|| bytes_of(name, text, base64, limit))
                .transpose()
        };
        let condition = match (fields.if_version, fields.if_absent) {
            (None, false) => Condition::Always,
            (None, true) => Condition::Absent,
            (Some(version), false) => {
                Condition::Version(version.parse().map_err(|error| format!("if_version: {error}"))?)
            }
            (Some(_), true) => {
                return Err(r#"give only one of "if_version" and "if_absent""#.into());
            }
        };
        let value = optional("value", fields.value, fields.value_base64, MAX_VALUE)?;
        let action = match (fields.op, value, fields.ttl.map(ttl_of).transpose()?) {
            (Kind::Get, None, None) if condition == Condition::Always => Action::Get,
            (Kind::Put, Some(value), ttl) => Action::Put(value, ttl),
            (Kind::Delete, None, None) => Action::Delete,
            (Kind::Touch, None, Some(ttl)) => Action::Touch(ttl),
            _ => return Err("a put needs a value, and a touch a TTL; a delete takes neither, and a get no condition either".into()),
        };
        let group = optional("group", fields.group, fields.group_base64, MAX_GROUP_NAME)?;
        Ok(Operation {
            group,
            key: bytes_of("key", fields.key, fields.key_base64, MAX_KEY)?,
            action,
            condition,
        })
    }
}
