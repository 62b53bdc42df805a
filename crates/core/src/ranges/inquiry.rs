//! How a peer finds out whether a view that it holds is still current, and whether it is needed.

use std::time::Duration;

use super::{Cx, Message, View};
use crate::{
    Time,
    time::{Backoff, ms},
};

const FIRST: Duration = ms(20);
const BUSIEST: Duration = ms(2000);
/// Between checks of a view that needs nothing.
const AT_REST: Duration = ms(60_000);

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
        let timer = Backoff::new(cx.io.now + ms(5), FIRST);
        Inquiry { timer, nonce: cx.io.nonce(), unanswered: None, confirmed: false }
    }

    /// Something suggests that the view has changed.
    pub fn hurry(&mut self, cx: &mut Cx) {
        if self.timer.due() > cx.io.now + BUSIEST {
            self.timer = Backoff::new(cx.io.now + FIRST, 8 * FIRST);
            cx.alarm.set(self.timer.due());
        }
    }

    /// The owner has spoken. A release that is still on its way no longer counts.
    pub fn confirm(&mut self, cx: &mut Cx, nothing_left_to_ask: bool) {
        self.nonce = cx.io.nonce();
        self.unanswered = None;
        self.confirmed = true;
        if nothing_left_to_ask {
            self.timer = Backoff::new(cx.io.about(AT_REST), 16 * FIRST);
        }
    }

    pub fn asked(&self, nonce: u64) -> bool {
        nonce == self.nonce
    }

    pub fn advance(&mut self, cx: &mut Cx, view: &View) {
        if !self.timer.fires(cx.io.now, BUSIEST, &mut cx.alarm) {
            return;
        }
        let owner = view.owner();
        let since = *self.unanswered.get_or_insert(cx.io.now);
        if !cx.liveness.is_down(owner) {
            cx.send_after_sync(owner, Message::Check(view.clone(), self.nonce));
        }
        if cx.io.now - since >= ms(250) {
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
