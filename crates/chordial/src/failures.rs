//! The id of a request that has failed, which finds its lines in the logs of the peers that had to do with it.
//!
//! ```
//! # #[tokio::main] async fn main() -> chordial::Result<()> {
//! # let node = chordial::Node::builder().start().await?;
//! chordial::failures::track(async {
//!     if let Err(error) = node.put("key", "value").await {
//!         eprintln!("{error} (request {:?})", chordial::failures::last());
//!     }
//! })
//! .await;
//! # Ok(()) }
//! ```

use std::cell::Cell;

use chordial_core::RequestId;

tokio::task_local! {
    static LAST: Cell<Option<RequestId>>;
}

/// Runs `work`, in which [`last`] can be called.
pub async fn track<T>(work: impl Future<Output = T>) -> T {
    LAST.scope(Cell::new(None), work).await
}

/// The id of the last request that has failed within [`track`], if any has got as far as having one.
pub fn last() -> Option<String> {
    LAST.try_with(Cell::get).ok().flatten().map(|id| id.to_string())
}

pub(crate) fn note(request: RequestId) {
    let _untracked = LAST.try_with(|last| last.set(Some(request)));
}
