//! Through HTTP, on a connection that stays open.

use std::io::{self, BufReader, Read};

use anyhow::Result;
use serde_json::{Value, json};

use super::{Bench, time, time_after};

const BATCH_KEYS: usize = 10_000;
const BATCH_BYTES: usize = 4 << 20;

impl Bench {
    fn send(
        &self,
        method: &str,
        path: &str,
        if_match: Option<String>,
        body: &[u8],
    ) -> Result<impl Read + use<>> {
        let request =
            ureq::http::Request::builder().method(method).uri(format!("{}/v1/{path}", self.url));
        let request = if_match
            .into_iter()
            .fold(request, |request, version| request.header("if-match", version));
        Ok(self
            .agent
            .run(request.header("authorization", &self.authorization).body(body)?)?
            .into_body()
            .into_reader())
    }

    /// One operation on each of the many keys, in as many requests as the limit on a body needs.
    fn time_batch(&self, operation: impl Fn(&String) -> Value) -> Result<Option<f64>> {
        let bodies: Vec<Vec<u8>> = self
            .keys
            .chunks((BATCH_BYTES / self.value.len()).clamp(1, BATCH_KEYS))
            .map(|keys| serde_json::to_vec(&keys.iter().map(&operation).collect::<Vec<_>>()))
            .collect::<Result<_, _>>()?;
        time(|| bodies.iter().try_for_each(|body| self.fetch("POST", "batch", None, body)))
    }

    fn fetch(&self, method: &str, path: &str, if_match: Option<String>, body: &[u8]) -> Result<()> {
        io::copy(&mut self.send(method, path, if_match, body)?, &mut io::sink())?;
        Ok(())
    }

    pub(super) fn http(&self, operation: &str) -> Result<Option<f64>> {
        let text = str::from_utf8(&self.value)?;
        match operation {
            "get" => time(|| self.fetch("GET", "keys/one", None, &[])),
            "put" => time(|| self.fetch("PUT", "keys/one", None, &self.value)),
            "delete" => {
                time_after(|| self.reset(), |_| self.fetch("DELETE", "keys/one", None, &[]))
            }
            "conditional put" => time_after(
                || self.reset(),
                |old| self.fetch("PUT", "keys/one", Some(old), &self.value),
            ),
            "listing" => time(|| self.fetch("GET", "keys?prefix=many", None, &[])),
            "touch" => time(|| self.fetch("PATCH", "keys/one?ttl=1h", None, &[])),
            "batch put" => self.time_batch(|key| json!({ "op": "put", "key": key, "value": text })),
            "batch get" => self.time_batch(|key| json!({ "op": "get", "key": key })),
            "group listing" => time(|| self.fetch("GET", "groups/group/keys", None, &[])),
            "transaction" => {
                let transaction = self.transaction()?;
                time(|| self.fetch("POST", "groups/other/commit", None, &transaction))
            }
            // The first event says that it is held, and hanging up releases it.
            "lock and release" => {
                time(|| Ok(self.send("POST", "locks/lock", None, &[])?.read_exact(&mut [0])?))
            }
            "watch" => self.time_watch(BufReader::new(self.send("GET", "watch/one", None, &[])?)),
            _ => Ok(None),
        }
    }
}
