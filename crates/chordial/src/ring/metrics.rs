//! One node's own counters.

use chordial_core::report::{Detail, Serving};

use crate::driver::Driver;

/// One node's own counters, which cost no message to read.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Metrics {
    /// The copies that it stores.
    pub keys: u64,
    /// The bytes of their keys and values.
    pub bytes: u64,
    /// The bytes that its data folder takes.
    pub disk: u64,
    /// The requests that it has served.
    pub requests: u64,
    /// How many lookups have ended here after no hop, one hop, and so on.
    pub lookups_by_hops: Vec<u64>,
    /// The bytes that it has copied to other peers.
    pub transferred: u64,
    /// The copies that it is sending now.
    pub transfers: usize,
    /// The ranges that it owns.
    pub owned_ranges: usize,
    /// Those of them with fewer replicas than they should have.
    pub under_replicated_ranges: usize,
    /// The ranges that it votes for and sees blocked.
    pub blocked_ranges: usize,
    /// The peers and clients that it is linked to.
    pub links: usize,
}

impl Metrics {
    pub(crate) fn of(driver: &Driver) -> Metrics {
        let (report, links) = (driver.report(Detail::Ranges), driver.linked().len());
        let owned = || report.data.ranges.iter().filter(|range| range.serving != Serving::No);
        let replicas = driver.settings().replicas;
        let is_short = |view: &chordial_core::View| {
            view.replicas.len()
                < replicas.min(view.peers().collect::<std::collections::BTreeSet<_>>().len())
        };
        Metrics {
            keys: report.stored.keys,
            bytes: report.stored.bytes,
            disk: report.disk_use,
            requests: report.data.requests,
            lookups_by_hops: report.routing.lookups_by_hops.to_vec(),
            transferred: report.data.transferred,
            transfers: owned().map(|range| range.transfers.len()).sum(),
            owned_ranges: owned().count(),
            under_replicated_ranges: owned().filter(|range| is_short(&range.view)).count(),
            blocked_ranges: report.data.ranges.iter().filter(|range| range.blocked).count(),
            links,
        }
    }
}
