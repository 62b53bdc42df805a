//! What failure detectors say to each other.

use std::time::Duration;

use crate::{Presence, Time};

/// A presence with a serial number, so that a late message cannot undo a newer one.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Standing {
    pub serial: u64,
    pub presence: Presence,
    /// How long its disk takes to answer, if it has one.
    pub disk_delay: Option<Duration>,
    /// The digest of its copy of the charter.
    pub charter: u64,
}

#[derive(Clone, Debug)]
pub(crate) enum Message {
    Ping {
        standing: Standing,
        sent: Time,
    },
    /// With the serial and the time of the ping that it answers.
    Pong {
        standing: Standing,
        serial: u64,
        echo: Time,
    },
}

impl Message {
    pub fn standing_mut(&mut self) -> &mut Standing {
        let (Message::Ping { standing, .. } | Message::Pong { standing, .. }) = self;
        standing
    }
}
