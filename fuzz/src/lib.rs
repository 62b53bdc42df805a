//! Fuzz targets. Each takes any bytes, and panics only if it has found a bug.

#[path = "../../crates/cli/src/backup/lines.rs"]
mod lines;
mod messages;

use chordial::{MAX_KEY, MAX_VALUE, Ticket, Version, testing::reframe};
use chordial_core::Record;
use data_encoding::BASE32_NOPAD;

pub use self::messages::messages;

/// What a link reads. How the bytes are cut up makes no difference, and neither does a round trip.
pub fn frames(input: &[u8]) {
    let whole = reframe(input, input.len().max(1)).ok();
    assert_eq!(whole, reframe(input, 7).ok());
    if let Some(written) = whole {
        assert_eq!(reframe(&written, 1000).unwrap(), written);
    }
}

/// A ticket or a version as text, and as the body of a ticket whose checksum is right.
pub fn ticket(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let summed = [input, &blake3::hash(input).as_bytes()[..4]].concat();
    for text in [text.to_string(), format!("chordial1{}", BASE32_NOPAD.encode(&summed))] {
        if let Ok(ticket) = text.parse::<Ticket>() {
            assert!(ticket.settings().validate().is_ok());
            assert!(ticket.addresses().iter().all(|address| address.to_string().len() < 1 << 20));
            assert_eq!(ticket.to_string().parse(), Ok(ticket));
        }
    }
    if let Ok(version) = text.parse::<Version>() {
        assert_eq!(version.to_string().parse(), Ok(version));
    }
}

/// A record as a disk or a peer gives it. Its fields account for every byte.
pub fn record(input: &[u8]) {
    let Some(record) = Record::parse(input) else { return };
    let fields = 2 + record.conflicts().count();
    assert!(record.key().len() <= MAX_KEY && record.value().len() <= MAX_VALUE && fields <= 5);
    // A tombstone has a mark and an id in place of fields, and a touched record a second version.
    let frame = if record.is_tombstone() {
        4 + 16
    } else if input[24] & 4 != 0 {
        4 * fields + 24
    } else {
        4 * fields
    };
    assert_eq!(24 + frame + record.size(), input.len());
    assert_eq!(record.version().to_string().parse(), Ok(record.version()));
}

/// A file for `chordial import`. What passes its check is fit to store, and the rest names a line.
pub fn import(input: &[u8]) {
    for item in lines::items(input) {
        match item {
            Ok(item) => {
                assert!(item.key.len() <= MAX_KEY && item.value.len() <= MAX_VALUE);
                assert!(item.ttl.is_none_or(|ttl| !ttl.is_zero()));
                assert!(item.group.is_none_or(|name| chordial_core::Group::new(&name).is_some()));
            }
            Err(error) => assert!(error.to_string().starts_with("line ")),
        }
    }
}
