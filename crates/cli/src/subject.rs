//! The key that a command is about: by its name, or by the id where it is to fall.

use std::{ffi::OsString, os::unix::ffi::OsStringExt};

use anyhow::{Result, ensure};
use chordial::{Id, Notation};
use clap::Args;

/// Each digit takes sixteen times as many tries.
const MOST_DIGITS: usize = 5;

#[derive(Args, Clone)]
pub struct Subject {
    #[arg(required_unless_present = "id", conflicts_with = "id")]
    pub key: Option<OsString>,
    /// In place of a key: the made-up one that falls on this id
    #[arg(long)]
    pub id: Option<String>,
}

impl Subject {
    pub fn key(self, notation: Notation) -> Result<Vec<u8>> {
        match self.id {
            Some(id) => key_at(&id, notation).map(String::into_bytes),
            None => Ok(self.key.unwrap_or_default().into_vec()),
        }
    }
}

/// The first of `K24.0`, `K24.1` and so on whose hash is at 24. It is an ordinary key, so nothing in
/// the ring needs a special case for it.
fn key_at(text: &str, notation: Notation) -> Result<String> {
    let id = notation.parse(text)?;
    let number = notation.number(id);
    let digits = text.trim().len();
    ensure!(
        number.is_some() || digits <= MOST_DIGITS,
        "a key can be placed by at most {MOST_DIGITS} hex digits of an id"
    );
    let name = number.map_or_else(|| format!("{id:.digits$}"), |number| number.to_string());
    let falls_there = |key: &String| {
        let hash = Id::of(key.as_bytes());
        match number {
            Some(_) => notation.number(hash) == number,
            None => (u128::from(hash) ^ u128::from(id)).leading_zeros() as usize >= 4 * digits,
        }
    };
    let mut keys = (0u64..).map(|attempt| format!("K{name}.{attempt}"));
    Ok(keys.find(falls_there).expect("they do not end"))
}

#[cfg(test)]
mod tests {
    use chordial::Settings;

    use super::*;

    #[test]
    fn a_key_falls_where_it_is_placed() {
        let numbered = Settings { bits: Some(6), ..Settings::default() }.notation();
        for id in ["0", "24", "63"] {
            assert_eq!(numbered.id(Id::of(key_at(id, numbered).unwrap().as_bytes())), id);
        }
        let key = key_at("0C0", Notation::default()).unwrap();
        assert!(Id::of(key.as_bytes()).to_string().starts_with("0c0"), "{key}");
        assert!(key_at("c0ffee", Notation::default()).is_err());
    }
}
