//! Reads the lines of an import, and checks that a backup among them is whole.

use std::{
    io::{BufRead, Read},
    time::Duration,
};

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use chordial::{
    MAX_GROUP_NAME, MAX_KEY, MAX_VALUE,
    json::{bytes_of, ttl_of},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, error::Category};

/// The longest value, with every byte escaped, and room for the rest.
const MAX_LINE: u64 = 7 * MAX_VALUE as u64;
const FORMAT: &str =
    r#"the format is JSON Lines, with one object a line, such as {"key": "k", "value": "v"}"#;
const ALL_THE_SAME: &str =
    r#"To import its keys all the same, remove the lines that start with {"backup""#;

/// The first and the last line of a backup.
#[derive(Serialize, Deserialize)]
#[serde(tag = "backup", rename_all = "lowercase", deny_unknown_fields)]
pub enum Mark {
    Begin {},
    End {
        keys: u64,
        /// Whether it was made without ranges of which no copy could be reached.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        gaps: bool,
    },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"an object such as {"key": "k", "value": "v"}"#)]
struct Line {
    group: Option<String>,
    group_base64: Option<String>,
    key: Option<String>,
    key_base64: Option<String>,
    value: Option<String>,
    value_base64: Option<String>,
    ttl: Option<Value>,
}

pub struct Item {
    pub group: Option<Vec<u8>>,
    pub key: Vec<u8>,
    pub value: Vec<u8>,
    pub ttl: Option<Duration>,
}

/// One item for each line that is not blank or a mark. An error names its line.
pub struct Items<R> {
    reader: R,
    line: Vec<u8>,
    number: u64,
    /// How many keys have come since a backup began, until it ends.
    keys_in_backup: Option<u64>,
    /// Whether a backup that has ended so far says that it lacks ranges.
    pub has_gaps: bool,
}

pub fn items<R: BufRead>(reader: R) -> Items<R> {
    Items { reader, line: Vec::new(), number: 0, keys_in_backup: None, has_gaps: false }
}

impl<R: BufRead> Iterator for Items<R> {
    type Item = Result<Item>;

    fn next(&mut self) -> Option<Result<Item>> {
        self.next_item().with_context(|| format!("line {}", self.number)).transpose()
    }
}

impl<R: BufRead> Items<R> {
    fn next_item(&mut self) -> Result<Option<Item>> {
        while self.read_line()? {
            let line = self.line.trim_ascii();
            if line.is_empty() {
                continue;
            }
            match parse(line) {
                Ok(item) => {
                    self.keys_in_backup = self.keys_in_backup.map(|keys| keys + 1);
                    return Ok(Some(item));
                }
                Err(error) => match serde_json::from_slice(line).ok().filter(|_| line[0] == b'{') {
                    Some(mark) => self.on_mark(mark)?,
                    // The end of the file says more about a backup's last, unfinished line.
                    None if self.keys_in_backup.is_some() && !self.line.ends_with(b"\n") => {}
                    None if line.starts_with(br#"{"backup""#) => {
                        bail!("this mark of a backup has been changed. {ALL_THE_SAME}")
                    }
                    None => return Err(error),
                },
            }
        }
        self.keys_in_backup.take().map_or(Ok(None), |keys| Err(cut_short(keys)))
    }

    /// Says whether there was one.
    fn read_line(&mut self) -> Result<bool> {
        self.line.clear();
        let length = self.reader.by_ref().take(MAX_LINE).read_until(b'\n', &mut self.line)?;
        self.number += u64::from(length > 0);
        ensure!(
            (length as u64) < MAX_LINE,
            "it is longer than any key and value could be; {FORMAT}"
        );
        Ok(length > 0)
    }

    fn on_mark(&mut self, mark: Mark) -> Result<()> {
        match (mark, self.keys_in_backup.take()) {
            (Mark::Begin {}, None) => self.keys_in_backup = Some(0),
            (Mark::Begin {}, Some(keys)) => return Err(cut_short(keys)),
            (Mark::End { .. }, None) => {
                bail!("a backup ends here, but its start is missing. {ALL_THE_SAME}")
            }
            (Mark::End { keys, gaps }, Some(found)) => {
                self.has_gaps |= gaps;
                ensure!(
                    keys == found,
                    "the backup was made with {keys} keys, but has {found}. {ALL_THE_SAME}"
                );
            }
        }
        Ok(())
    }
}

fn cut_short(keys: u64) -> anyhow::Error {
    anyhow!("the backup is cut short after {keys} keys. {ALL_THE_SAME}")
}

fn parse(line: &[u8]) -> Result<Item> {
    ensure!(
        !line.starts_with(b"["),
        "this is an array, but {FORMAT}. `jq -c '.[]' FILE` converts it"
    );
    ensure!(line.starts_with(b"{"), FORMAT);
    ensure!(!line.contains(&b'\r'), "lines must end in LF or CRLF, and this one has a bare CR");
    let line: Line = serde_json::from_slice(line).map_err(|error| {
        let cause = error.to_string().replace(" at line 1 ", " at ");
        match error.classify() {
            Category::Eof => anyhow!(
                "the object does not end on this line, so the file is cut short or indented; {FORMAT}. `jq -c . FILE` converts indented JSON"
            ),
            Category::Syntax => anyhow!("{cause}; {FORMAT}"),
            Category::Data | Category::Io => anyhow!(cause),
        }
    })?;
    let group = (line.group.is_some() || line.group_base64.is_some())
        .then(|| bytes_of("group", line.group, line.group_base64, MAX_GROUP_NAME));
    let group = group.transpose().map_err(Error::msg)?;
    ensure!(
        group.as_ref().is_none_or(|name| !name.is_empty()),
        "a group's name cannot be empty; leave it out for a key in no group"
    );
    Ok(Item {
        group,
        key: bytes_of("key", line.key, line.key_base64, MAX_KEY).map_err(Error::msg)?,
        value: bytes_of("value", line.value, line.value_base64, MAX_VALUE).map_err(Error::msg)?,
        ttl: line.ttl.map(ttl_of).transpose().map_err(Error::msg)?,
    })
}
