//! The core's window on the world: the time and the random source in, [`Output`]s out.

use std::{collections::VecDeque, time::Duration};

use bytes::Bytes;
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};

use crate::{
    Answer, Epoch, Failure, Id, LookupResult, Mark, Message, Outcome, Peer, Range, RequestId,
    Settings, Time, Timings, Update, View, marks::Reached, round_trips::RoundTrips,
};

/// Something that the core wants done or known.
#[derive(Debug)]
pub enum Output {
    /// Put this message on the link to this peer, once. It may be lost, delayed or overtaken.
    Send(Peer, Message),
    /// Make a link to this peer. That ends in [`Core::on_link`](crate::Core::on_link) or
    /// [`Core::on_unreachable`](crate::Core::on_unreachable).
    Dial(Peer),
    /// Close the link to this peer at once.
    Close(Peer),
    /// Close it once all that either side has sent has arrived.
    Retire(Peer),
    /// This peer has gone silent.
    Suspected(Peer),
    /// No link to the first peer works, so it is reached through the second.
    RoutedRound(Peer, Peer),
    /// For the log.
    News(crate::News),
    /// A test wants this peer to be slow.
    Slow(crate::Slowness),
    /// Records are wanted from the disk.
    Read(crate::Read),
    /// A request has ended.
    Done(RequestId, Result<Outcome, Failure>),
    /// A lookup has ended, with `None` if no peer answered.
    LookedUp(RequestId, Option<Box<LookupResult>>),
    /// A query has ended, with `None` if the peer did not answer.
    Answered(RequestId, Option<Answer>),
    /// These parts of one traced request have ended. The last is this peer's own.
    Spans(Vec<crate::Span>),
    /// A watched key has a new state.
    Changed(RequestId, Update),
    /// A watch has lost touch with its key's owner for this reason, or with `None` is in touch
    /// again and has found the key unchanged.
    OutOfTouch(RequestId, Option<Failure>),
    /// A routed request has reached this peer, which owns its key.
    Call(Call),
    /// This peer now owns these ids.
    Gained(Range, Epoch),
    /// This peer no longer owns these ids.
    Lost(Range),
    /// This peer has taken its place on the ring.
    Joined,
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
    /// As they are for the farthest peer.
    pub timings: Timings,
    /// As they are with no distance, and the round trip for which `timings` have been stretched.
    unstretched: (Timings, Duration),
    pub round_trips: RoundTrips,
    pub now: Time,
    /// How far our disk has got, once others may hold us to it. See [`lives`](crate::lives).
    pub progress: Option<u64>,
    pub rng: Xoshiro256PlusPlus,
    pub outputs: VecDeque<Output>,
    /// Messages that are yet to be given a way to their receiver.
    pub outbox: VecDeque<(Peer, Message)>,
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
            unstretched: (timings.clone(), Duration::ZERO),
            timings,
            round_trips: RoundTrips::default(),
            now,
            progress: None,
            rng,
            outputs: VecDeque::new(),
            outbox: VecDeque::new(),
            loopback: VecDeque::new(),
            probes: VecDeque::new(),
            reached: Reached::default(),
        }
    }

    pub fn send(&mut self, to: Peer, message: impl Into<Message>) {
        if to == self.me {
            self.loopback.push_back(message.into());
        } else {
            self.outbox.push_back((to, message.into().stamped(self.progress)));
        }
    }

    /// Fits the timings to the farthest peer, if that has changed notably.
    pub fn stretch_timings(&mut self) {
        let ((timings, stretched_for), farthest) =
            (&mut self.unstretched, self.round_trips.farthest());
        if farthest.abs_diff(*stretched_for) > *stretched_for / 8 + Duration::from_millis(1) {
            *stretched_for = farthest;
            self.timings = timings.stretched(farthest);
        }
    }

    /// One timing as it is for `peer` alone, so that a far peer does not slow what we do about a near one.
    pub fn towards(&self, peer: Peer, pick: fn(&Timings) -> Duration) -> Duration {
        self.unstretched.0.stretch(pick, self.round_trips.to(peer))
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

    pub fn tell(&mut self, news: crate::News) {
        self.emit(Output::News(news));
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
