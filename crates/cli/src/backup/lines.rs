//! Reads the lines of an import.

use std::{
    io::{BufRead, Read},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use chordial::{MAX_KEY, MAX_VALUE};
use serde::Deserialize;
use serde_json::Value;

/// The longest value, with every byte escaped, and room for the rest.
const MAX_LINE: u64 = 7 * MAX_VALUE as u64;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"an object such as {"key": "k", "value": "v"}"#)]
struct Line {
    key: Option<String>,
    key_base64: Option<String>,
    value: Option<String>,
    value_base64: Option<String>,
    ttl: Option<Value>,
}

pub struct Item {
    pub key: Vec<u8>,
    pub value: Vec<u8>,
    pub ttl: Option<Duration>,
}

/// One item for each line that is not blank. An error names its line.
pub fn items(mut reader: impl BufRead) -> impl Iterator<Item = Result<Item>> {
    let mut line = Vec::new();
    let mut number = 0;
    std::iter::from_fn(move || {
        loop {
            number += 1;
            line.clear();
            let item = match reader.by_ref().take(MAX_LINE).read_until(b'\n', &mut line) {
                Ok(0) => return None,
                Ok(length) if length as u64 == MAX_LINE => {
                    Err(anyhow!("it is longer than any key and value could be"))
                }
                Ok(_) if line.trim_ascii().is_empty() => continue,
                Ok(_) => parse(line.trim_ascii()),
                Err(error) => Err(error.into()),
            };
            return Some(item.with_context(|| format!("line {number}")));
        }
    })
}

fn parse(line: &[u8]) -> Result<Item> {
    ensure!(
        line.starts_with(b"{"),
        r#"expected one object a line, such as {{"key": "k", "value": "v"}}"#
    );
    ensure!(!line.contains(&b'\r'), "lines must end in LF or CRLF, and this one has a bare CR");
    let line: Line = serde_json::from_slice(line)
        .map_err(|error| anyhow!(error.to_string().replace(" at line 1 ", " at ")))?;
    Ok(Item {
        key: field("key", line.key, line.key_base64, MAX_KEY)?,
        value: field("value", line.value, line.value_base64, MAX_VALUE)?,
        ttl: line.ttl.map(ttl).transpose().context("ttl")?,
    })
}

fn ttl(value: Value) -> Result<Duration> {
    let ttl = match (value.as_str(), value.as_f64()) {
        (Some(text), _) => humantime::parse_duration(text.trim())?,
        (_, Some(seconds)) => Duration::try_from_secs_f64(seconds)?,
        _ => bail!(r#"expected seconds, or a duration such as "30s""#),
    };
    ensure!(!ttl.is_zero(), "it must be above zero; leave it out for a key that never expires");
    Ok(ttl)
}

fn field(
    name: &str,
    text: Option<String>,
    base64: Option<String>,
    limit: usize,
) -> Result<Vec<u8>> {
    let bytes = match (text, base64) {
        (Some(text), None) => text.into_bytes(),
        (None, Some(base64)) => data_encoding::BASE64_MIME_PERMISSIVE
            .decode(base64.as_bytes())
            .with_context(|| format!("{name}_base64"))?,
        _ => bail!("give exactly one of \"{name}\" and \"{name}_base64\""),
    };
    ensure!(bytes.len() <= limit, "the {name} has {} bytes; the limit is {limit}", bytes.len());
    Ok(bytes)
}
