//! What is to be sent on one link.
//!
//! A message with no user data leaves at once. The others leave as a [`Window`] allows, in pieces
//! and by lanes, so that no copy or large value holds up a request, here or in any buffer on the way.

use std::{collections::VecDeque, time::Duration};

use bytes::{Buf, BytesMut};
use chordial_core::{Lane, Message, Time, Window};

use crate::{timings, wire::Frame};

const SMALLEST_WINDOW: usize = 8 << 10;
const LARGEST_PIECE: usize = 256 << 10;
/// Small messages may go this far past the window, so that they need not wait for it to open.
const HEADROOM: usize = 16 << 10;
/// Of this many pieces, each of the less urgent lanes gets one.
const ROUND: usize = 8;

#[derive(Default)]
struct Queue {
    /// Frames, of which the first may have left in part.
    bytes: BytesMut,
    since: Time,
}

/// How far we are with retiring the link.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Retiring {
    No,
    OnceEmpty,
    Said,
}

pub(crate) struct Outbox {
    /// What the connection's task is to write.
    pub ready: Vec<u8>,
    lanes: [Queue; Lane::ALL.len()],
    pieces: usize,
    window: Window,
    /// The bytes that each unanswered [`Frame::Mark`] stands for, and when it left.
    marks: VecDeque<(usize, Time)>,
    unmarked: usize,
    in_flight: usize,
    told_of_progress: Time,
    retiring: Retiring,
    other_has_retired: bool,
    pub closed: bool,
    /// Since when there has been work for the task, if it has not run since.
    pub unattended_since: Option<Time>,
}

impl Outbox {
    pub fn new(round_trip: Duration) -> Outbox {
        Outbox {
            ready: Vec::new(),
            lanes: Default::default(),
            pieces: 0,
            window: Window::new(SMALLEST_WINDOW, timings::QUEUEING, round_trip),
            marks: VecDeque::new(),
            unmarked: 0,
            in_flight: 0,
            told_of_progress: Time::ZERO,
            retiring: Retiring::No,
            other_has_retired: false,
            closed: false,
            unattended_since: None,
        }
    }

    /// The bytes that a message in `lane` would wait behind.
    pub fn queued(&self, lane: Option<Lane>) -> usize {
        lane.map_or(self.ready.len(), |lane| self.lanes[lane as usize].bytes.len())
    }

    /// Queues `message`, or gives it back if too much is queued already.
    pub fn push(&mut self, message: Message, now: Time) -> Option<Message> {
        let lane = message.lane();
        if !message.fits_behind(self.queued(lane)) {
            return Some(message);
        }
        self.unattended_since.get_or_insert(now);
        let Some(lane) = lane else {
            Frame::Message(message).append_to(&mut self.ready);
            return None;
        };
        let fits = self.in_flight + message.size() < self.limit(lane);
        let queue = &mut self.lanes[lane as usize];
        if queue.bytes.is_empty() && fits {
            self.send(&Frame::Message(message), now);
            return None;
        }
        let mut frame = Vec::with_capacity(message.size() + 256);
        Frame::Message(message).append_to(&mut frame);
        if queue.bytes.is_empty() {
            *queue = Queue { bytes: bytes::Bytes::from(frame).into(), since: now };
        } else {
            queue.bytes.extend_from_slice(&frame);
        }
        self.release(now);
        None
    }

    fn limit(&self, lane: Lane) -> usize {
        self.window.size() + if lane == Lane::Small { HEADROOM } else { 0 }
    }

    /// Sends a frame that counts against the window.
    fn send(&mut self, frame: &Frame, now: Time) {
        let before = self.ready.len();
        frame.append_to(&mut self.ready);
        self.in_flight += self.ready.len() - before;
        self.unmarked += self.ready.len() - before;
        if self.unmarked >= self.piece_size() {
            self.mark(now);
        }
    }

    fn piece_size(&self) -> usize {
        self.window.step().min(LARGEST_PIECE)
    }

    fn mark(&mut self, now: Time) {
        self.marks.push_back((std::mem::take(&mut self.unmarked), now));
        Frame::Mark.append_to(&mut self.ready);
    }

    fn next_lane(&self) -> Option<Lane> {
        let favoured = Lane::ALL.get(self.pieces % ROUND).copied();
        let may_send =
            |&lane: &Lane| self.queued(Some(lane)) > 0 && self.in_flight < self.limit(lane);
        favoured.into_iter().chain(Lane::ALL).find(may_send)
    }

    /// Sends what the window has room for.
    fn release(&mut self, now: Time) {
        while let Some(lane) = self.next_lane() {
            let size = self.piece_size();
            let queue = &mut self.lanes[lane as usize].bytes;
            let piece = queue.copy_to_bytes(size.min(queue.len()));
            if queue.is_empty() {
                *queue = BytesMut::new();
            }
            self.pieces += 1;
            self.send(&Frame::Piece(lane as u8, piece), now);
        }
        if self.retiring == Retiring::OnceEmpty
            && self.lanes.iter().all(|lane| lane.bytes.is_empty())
        {
            self.retiring = Retiring::Said;
            Frame::Retire.append_to(&mut self.ready);
            self.mark(now);
        }
        self.closed |=
            self.retiring == Retiring::Said && self.other_has_retired && self.marks.is_empty();
    }

    /// The other end has had all up to our oldest mark. Now and then this returns the most urgent
    /// lane in which a queue stands.
    pub fn on_reached(&mut self, now: Time) -> Option<Lane> {
        let (bytes, sent) = self.marks.pop_front()?;
        self.window.on_acknowledged(bytes, sent, now, 2 * self.in_flight >= self.window.size());
        self.in_flight -= bytes;
        // A window that has shrunk must not be filled by bytes that nobody will acknowledge.
        if self.unmarked >= self.piece_size() {
            self.mark(now);
        }
        let stands = |&lane: &Lane| {
            let Queue { bytes, since } = &self.lanes[lane as usize];
            !bytes.is_empty() && now - (*since).max(self.told_of_progress) >= Lane::PROGRESS_PERIOD
        };
        let standing = Lane::ALL.into_iter().find(stands);
        if standing.is_some() {
            self.told_of_progress = now;
        }
        self.release(now);
        standing
    }

    /// Closes the link once both ends have said that they are done, and all that we sent has arrived.
    pub fn retire(&mut self, other_has: bool, now: Time) {
        self.other_has_retired |= other_has;
        if self.retiring == Retiring::No {
            self.retiring = Retiring::OnceEmpty;
        }
        self.release(now);
    }
}
