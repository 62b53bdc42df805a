//! Refuses what is too large before it goes anywhere.

use chordial_core::{Id, MAX_KEY, MAX_VALUE};

use crate::{Error, Result};

pub(crate) fn id_of(key: &[u8]) -> Result<Id> {
    check_key(key).map(|()| Id::of(key))
}

pub(crate) fn check_key(key: &[u8]) -> Result<()> {
    if key.len() > MAX_KEY {
        return Err(Error::KeyTooLarge { size: key.len(), limit: MAX_KEY });
    }
    Ok(())
}

pub(crate) fn check_value(value: &[u8]) -> Result<()> {
    if value.len() > MAX_VALUE {
        return Err(Error::ValueTooLarge { size: value.len(), limit: MAX_VALUE });
    }
    Ok(())
}

pub(crate) fn check_weight(weight: f64) -> Result<()> {
    if weight > 0.0 && weight <= 64.0 {
        Ok(())
    } else {
        Err(Error::Usage("a weight must be above 0 and at most 64"))
    }
}
