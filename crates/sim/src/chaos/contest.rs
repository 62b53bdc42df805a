//! Contenders for one lock. No two may hold it at once, and its fences must only rise.

use std::{cell::RefCell, pin::pin, rc::Rc, time::Duration};

use chordial_core::{
    Fence, Group,
    recipes::{Claim, Session, acquire, lock_group},
};
use futures::future::select;

use crate::apps::App;

pub(super) const TTL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct Contest {
    pub group: Group,
    pub referee: Rc<RefCell<Referee>>,
}

#[derive(Default)]
pub(super) struct Referee {
    /// The last holder, and the true time until which it believes that it holds the lock.
    last: Option<(Fence, Duration)>,
    pub turns: u64,
    pub fault: Option<&'static str>,
}

impl Referee {
    fn on_acquired(&mut self, fence: Fence, now: Duration) {
        if let Some((earlier, until)) = self.last {
            let overlap = (now < until).then_some("two held the lock at once");
            self.fault =
                self.fault.or(overlap).or((fence <= earlier).then_some("a fence did not rise"));
        }
        self.last = Some((fence, now));
        self.turns += 1;
    }

    fn on_belief(&mut self, fence: Fence, until: Duration, now: Duration) {
        match &mut self.last {
            Some((last, believed)) if *last == fence => *believed = until,
            _ if now < until => {
                self.fault.get_or_insert("a lock was renewed after another had taken it");
            }
            _ => {}
        }
    }
}

impl Contest {
    pub fn new() -> Contest {
        Contest { group: lock_group(b"contest").expect("a name"), referee: Rc::default() }
    }

    pub async fn contender(self, app: App) {
        loop {
            let mut claim = Claim::new(app.clone(), self.group.clone(), b"", b"a contender", TTL);
            let fence = acquire(&mut claim).await.expect("all troubles pass");
            self.referee.borrow_mut().on_acquired(fence, app.true_time());

            let believe =
                |until| self.referee.borrow_mut().on_belief(fence, until, app.true_time());
            let time = TTL.mul_f64([0.01, 0.1, 0.5, 3.0][app.nonce() as usize % 4]);
            select(
                pin!(claim.keep(|until| believe(app.true_time_of(until)))),
                pin!(app.sleep(time)),
            )
            .await;
            believe(Duration::ZERO);
            let _expires_otherwise = claim.release().await;
        }
    }
}
