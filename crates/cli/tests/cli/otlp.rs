//! Traces as a collector gets them, decoded with the official OTLP definitions.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

use axum::{Router, body::Bytes, routing::post};
use data_encoding::HEXLOWER;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use prost::Message;
use tokio::runtime::Runtime;

use crate::{User, wait_for};

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const CALLER: &str = "b7ad6b7169203331";

#[derive(Clone, Debug)]
struct Span {
    name: String,
    trace: String,
    id: String,
    parent: String,
    process: String,
}

struct Collector {
    url: String,
    spans: Arc<Mutex<Vec<Span>>>,
    _runtime: Runtime,
}

fn decode(body: Bytes) -> Vec<Span> {
    let mut spans = Vec::new();
    for batch in ExportTraceServiceRequest::decode(body).unwrap().resource_spans {
        let attributes = batch.resource.unwrap().attributes;
        let process = attributes.iter().find(|attribute| attribute.key == "process.pid").unwrap();
        spans.extend(batch.scope_spans.into_iter().flat_map(|scope| scope.spans).map(|span| {
            Span {
                trace: HEXLOWER.encode(&span.trace_id),
                id: HEXLOWER.encode(&span.span_id),
                parent: HEXLOWER.encode(&span.parent_span_id),
                name: span.name,
                process: format!("{:?}", process.value),
            }
        }));
    }
    spans
}

impl Collector {
    fn start() -> Collector {
        let (runtime, spans) = (Runtime::new().unwrap(), Arc::<Mutex<Vec<Span>>>::default());
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let (url, kept) = (format!("http://{}", listener.local_addr().unwrap()), spans.clone());
        let receive = move |body| async move { kept.lock().unwrap().extend(decode(body)) };
        runtime.spawn(
            axum::serve(listener, Router::new().route("/v1/traces", post(receive))).into_future(),
        );
        Collector { url, spans, _runtime: runtime }
    }

    /// The caller's trace, once it has both `copy` spans and every span's parent.
    fn whole_put(&self) -> Vec<Span> {
        wait_for("a connected trace", || {
            let mut spans = self.spans.lock().unwrap().clone();
            spans.retain(|span| span.trace == TRACE);
            let has_its_parent = |span: &Span| {
                span.parent == CALLER || spans.iter().any(|other| other.id == span.parent)
            };
            let copies = spans.iter().filter(|span| span.name == "copy").count();
            (copies == 2 && spans.iter().all(has_its_parent)).then_some(spans)
        })
    }
}

fn processes(spans: &[Span]) -> usize {
    spans.iter().map(|span| &span.process).collect::<BTreeSet<_>>().len()
}

#[test]
fn a_put_over_http_is_one_trace_across_three_processes() {
    let collector = Collector::start();
    let user = User::with_testnet(&format!("--peers 3 --otlp {}", collector.url));
    let status = user.json("testnet status");
    ureq::put(format!("{}/v1/keys/k", status["peers"][0]["http"].as_str().unwrap()))
        .header("Authorization", format!("Bearer {}", status["token"].as_str().unwrap()))
        .header("traceparent", format!("00-{TRACE}-{CALLER}-01"))
        .send("v")
        .unwrap();

    let spans = collector.whole_put();
    let parent_of = |span: &Span| spans.iter().find(|other| other.id == span.parent);
    let roots: Vec<_> = spans.iter().filter(|span| parent_of(span).is_none()).collect();
    assert!(matches!(roots[..], [root] if root.name == "put"), "{spans:?}");
    for copy in spans.iter().filter(|span| span.name == "copy") {
        assert_eq!(parent_of(copy).unwrap().name, "serve");
    }
    assert_eq!(processes(&spans), 3);
}

#[test]
fn the_standard_variables_trace_a_command_and_its_hops() {
    let (collector, user) = (Collector::start(), User::new());
    let run = |line: &str| {
        let mut command = user.command(line.split(' '));
        command.env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url);
        command.env("TRACEPARENT", format!("00-{TRACE}-{CALLER}-01"));
        assert!(command.output().unwrap().status.success(), "{line}");
    };
    run("testnet up --peers 3");
    run("put k v");
    let spans = collector.whole_put();
    assert_eq!(processes(&spans), 4);
    wait_for("a hop", || collector.whole_put().into_iter().find(|span| span.name == "hop"));
}

#[test]
fn a_collector_that_is_wrong_or_away_loses_no_write() {
    let user = User::with_testnet("--peers 1");
    user.fails("put k never --otlp localhost:4318", 2, "--otlp needs");
    let url = Collector::start().url;
    user.ok(&format!("put k v --if-absent --otlp {url}"));
    assert_eq!(user.ok("get k"), "v");
}
