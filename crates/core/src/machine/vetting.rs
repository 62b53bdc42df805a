//! The core's part in making a link: each side checks that the other's folder has not gone back.

use super::Core;
use crate::{Lives, Message, Peer, Stamp, Time, message::Body};

impl Core {
    /// What to show each peer that we link to. `None` without a data folder.
    pub fn lives(&self) -> Option<&Lives> {
        self.life.lives()
    }

    /// Whether to let in a `peer` that shows these `lives`. If not, the error goes to its
    /// [`Core::on_refused`], and nothing else passes between the two.
    pub fn vet(&self, peer: Peer, lives: Option<&Lives>) -> Result<(), Stamp> {
        self.witness.vet(peer, lives)
    }

    /// Call this before [`Core::on_message`], with the `lives` that the message's link showed. It
    /// fails as [`Core::vet`] does, if another copy of the sender's folder has since got further.
    pub fn vet_message(
        &mut self,
        from: Peer,
        lives: Option<&Lives>,
        message: &Message,
    ) -> Result<(), Stamp> {
        if !message.is_stamped() {
            return Ok(());
        }
        self.vet(from, lives)?;
        // A client has no say, or it would keep out a ring that was restored as a whole.
        if self.replication.holds_any() {
            match (lives, message.progress, &message.body) {
                (Some(lives), Some(progress), _) => {
                    self.witness.on_progress(&mut self.store, from, lives, progress);
                }
                (None, _, Body::Replication(_)) => {
                    self.witness.on_memory_peer(&mut self.store, from);
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// A peer has not let us in, since it has seen our folder at `stamp`. If that is indeed past
    /// what we have, [`Output::Outdated`](crate::Output::Outdated) follows.
    pub fn on_refused(&mut self, now: Time, stamp: Stamp) {
        self.io.now = now;
        self.life.on_refused(&mut self.io, &mut self.store, stamp);
    }

    /// The process of `peer` is provably over. If it had no data folder, it can never vote again.
    pub fn on_ended(&mut self, now: Time, peer: Peer) {
        self.io.now = now;
        if self.witness.is_in_memory(peer) {
            self.liveness.on_ended(peer, now);
            self.settle();
        }
    }
}
