//! A peer's own life in the ring: joining, being a member, and the two ways out.
//!
//! A peer on its way out stays until nothing needs it, says goodbye, and waits for everyone to
//! confirm that. Their requests to it have all been answered by then, so none is left in doubt.

use std::{sync::Arc, time::Duration};

use crate::{Mark, Presence, Profile, Time, io::Io, time::Alarm};

#[derive(Default)]
pub(crate) enum Phase {
    /// A client, or a peer that is waiting for its ring.
    #[default]
    Outside,
    Member,
    /// Its disk is sick. It takes its positions again when that is over.
    SteppedDown {
        profile: Arc<Profile>,
    },
    Leaving {
        profile: Option<Arc<Profile>>,
        alone_since: Option<Time>,
        /// Its disk hangs, so it has stepped down until it can go on.
        is_stalled: bool,
    },
    Stopping {
        until: Time,
    },
    SayingGoodbye {
        for_good: bool,
        until: Time,
        quiet_since: Option<Time>,
    },
    Departed,
}

/// What the rest of the core has to say about whether it can go.
pub(crate) struct Obligations {
    pub holds_a_range: bool,
    pub is_needed: bool,
    pub has_neighbours: bool,
    /// Some peer or client may have a request on its way to it.
    pub has_callers: bool,
    pub all_is_answered: bool,
}

pub(crate) enum Step {
    Announce(Presence),
    /// Nobody is left to take over, so we stay.
    Return(Arc<Profile>),
    Exit,
}

#[derive(Default)]
pub(crate) struct Membership {
    pub phase: Phase,
    pub alarm: Alarm,
}

impl Membership {
    pub fn is_departing(&self) -> bool {
        !matches!(self.phase, Phase::Outside | Phase::Member | Phase::SteppedDown { .. })
    }

    pub fn has_stepped_down(&self) -> bool {
        matches!(self.phase, Phase::SteppedDown { .. } | Phase::Leaving { is_stalled: true, .. })
    }

    pub fn leave(&mut self, profile: Option<Arc<Profile>>, now: Time) {
        let profile = match &self.phase {
            Phase::SteppedDown { profile } => Some(profile.clone()),
            _ => profile,
        };
        self.phase = Phase::Leaving { profile, alone_since: None, is_stalled: false };
        self.alarm.set(now);
    }

    pub fn stop(&mut self, io: &Io) {
        let now = io.now;
        let until = if self.has_stepped_down() { now } else { now + io.timings.stop };
        self.phase = Phase::Stopping { until };
        self.alarm.set(now);
    }

    pub fn advance(&mut self, io: &Io, obligations: &Obligations) -> Option<Step> {
        let now = io.now;
        let goodbye = |for_good| Phase::SayingGoodbye {
            for_good,
            until: now + io.timings.goodbye,
            quiet_since: None,
        };
        let (phase, step) = match &mut self.phase {
            Phase::Outside | Phase::Member | Phase::SteppedDown { .. } | Phase::Departed => {
                return None;
            }
            Phase::Leaving { .. } if !obligations.holds_a_range => {
                (goodbye(true), Step::Announce(Presence::Left))
            }
            Phase::Leaving { profile, alone_since, .. } => {
                *alone_since = (!obligations.has_neighbours).then(|| alone_since.unwrap_or(now));
                let alone = alone_since.is_some_and(|since| now - since >= io.timings.alone);
                let Some(profile) = profile.take_if(|_| alone) else { return self.wait(io) };
                io.mark(Mark::LastPeerStayed);
                (Phase::Outside, Step::Return(profile))
            }
            Phase::Stopping { until }
                if !obligations.is_needed || !obligations.has_neighbours || now >= *until =>
            {
                (goodbye(false), Step::Announce(Presence::Stopped))
            }
            Phase::Stopping { .. } => return self.wait(io),
            // Someone who had not heard that we are leaving has given us a part after all.
            Phase::SayingGoodbye { for_good: true, .. } if obligations.holds_a_range => (
                Phase::Leaving { profile: None, alone_since: None, is_stalled: false },
                Step::Announce(Presence::Leaving),
            ),
            Phase::SayingGoodbye { until, quiet_since, .. } => {
                *quiet_since = obligations.all_is_answered.then(|| quiet_since.unwrap_or(now));
                let linger =
                    if obligations.has_callers { io.timings.linger } else { Duration::ZERO };
                if now < *until && quiet_since.is_none_or(|since| now - since < linger) {
                    return self.wait(io);
                }
                (Phase::Departed, Step::Exit)
            }
        };
        self.phase = phase;
        self.alarm.set(now + io.timings.departure_poll);
        Some(step)
    }

    fn wait(&mut self, io: &Io) -> Option<Step> {
        self.alarm.set(io.now + io.timings.departure_poll);
        None
    }
}
