//! What the dashboard of a testnet can do to it.

use futures::future::BoxFuture;
use serde::Deserialize;

/// What the dashboard can do to a testnet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    /// Start one more peer.
    Add,
    /// Make the named peers leave.
    Leave,
    /// Kill them.
    Kill,
    /// Start them again.
    Restart,
    /// Cut them off from the rest.
    Split,
    /// End the split.
    Heal,
}

/// Carries out an [`Action`] on the named peers, or says why not.
pub type Controls =
    Box<dyn Fn(Action, Vec<String>) -> BoxFuture<'static, Result<(), String>> + Send + Sync>;
