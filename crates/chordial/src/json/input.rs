//! Reads what users write in JSON. Errors are sentences for them.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use crate::{Condition, Group, MAX_KEY, MAX_VALUE, Result, Written};

/// The bytes of a field that is given as `text`, or else in `base64`.
pub fn bytes_of(
    name: &str,
    text: Option<String>,
    base64: Option<String>,
    limit: usize,
) -> Result<Vec<u8>, String> {
    let bytes = match (text, base64) {
        (Some(text), None) => text.into_bytes(),
        (None, Some(base64)) => data_encoding::BASE64_MIME_PERMISSIVE
            .decode(base64.as_bytes())
            .map_err(|error| format!("{name}_base64: {error}"))?,
        _ => return Err(format!("give exactly one of \"{name}\" and \"{name}_base64\"")),
    };
    if bytes.len() > limit {
        return Err(format!("the {name} has {} bytes; the limit is {limit}", bytes.len()));
    }
    Ok(bytes)
}

/// A TTL in seconds, or as text such as `30s`.
pub fn ttl_of(value: Value) -> Result<Duration, String> {
    let ttl = match (value.as_str(), value.as_f64()) {
        (Some(text), _) => {
            humantime::parse_duration(text.trim()).map_err(|error| error.to_string())
        }
        (_, Some(seconds)) => {
            Duration::try_from_secs_f64(seconds).map_err(|error| error.to_string())
        }
        _ => Err(r#"expected seconds, or a duration such as "30s""#.into()),
    };
    match ttl {
        Ok(Duration::ZERO) => {
            Err("ttl: it must be above zero; leave it out for a key that never expires".into())
        }
        ttl => ttl.map_err(|cause| format!("ttl: {cause}")),
    }
}

/// A transaction.
///
/// ```json
/// {
///   "if": [{"key": "a", "version": "…"}, {"key": "b", "exists": false}],
///   "put": [{"key": "b", "value": "1", "ttl": "30s"}],
///   "delete": [{"key": "a"}]
/// }
/// ```
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"an object with "if", "put" and "delete""#)]
pub struct Commit {
    #[serde(default, rename = "if")]
    checks: Vec<Check>,
    #[serde(default)]
    put: Vec<Put>,
    #[serde(default)]
    delete: Vec<Delete>,
}

impl Commit {
    /// The longest text of a transaction that is read: the largest, in base64, and room for the rest.
    pub const MAX_TEXT: usize = 16 << 20;

    /// Makes it in `group`.
    pub async fn make(&self, group: &Group) -> Result<Written> {
        let checks = self.checks.iter().map(|Check(key, condition)| group.check(key, *condition));
        let puts = self.put.iter().map(|put| group.put(&put.key, &put.value).ttl(put.ttl));
        let deletes = self.delete.iter().map(|Delete(key)| group.delete(key));
        let steps: Vec<_> =
            checks.chain(puts).chain(deletes).take(crate::MAX_TRANSACTION_STEPS + 1).collect();
        group.commit(steps).await
    }
}

#[derive(Deserialize)]
#[serde(try_from = "CheckFields")]
struct Check(Vec<u8>, Condition);

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"an object such as {"key": "k", "exists": false}"#)]
struct CheckFields {
    key: Option<String>,
    key_base64: Option<String>,
    version: Option<String>,
    exists: Option<bool>,
}

impl TryFrom<CheckFields> for Check {
    type Error = String;

    fn try_from(fields: CheckFields) -> Result<Check, String> {
        let condition = match (fields.version, fields.exists) {
            (Some(version), None) => {
                Condition::Version(version.parse().map_err(|error| format!("{error}"))?)
            }
            (None, Some(true)) => Condition::Present,
            (None, Some(false)) => Condition::Absent,
            _ => return Err(r#"a condition has exactly one of "version" and "exists""#.into()),
        };
        Ok(Check(bytes_of("key", fields.key, fields.key_base64, MAX_KEY)?, condition))
    }
}

#[derive(Deserialize)]
#[serde(try_from = "PutFields")]
struct Put {
    key: Vec<u8>,
    value: Vec<u8>,
    ttl: Option<Duration>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"an object such as {"key": "k", "value": "v"}"#)]
struct PutFields {
    key: Option<String>,
    key_base64: Option<String>,
    value: Option<String>,
    value_base64: Option<String>,
    ttl: Option<Value>,
}

impl TryFrom<PutFields> for Put {
    type Error = String;

    fn try_from(fields: PutFields) -> Result<Put, String> {
        Ok(Put {
            key: bytes_of("key", fields.key, fields.key_base64, MAX_KEY)?,
            value: bytes_of("value", fields.value, fields.value_base64, MAX_VALUE)?,
            ttl: fields.ttl.map(ttl_of).transpose()?,
        })
    }
}

#[derive(Deserialize)]
#[serde(try_from = "DeleteFields")]
struct Delete(Vec<u8>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"an object such as {"key": "k"}"#)]
struct DeleteFields {
    key: Option<String>,
    key_base64: Option<String>,
}

impl TryFrom<DeleteFields> for Delete {
    type Error = String;

    fn try_from(fields: DeleteFields) -> Result<Delete, String> {
        bytes_of("key", fields.key, fields.key_base64, MAX_KEY).map(Delete)
    }
}
