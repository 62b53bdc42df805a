//! How a peer finds out whether a view that it holds is still current, and whether it is needed.

use super::{Cx, Message, View};
use crate::{Time, time::Backoff};

/// For a peer that does not own the view: asks the owner, and others if it does not answer.
pub(super) struct Inquiry {
    timer: Backoff,
    nonce: u64,
    /// When the owner was first asked and has not answered since.
    unanswered: Option<Time>,
    /// The owner has acknowledged this view.
    pub confirmed: bool,
}

impl Inquiry {
    pub fn new(cx: &mut Cx) -> Inquiry {
        let first = cx.io.timings.inquiry_first;
        let timer = Backoff::new(cx.io.now + first / 4, first);
        Inquiry { timer, nonce: cx.io.nonce(), unanswered: None, confirmed: false }
    }

    /// Something suggests that the view has changed.
    pub fn hurry(&mut self, cx: &mut Cx) {
        if self.timer.due() > cx.io.now + cx.io.timings.inquiry_busy {
            self.timer = Backoff::new(
                cx.io.now + cx.io.timings.inquiry_first,
                8 * cx.io.timings.inquiry_first,
            );
            cx.alarm.set(self.timer.due());
        }
    }

    /// The owner has spoken. A release that is still on its way no longer counts.
    pub fn confirm(&mut self, cx: &mut Cx, nothing_left_to_ask: bool) {
        self.nonce = cx.io.nonce();
        self.unanswered = None;
        self.confirmed = true;
        if nothing_left_to_ask {
            self.timer = Backoff::new(
                cx.io.about(cx.io.timings.inquiry_at_rest),
                16 * cx.io.timings.inquiry_first,
            );
        }
    }

    pub fn asked(&self, nonce: u64) -> bool {
        nonce == self.nonce
    }

    pub fn advance(&mut self, cx: &mut Cx, view: &View) {
        if !self.timer.fires(cx.io.now, cx.io.timings.inquiry_busy, &mut cx.alarm) {
            return;
        }
        let owner = view.owner();
        let since = *self.unanswered.get_or_insert(cx.io.now);
        if !cx.liveness.is_down(owner) {
            cx.send_after_sync(owner, Message::Check(view.clone(), self.nonce));
        }
        if cx.io.now - since >= cx.io.timings.inquiry {
            for &voter in &view.voters {
                cx.liveness.probe(cx.io, voter);
                if voter != owner && voter != cx.io.me && !cx.liveness.is_down(voter) {
                    cx.io.send(voter, Message::Tell(view.clone()));
                }
            }
            cx.shared.lookups.push_back(view.range.middle());
        }
    }
}
