//! One node's own counters.

use std::sync::atomic::Ordering;

use chordial_core::report::{Detail, RangeReport, Report, Serving};
use itertools::Itertools;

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
    /// Those of its links that are not direct.
    pub relayed_links: usize,
    /// The peers that it needs and that do not answer.
    pub silent_peers: usize,
    /// Whether it refuses puts for want of room.
    pub is_full: bool,
    /// The requests that it has refused as busy.
    pub busy_requests: u64,
    /// What else has gone wrong since it started.
    pub counters: Counters,
}

/// How often each thing has happened, whether or not it had a line in the log.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Counters {
    /// The node's own requests that have failed.
    pub failed_requests: u64,
    /// Those that have succeeded after over a second and some round trips.
    pub slow_requests: u64,
    /// Clients' requests that their tickets did not allow.
    pub denied_requests: u64,
    /// Tickets and tokens that were wrong or revoked.
    pub refused_credentials: u64,
}

/// Whether we own `range`, and it has fewer copies than it could. A small ring shrinks around the
/// peers that it has lost, so its views no longer name them.
pub(crate) fn is_short(range: &RangeReport, replicas: usize, report: &Report) -> bool {
    let lost = report.routing.lost.iter().filter(|lost| lost.profile.is_some());
    let peers = range.view.peers().chain(lost.map(|lost| lost.peer));
    range.serving != Serving::No && range.view.replicas.len() < replicas.min(peers.unique().count())
}

impl Metrics {
    pub(crate) fn of(driver: &Driver) -> Metrics {
        let (report, links) = (driver.report(Detail::Ranges), driver.linked().len());
        let owned = || report.data.ranges.iter().filter(|range| range.serving != Serving::No);
        let replicas = driver.settings().replicas;
        let (counters, silent_peers, is_full) = driver.counters();
        Metrics {
            keys: report.stored.keys,
            bytes: report.stored.bytes,
            disk: report.disk_use,
            requests: report.data.requests,
            lookups_by_hops: report.routing.lookups_by_hops.to_vec(),
            transferred: report.data.transferred,
            transfers: owned().map(|range| range.transfers.len()).sum(),
            owned_ranges: owned().count(),
            under_replicated_ranges: owned()
                .filter(|range| is_short(range, replicas, &report))
                .count(),
            blocked_ranges: report.data.ranges.iter().filter(|range| range.blocked).count(),
            links,
            relayed_links: report.relayed.len(),
            silent_peers,
            is_full,
            busy_requests: driver.refused_as_busy.load(Ordering::Relaxed),
            counters,
        }
    }
}
