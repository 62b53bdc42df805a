//! The options in a request's query. They are bytes, since a key or a prefix need not be UTF-8.

use std::{collections::BTreeMap, fmt::Display, str::FromStr, time::Duration};

use axum::{extract::FromRequestParts, http::request::Parts};
use percent_encoding::percent_decode_str;

use crate::error::Problem;

/// Every request takes it.
const TIMEOUT: &str = "timeout";

pub(crate) struct Options(BTreeMap<String, Vec<u8>>);

impl<S: Sync> FromRequestParts<S> for Options {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Options, Problem> {
        Options::of(parts)
    }
}

impl Options {
    pub fn of(parts: &Parts) -> Result<Options, Problem> {
        let query = parts.uri.query().unwrap_or_default().replace('+', " ");
        let mut options = BTreeMap::new();
        for option in query.split('&').filter(|option| !option.is_empty()) {
            let (name, value) = option.split_once('=').unwrap_or((option, ""));
            if options.insert(name.into(), percent_decode_str(value).collect()).is_some() {
                return Err(Problem::bad_request(format!("the option `{name}` is given twice")));
            }
        }
        Ok(Options(options))
    }

    /// An option such as `?if-version=` must not be ignored, and the key deleted regardless.
    pub fn only(&self, known: &[&str]) -> Result<&Options, Problem> {
        match self.0.keys().find(|name| *name != TIMEOUT && !known.contains(&name.as_str())) {
            Some(name) => {
                let known = [known, &[TIMEOUT]].concat().join(", ");
                Err(Problem::bad_request(format!(
                    "there is no option `{name}` here, only: {known}"
                )))
            }
            None => Ok(self),
        }
    }

    pub fn bytes(&self, name: &str) -> Option<Vec<u8>> {
        self.0.get(name).cloned()
    }

    pub fn prefix(&self) -> Vec<u8> {
        self.bytes("prefix").unwrap_or_default()
    }

    pub fn get<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>, Problem> {
        let parsed =
            self.0.get(name).map(|value| String::from_utf8_lossy(value).parse()).transpose();
        parsed.map_err(|error| Problem::bad_request(format!("{name}: {error}")))
    }

    pub fn duration(&self, name: &str) -> Result<Option<Duration>, Problem> {
        Ok(self.get::<humantime::Duration>(name)?.map(Into::into))
    }

    pub fn timeout(&self) -> Result<Option<Duration>, Problem> {
        self.duration(TIMEOUT)
    }
}
