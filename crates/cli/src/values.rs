//! Values that several flags, and the config file, take.

use std::{fmt::Display, str::FromStr};

use bytesize::ByteSize;
use chordial::libp2p::Multiaddr;
use serde::{Deserialize, Deserializer, de};

/// Bytes a second, or no limit.
#[derive(Clone, Copy)]
pub struct Rate(pub Option<u64>);

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Rate, String> {
        let amount = text.trim_end_matches("/s");
        let (amount, per_byte) = amount.strip_suffix("bit").map_or((amount, 1), |bits| (bits, 8));
        match amount.parse().map(|ByteSize(amount)| amount / per_byte) {
            _ if text == "off" => Ok(Rate(None)),
            Ok(rate @ 1..) => Ok(Rate(Some(rate))),
            _ => Err("expected bytes a second, such as 50MiB or 4Mbit, or \"off\"".into()),
        }
    }
}

pub fn multiaddr(text: &str) -> Result<Multiaddr, String> {
    text.parse().map_err(|error| format!("{error}; write one like /ip4/127.0.0.1/tcp/4000"))
}

/// Reads a config value as its flag would be read.
pub fn parsed<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    let text = match toml::Value::deserialize(deserializer)? {
        toml::Value::String(text) => text,
        other => other.to_string(),
    };
    text.trim().parse().map(Some).map_err(de::Error::custom)
}
