//! The one place that turns values into bytes, for the wire and the disk alike.

use serde::{Serialize, de::DeserializeOwned};

/// The most bytes that one encoded value may take: a record with all its conflicts, and more.
pub const MAX_ENCODED: usize = 5 * crate::MAX_VALUE;

const CONFIG: bincode::config::Configuration<
    bincode::config::LittleEndian,
    bincode::config::Varint,
    bincode::config::Limit<MAX_ENCODED>,
> = bincode::config::standard().with_limit();

/// Bytes that are not the encoding of the expected type.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("malformed data: {0}")]
pub struct Malformed(String);

/// Appends the encoding of `value` to `buffer`.
pub fn encode_into(value: &impl Serialize, buffer: &mut Vec<u8>) {
    bincode::serde::encode_into_std_write(value, buffer, CONFIG).expect("our types encode");
}

/// The encoding of `value`.
pub fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut buffer = Vec::new();
    encode_into(value, &mut buffer);
    buffer
}

/// Decodes a value that takes up all of `bytes`.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Malformed> {
    match bincode::serde::borrow_decode_from_slice(bytes, CONFIG) {
        Ok((value, used)) if used == bytes.len() => Ok(value),
        Ok((_, used)) => Err(Malformed(format!("{} bytes too many", bytes.len() - used))),
        Err(error) => Err(Malformed(error.to_string())),
    }
}
