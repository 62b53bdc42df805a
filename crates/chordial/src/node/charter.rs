//! Who may use a ring, and the settings that can change. All of it takes the right to administer.

use super::Node;
use crate::{
    Grant, Member, Result, Setting, Ticket,
    ring::{Eviction, Issued, Registrar},
};

impl Node {
    fn registrar(&self) -> Registrar<'_> {
        Registrar(&self.caller)
    }

    /// Makes a ticket that has only what `grant` allows, and can be revoked by its `name`. The ring keeps only its
    /// public half, so it cannot be shown again.
    ///
    /// ```
    /// # use chordial::{Grant, Node, Rights};
    /// # #[tokio::main] async fn main() -> chordial::Result<()> {
    /// # let node = Node::builder().start().await?;
    /// let ticket = node.issue_ticket("reports", Grant::new(Rights::Read).within("sales/")).await?;
    /// let reader = Node::builder().client(ticket).start().await?;
    /// assert!(reader.get("sales/today").await.is_ok());
    /// assert!(reader.get("salaries").await.is_err());
    /// # Ok(()) }
    /// ```
    pub async fn issue_ticket(&self, name: &str, grant: Grant) -> Result<Ticket> {
        self.registrar().issue_ticket(name, grant).await
    }

    /// The same for a token, which the HTTP API of every peer takes.
    pub async fn issue_token(&self, name: &str, grant: Grant) -> Result<String> {
        self.registrar().issue_token(name, grant).await
    }

    /// The named tickets and tokens, revoked ones too, by name.
    pub async fn issued(&self) -> Result<Vec<Issued>> {
        self.registrar().issued().await
    }

    /// Ends the ticket or the token with this name, and its links and watches. Members that have joined with it stay.
    pub async fn revoke(&self, name: &str) -> Result<()> {
        self.registrar().revoke(name).await
    }

    /// Replaces the ring's secret, and returns its new first ticket. The old one stops working, except for this node and
    /// for the members, missing ones too. Named tickets and tokens are not affected.
    pub async fn rotate(&self) -> Result<Ticket> {
        self.registrar().rotate().await
    }

    /// Removes `peer` and keeps it out, and returns the ring's new first ticket. The old one goes on reading and writing
    /// until the next [rotation](Node::rotate), so that no client fails, and can no longer join or administer. A named
    /// ticket with which the peer has joined is revoked. It refuses a missing peer that a blocked range waits for.
    pub async fn evict(&self, peer: &Member) -> Result<Eviction> {
        self.registrar().evict(peer).await
    }

    /// Changes a setting of the running ring, for good. Copies follow in the background.
    pub async fn set(&self, setting: Setting) -> Result<()> {
        self.registrar().set(setting).await
    }

    /// For a server that acts for others: a handle whose requests and orders to peers are held to what `token` allows.
    /// What concerns this node alone, such as [`Node::ticket`], is not.
    pub async fn with_token(&self, token: &str) -> Result<Node> {
        self.caller.for_bearer(token).await.map(Node::new)
    }

    /// Waits until the token of such a handle has been revoked. For any other handle that is never.
    pub async fn token_revoked(&self) {
        self.caller.token_revoked().await;
    }
}
