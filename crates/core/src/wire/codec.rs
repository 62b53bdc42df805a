//! The one place that turns values into bytes, for the wire and the disk alike.

use serde::{Deserialize, Serialize, de::DeserializeOwned};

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

/// A field that was added after its format was released. Any number of them may follow a frame, a
/// stored row or a ticket, and a release skips those that it does not know.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extension {
    /// Says which field it is.
    pub tag: u32,
    /// The field's own encoding.
    pub bytes: Vec<u8>,
}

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

/// Decodes a value, and skips the extensions that make up the rest of `bytes`.
pub fn decode<T: DeserializeOwned>(mut bytes: &[u8]) -> Result<T, Malformed> {
    let value = take(&mut bytes)?;
    while !bytes.is_empty() {
        take::<Extension>(&mut bytes)?;
    }
    Ok(value)
}

/// Decodes a value, and the extensions that make up the rest of `bytes`.
pub fn decode_extended<T: DeserializeOwned>(
    mut bytes: &[u8],
) -> Result<(T, Vec<Extension>), Malformed> {
    let value = take(&mut bytes)?;
    let extensions = std::iter::from_fn(|| (!bytes.is_empty()).then(|| take(&mut bytes)));
    Ok((value, extensions.collect::<Result<_, _>>()?))
}

fn take<T: DeserializeOwned>(bytes: &mut &[u8]) -> Result<T, Malformed> {
    let (value, used) = bincode::serde::borrow_decode_from_slice(bytes, CONFIG)
        .map_err(|error| Malformed(error.to_string()))?;
    *bytes = &bytes[used..];
    Ok(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_follows_a_value_must_be_whole_extensions() {
        let extension = Extension { tag: 9, bytes: vec![1, 2] };
        assert_eq!(decode_extended(&[7, 9, 2, 1, 2]), Ok((7u8, vec![extension])));
        assert_eq!(decode(&[7, 9, 2, 1, 2, 8, 0]), Ok(7u8));
        assert!(decode::<u8>(&[7, 9]).is_err() && decode::<u8>(&[7, 9, 2, 1]).is_err());
    }
}
