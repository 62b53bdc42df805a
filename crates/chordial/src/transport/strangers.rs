//! Closes inbound connections that do not show the ticket.
//!
//! A swarm's idle timeout is not enough: it starts anew with every stream that the other side
//! opens.

use std::{collections::VecDeque, time::Duration};

use libp2p::{PeerId, swarm::ConnectionId};
use tokio::time::Instant;

/// Time for admission, and for the first bytes of it to come.
const PROBATION: Duration = crate::timings::ADMISSION.saturating_add(Duration::from_secs(2));
const MAX_STRANGERS: usize = 512;

/// The latest inbound connections, oldest first.
#[derive(Default)]
pub(crate) struct Strangers(VecDeque<(Instant, PeerId, ConnectionId)>);

impl Strangers {
    pub fn add(&mut self, remote: PeerId, connection: ConnectionId) {
        self.0.push_back((Instant::now() + PROBATION, remote, connection));
    }

    /// The next connection that must have been admitted by now. In a crowd the oldest has less
    /// time, so that strangers who linger cannot keep a member out.
    pub async fn next_due(&mut self) -> (PeerId, ConnectionId) {
        let Some(&(due, remote, connection)) = self.0.front() else {
            return std::future::pending().await;
        };
        if self.0.len() <= MAX_STRANGERS {
            tokio::time::sleep_until(due).await;
        }
        self.0.pop_front();
        (remote, connection)
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn in_a_crowd_the_oldest_is_due_at_once() {
        let mut strangers = Strangers::default();
        let remote = PeerId::random();
        for number in 0..=MAX_STRANGERS {
            strangers.add(remote, ConnectionId::new_unchecked(number));
        }
        let oldest = (remote, ConnectionId::new_unchecked(0));
        assert_eq!(strangers.next_due().now_or_never(), Some(oldest));
        assert_eq!(strangers.next_due().now_or_never(), None);
    }
}
