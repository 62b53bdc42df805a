//! How the fields of reports and traces appear in JSON.

use std::{fmt::Display, time::Duration};

use serde::{Serialize, Serializer};

use crate::Range;

pub(crate) fn display<S: Serializer>(
    value: &impl Display,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_str(value)
}

pub(crate) fn optional<S: Serializer>(
    value: &Option<impl Display>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    value.as_ref().map(ToString::to_string).serialize(serializer)
}

pub(crate) fn each<S: Serializer>(
    values: &[impl Display],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(values.iter().map(ToString::to_string))
}

pub(crate) fn range<S: Serializer>(range: &Range, serializer: S) -> Result<S::Ok, S::Error> {
    each(&[range.first(), range.last()], serializer)
}

pub(crate) fn millis<S: Serializer>(time: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    (time.as_micros() as f64 / 1000.0).serialize(serializer)
}
