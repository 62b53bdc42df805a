//! How a peer finds out whether a view that it holds is still current, and whether it is needed.

use super::{context::Cx, message::Message, view::View};
use crate::{Time, io::Io, time::Backoff};

/// For a peer that does not own the view: asks the owner, and others if it does not answer.
pub(super) struct ViewCheck {
    timer: Backoff,
    nonce: u64,
    /// When the owner was first asked and has not answered since.
    unanswered: Option<Time>,
    /// The owner has acknowledged this view.
    pub confirmed: bool,
}

impl ViewCheck {
    pub fn new(io: &mut Io) -> ViewCheck {
        let first = io.timings.view_check_first;
        let timer = Backoff::new(io.now + first / 4, first);
        ViewCheck { timer, nonce: io.nonce(), unanswered: None, confirmed: false }
    }

    /// Something suggests that the view has changed.
    pub fn hurry(&mut self, io: &Io) {
        if self.timer.due() > io.now + io.timings.view_check_busy {
            self.timer =
                Backoff::new(io.now + io.timings.view_check_first, 8 * io.timings.view_check_first);
        }
    }

    /// The owner has spoken. A release that is still on its way no longer counts.
    pub fn confirm(&mut self, io: &mut Io, nothing_left_to_ask: bool) {
        self.nonce = io.nonce();
        self.unanswered = None;
        self.confirmed = true;
        if nothing_left_to_ask {
            self.timer = Backoff::new(
                io.about(io.timings.view_check_at_rest),
                16 * io.timings.view_check_first,
            );
        }
    }

    pub fn deadline(&self) -> Time {
        self.timer.due()
    }

    pub fn advance(&mut self, cx: &mut Cx, view: &View) {
        if !self.timer.take_due(cx.io.now, cx.io.timings.view_check_busy) {
            return;
        }
        let owner = view.owner();
        let since = *self.unanswered.get_or_insert(cx.io.now);
        if !cx.liveness.is_down(owner) {
            cx.send_after_sync(owner, Message::Check(view.clone(), self.nonce));
        }
        if cx.io.now - since >= cx.io.timings.view_check {
            for &voter in &view.voters {
                cx.io.probe(voter);
                if voter != owner && voter != cx.io.me && !cx.liveness.is_down(voter) {
                    cx.io.send(voter, Message::Tell(view.clone()));
                }
            }
            cx.shared.lookups.push_back(view.range.middle());
        }
    }

    pub fn has_asked(&self, nonce: u64) -> bool {
        nonce == self.nonce
    }
}
