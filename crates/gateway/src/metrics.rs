//! Prometheus metrics. No label ever holds a user's text.

use std::{fmt, time::Instant};

use axum::{
    extract::{MatchedPath, Request},
    http::{Method, StatusCode, header},
    response::IntoResponse,
};
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeLabelSet, NoLabelSet, prometheus_text},
    metrics::{
        MetricType,
        family::Family,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

#[derive(Clone, Debug, Hash, PartialEq, Eq, EncodeLabelSet)]
struct Labels {
    operation: &'static str,
    status: u16,
}

pub(crate) struct Metrics {
    latency: Family<Labels, Histogram>,
}

impl Default for Metrics {
    fn default() -> Metrics {
        Metrics {
            latency: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(0.000_1, 2.0, 17))
            }),
        }
    }
}

impl Metrics {
    pub fn start(&self, request: &Request) -> (&'static str, Instant) {
        let is_key = request
            .extensions()
            .get::<MatchedPath>()
            .is_some_and(|path| path.as_str().contains("/keys/"));
        let operation = match *request.method() {
            Method::GET if is_key => "get",
            Method::PUT if is_key => "put",
            Method::DELETE if is_key => "delete",
            _ => "other",
        };
        (operation, Instant::now())
    }

    pub fn finish(&self, (operation, start): (&'static str, Instant), status: StatusCode) {
        self.latency
            .get_or_create(&Labels { operation, status: status.as_u16() })
            .observe(start.elapsed().as_secs_f64());
    }
}

/// With whether its disk is sick.
#[derive(Debug)]
struct OfNode(chordial::ring::Metrics, bool);

impl Collector for OfNode {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let node = &self.0;
        for (name, help, value) in [
            ("requests", "Requests that this peer has served.", node.requests),
            ("transferred_bytes", "Bytes that it has copied to other peers.", node.transferred),
            (
                "failed_requests",
                "Its own requests that have failed.",
                node.counters.failed_requests,
            ),
            (
                "slow_requests",
                "Its own requests that took over a second.",
                node.counters.slow_requests,
            ),
            ("busy_requests", "Requests for which it had no room.", node.busy_requests),
            (
                "denied_requests",
                "Requests that their tickets did not allow.",
                node.counters.denied_requests,
            ),
            (
                "refused_credentials",
                "Tickets and tokens that were wrong or revoked.",
                node.counters.refused_credentials,
            ),
        ] {
            encoder
                .encode_descriptor(name, help, None, MetricType::Counter)?
                .encode_counter::<NoLabelSet, _, u64>(&value, None)?;
        }
        for (name, help, value) in [
            ("keys", "Copies of keys that it stores.", node.keys),
            ("stored_bytes", "Bytes of their keys and values.", node.bytes),
            ("disk_bytes", "Bytes that its data folder takes.", node.disk),
            ("transfers", "Ranges that it is copying to other peers.", node.transfers as u64),
            ("owned_ranges", "Ranges that it owns.", node.owned_ranges as u64),
            (
                "under_replicated_ranges",
                "Owned ranges with too few replicas.",
                node.under_replicated_ranges as u64,
            ),
            (
                "blocked_ranges",
                "Ranges that it sees blocked by missing peers.",
                node.blocked_ranges as u64,
            ),
            ("links", "Peers and clients that it is linked to.", node.links as u64),
            ("relayed_links", "Those of its links that are not direct.", node.relayed_links as u64),
            (
                "silent_peers",
                "Peers that it needs and that do not answer.",
                node.silent_peers as u64,
            ),
            ("full", "1 while it refuses puts for want of room.", node.is_full.into()),
            (
                "disk_sick",
                "1 while its disk hangs or is far slower than the others.",
                self.1.into(),
            ),
        ] {
            encoder
                .encode_descriptor(name, help, None, MetricType::Gauge)?
                .encode_gauge(&(value as i64))?;
        }
        let by_hops = || (0..).map(f64::from).zip(node.lookups_by_hops.iter().copied());
        let mut buckets: Vec<(f64, u64)> = by_hops().collect();
        if let Some(last) = buckets.last_mut() {
            last.0 = f64::INFINITY;
        }
        let sum = by_hops().map(|(hops, count)| hops * count as f64).sum();
        let count = node.lookups_by_hops.iter().sum();
        let help = "Hops of the lookups that ended here.";
        encoder
            .encode_descriptor("lookup_hops", help, None, MetricType::Histogram)?
            .encode_histogram::<NoLabelSet>(sum, count, &buckets, None)
    }
}

/// The page that Prometheus scrapes.
pub(crate) fn page(http: &Metrics, node: &chordial::Node) -> impl IntoResponse + use<> {
    let mut registry = Registry::with_prefix("chordial");
    registry.register(
        "http_request_duration_seconds",
        "Time to answer HTTP requests",
        http.latency.clone(),
    );
    registry.register_collector(Box::new(OfNode(node.metrics(), node.disk_trouble().is_some())));
    let mut text = String::new();
    prometheus_text::encode(&mut text, &registry).expect("writing to a string");
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text)
}
