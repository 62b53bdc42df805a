//! How people write ids: in hex, or as the paper's small numbers.
//!
//! A *numbered* ring keeps its 128-bit ids, and names each by its first few bits, as the paper cuts
//! a hash down to m bits. A peer sits at the last id of its number, so it owns all keys of that number.

use crate::{Id, Range};

/// The most bits of a numbered ring. A key for a given number is found by trying keys.
pub const MAX_BITS: u32 = 20;

/// Reads and writes the ids of one ring. [`Settings::notation`](crate::Settings::notation) gives it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Notation {
    pub(crate) bits: Option<u32>,
}

/// Text that names no id of the ring.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BadId {
    /// The ring is not numbered.
    #[error("an id is from 1 to 32 hex digits")]
    NotHex,
    /// The ring is numbered up to this.
    #[error("an id of this ring is a number from 0 to {0}")]
    NotANumber(u32),
}

impl Notation {
    /// The number of `id`, if the ring is numbered.
    pub fn number(self, id: Id) -> Option<u32> {
        Some((u128::from(id) >> (u128::BITS - self.bits?)) as u32)
    }

    /// Where the peer with this `number` sits, if the ring has such a number.
    pub fn position(self, number: u32) -> Option<Id> {
        let bits = self.bits.filter(|bits| number >> bits == 0)?;
        Some(Id::from(u128::from(number) << (u128::BITS - bits) | u128::MAX >> bits))
    }

    /// The id that `text` names: a number, or the leading hex digits.
    pub fn parse(self, text: &str) -> Result<Id, BadId> {
        let text = text.trim();
        match self.bits {
            Some(bits) => {
                let number = text.trim_start_matches(['N', 'K']).parse().ok();
                let id = number.and_then(|number| self.position(number));
                id.ok_or(BadId::NotANumber((1 << bits) - 1))
            }
            None if text.len() <= 32 && text.starts_with(|c: char| c.is_ascii_hexdigit()) => {
                let id = u128::from_str_radix(&format!("{text:0<32}"), 16);
                id.map(Id::from).map_err(|_| BadId::NotHex)
            }
            None => Err(BadId::NotHex),
        }
    }

    /// Its number, or its first eight hex digits.
    pub fn id(self, id: Id) -> String {
        self.number(id).map_or_else(|| format!("{id:.8}"), |number| number.to_string())
    }

    /// Both ends, as in `22..32`.
    pub fn range(self, range: Range) -> String {
        format!("{}..{}", self.id(range.first()), self.id(range.last()))
    }

    /// A finger's distance, given as a fraction of the ring: `+32`, or `+1/2` where ids are hex.
    pub fn offset(self, turns: f64) -> String {
        let sign = if turns < 0.0 { '-' } else { '+' };
        match self.bits {
            Some(bits) => format!("{sign}{}", turns.abs() * f64::from(1 << bits)),
            None => format!("{sign}1/{:.0}", 1.0 / turns.abs()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_numbered_peer_sits_after_every_id_of_its_number() {
        let notation = Notation { bits: Some(6) };
        let at = notation.parse("8").unwrap();
        assert_eq!([at, at.plus(1)].map(|id| notation.id(id)), ["8", "9"]);
        assert_eq!(notation.parse("N63"), Ok(Id::MAX));
        for text in ["64", "-1", "3f", ""] {
            assert_eq!(notation.parse(text), Err(BadId::NotANumber(63)));
        }
    }

    #[test]
    fn leading_hex_digits_name_an_id() {
        assert_eq!(Notation::default().parse("C"), Ok(Id::from(3 << 126)));
        for text in ["", "+1", "g", &"1".repeat(33)] {
            assert_eq!(Notation::default().parse(text), Err(BadId::NotHex));
        }
    }
}
