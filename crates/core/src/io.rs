//! The core's window on the world: the time and the random source in, [`Output`]s out.

use std::{collections::VecDeque, time::Duration};

use bytes::Bytes;
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};

use crate::{
    Answer, Epoch, Failure, Id, LookupResult, Mark, Message, Outcome, Peer, Range, RequestId,
    Settings, Time, Timings, Update, View, marks::Reached,
};

/// Something that the core wants done or known.
#[derive(Debug)]
pub enum Output {
    /// Deliver this message at most once. It may be lost, delayed or overtaken.
    Send(Peer, Message),
    /// This peer has gone silent. A new connection may fare better than the one there is.
    Suspected(Peer),
    /// Records are wanted from the disk.
    Read(crate::Read),
    /// A request has ended.
    Done(RequestId, Result<Outcome, Failure>),
    /// A lookup has ended, with `None` if no peer answered.
    LookedUp(RequestId, Option<Box<LookupResult>>),
    /// A query has ended, with `None` if the peer did not answer.
    Answered(RequestId, Option<Answer>),
    /// A watched key has a new state.
    Changed(RequestId, Update),
    /// A routed request has reached this peer, which owns its key.
    Call(Call),
    /// This peer now owns these ids.
    Gained(Range, Epoch),
    /// This peer no longer owns these ids.
    Lost(Range),
    /// This peer has taken its place on the ring.
    Joined,
    /// This peer is on its way out, or steps down. Name every link to [`Core::on_link`](crate::Core::on_link)
    /// again, so that even those that have long been idle are told.
    Departing,
    /// This peer is out of the ring, and can exit.
    Departed,
    /// This peer's data folder is an older copy, or another copy of it runs. It must exit.
    Outdated,
    /// This peer cannot leave, because no other is left to take its data.
    LastPeer,
}

/// A routed request, to be answered through [`Core::answer_call`](crate::Core::answer_call).
#[derive(Debug)]
pub struct Call {
    /// Who asked.
    pub from: Peer,
    /// The asker's name for the request.
    pub request: RequestId,
    /// The key that it was routed by.
    pub key: Bytes,
    /// The request itself.
    pub payload: Bytes,
    /// The view in which this peer owned the key.
    pub view: View,
    /// The epoch with which [`Output::Gained`] named the key.
    pub epoch: Epoch,
}

/// What every part of the core is given.
pub(crate) struct Io {
    pub me: Peer,
    pub settings: Settings,
    pub timings: Timings,
    pub now: Time,
    /// How far our disk has got, once others may hold us to it. See [`lives`](crate::lives).
    pub progress: Option<u64>,
    pub rng: Xoshiro256PlusPlus,
    pub outputs: VecDeque<Output>,
    /// Messages to this peer itself, so that no part needs a special case for them.
    pub loopback: VecDeque<Message>,
    /// For the failure detector: peers to ping, unless it has done so lately and after that time.
    pub probes: VecDeque<(Peer, Time)>,
    pub reached: Reached,
}

impl Io {
    pub fn new(me: Peer, settings: Settings, timings: Timings, seed: u64, now: Time) -> Io {
        let rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        Io {
            me,
            settings,
            timings,
            now,
            progress: None,
            rng,
            outputs: VecDeque::new(),
            loopback: VecDeque::new(),
            probes: VecDeque::new(),
            reached: Reached::default(),
        }
    }

    pub fn send(&mut self, to: Peer, message: impl Into<Message>) {
        if to == self.me {
            self.loopback.push_back(message.into());
        } else {
            self.outputs.push_back(Output::Send(to, message.into().stamped(self.progress)));
        }
    }

    /// We wait on `peer`, so the failure detector is to find out soon whether it is there.
    pub fn probe(&mut self, peer: Peer) {
        self.probe_after(peer, Time::ZERO);
    }

    /// The same, where a ping from before `time` will not do.
    pub fn probe_after(&mut self, peer: Peer, time: Time) {
        self.probes.push_back((peer, time));
    }

    pub fn emit(&mut self, output: Output) {
        self.outputs.push_back(output);
    }

    pub fn mark(&self, mark: Mark) {
        self.reached.note(mark);
    }

    /// A number that no earlier message, even from before a restart, has carried.
    pub fn nonce(&mut self) -> u64 {
        self.rng.random()
    }

    pub fn random_id(&mut self) -> Id {
        Id::from(self.rng.random::<u128>())
    }

    /// Between a half and one and a half of `delay` from now, so that peers do not act in step.
    pub fn about(&mut self, delay: Duration) -> Time {
        self.now + delay.mul_f64(self.rng.random_range(0.5..1.5))
    }
}

#[cfg(test)]
impl Io {
    /// For testing one part alone, as peer 0.
    pub fn for_tests() -> Io {
        Io::new(
            Peer::new(0, crate::Zone::NONE),
            Settings::default(),
            Timings::default(),
            1,
            Time::ZERO,
        )
    }
}
