//! Spans of real nodes in one process.

use std::sync::Arc;

use chordial::{Node, testing::TestRing};
use chordial_otel::OpenTelemetry;
use opentelemetry::{
    Context, TraceFlags,
    context::FutureExt,
    trace::{SpanContext, TraceContextExt, TraceState},
};
use opentelemetry_sdk::{
    Resource,
    trace::{InMemorySpanExporter, SimpleSpanProcessor},
};

#[tokio::test]
async fn a_put_continues_the_callers_span_if_that_is_sampled() {
    let exporter = InMemorySpanExporter::default();
    let processor = SimpleSpanProcessor::new(exporter.clone());
    let tracing = Arc::new(OpenTelemetry::new(processor, &Resource::builder_empty().build()));
    let ring = TestRing::start_with(Node::builder().tracing(tracing), 3).await.unwrap();

    for flags in [TraceFlags::NOT_SAMPLED, TraceFlags::SAMPLED] {
        let caller = SpanContext::new(7.into(), 8.into(), flags, false, TraceState::NONE);
        let context = Context::new().with_remote_span_context(caller);
        ring.node(0).put("key", "value").into_future().with_context(context).await.unwrap();
    }
    let spans = exporter.get_finished_spans().unwrap();
    let named = |name| spans.iter().filter(|span| span.name == name).collect::<Vec<_>>();
    let ([put], [serve], copies) = (&named("put")[..], &named("serve")[..], named("copy")) else {
        panic!("one put and its answer: {spans:?}");
    };
    assert!(spans.iter().all(|span| span.span_context.trace_id() == 7.into()));
    assert_eq!(put.parent_span_id, 8.into());
    assert_eq!(serve.parent_span_id, put.span_context.span_id());
    let parents: Vec<_> = copies.iter().map(|copy| copy.parent_span_id).collect();
    assert_eq!(parents, [serve.span_context.span_id(); 2]);
}
