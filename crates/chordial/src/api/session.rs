//! Runs the core's [recipes](chordial_core::recipes) on a real node.

use chordial_core::{Id, Op, Outcome, Time, recipes::Session};

use super::{
    caller::{Caller, mismatched},
    watch::Notices,
};
use crate::{Error, ErrorKind, Result, clock};

impl Session for Caller {
    type Error = Error;
    type Watch = Notices;

    fn now(&self) -> Time {
        clock::now()
    }

    fn nonce(&self) -> u128 {
        rand::random()
    }

    async fn sleep_until(&self, time: Time) {
        tokio::time::sleep(time - clock::now()).await;
    }

    async fn request(&self, target: Id, op: Op) -> Result<Outcome> {
        self.request(target, op).await
    }

    async fn watch(&self, target: Id) -> Result<Notices> {
        Notices::start(self.clone(), target.into()).await
    }

    fn unwanted(outcome: Outcome) -> Error {
        mismatched(&outcome)
    }

    fn may_have_applied(error: &Error) -> bool {
        error.kind() == ErrorKind::OutcomeUnknown
    }

    fn is_passing(error: &Error) -> bool {
        matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::OutcomeUnknown)
    }
}
