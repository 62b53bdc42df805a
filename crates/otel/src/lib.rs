#![doc = include_str!("../README.md")]

use std::{collections::HashMap, time::SystemTime};

use chordial::spans::{Parent, Span, Step, Tracing};
use opentelemetry::{
    Context, InstrumentationScope, KeyValue, SpanId, TraceFlags,
    propagation::TextMapPropagator,
    trace::{SpanContext, SpanKind, Status, TraceContextExt, TraceState},
};
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    propagation::TraceContextPropagator,
    trace::{Config, SamplingDecision, SpanData, SpanProcessor},
};

/// Hands a node's spans to a processor. It samples as the `OTEL_TRACES_SAMPLER` variables say, and
/// by default traces every request but those whose caller's trace is not sampled.
#[derive(Debug)]
pub struct OpenTelemetry {
    processor: Box<dyn SpanProcessor>,
    config: Config,
    scope: InstrumentationScope,
}

impl OpenTelemetry {
    /// The `processor` must not block, so one that exports over a network has to batch.
    pub fn new(mut processor: impl SpanProcessor + 'static, resource: &Resource) -> OpenTelemetry {
        processor.set_resource(resource);
        let scope =
            InstrumentationScope::builder("chordial").with_version(env!("CARGO_PKG_VERSION"));
        OpenTelemetry {
            processor: Box::new(processor),
            config: Config::default(),
            scope: scope.build(),
        }
    }

    /// Exports the spans that are left, and takes no more.
    pub fn shutdown(&self) -> OTelSdkResult {
        self.processor.shutdown()
    }
}

impl Tracing for OpenTelemetry {
    fn begin(&self, traceparent: Option<&str>) -> Option<Parent> {
        let context = traceparent.map_or_else(Context::current, |traceparent| {
            let headers = HashMap::from([("traceparent".to_owned(), traceparent.to_owned())]);
            TraceContextPropagator::new().extract(&headers)
        });
        let caller = Some(context.span().span_context().clone()).filter(SpanContext::is_valid);
        let Config { id_generator, sampler, .. } = &self.config;
        let trace =
            caller.as_ref().map_or_else(|| id_generator.new_trace_id(), SpanContext::trace_id);
        let sampled =
            sampler.should_sample(Some(&context), trace, "request", &SpanKind::Client, &[], &[]);
        (sampled.decision == SamplingDecision::RecordAndSample).then(|| Parent {
            trace_id: u128::from_be_bytes(trace.to_bytes()),
            span_id: caller.map(|caller| u64::from_be_bytes(caller.span_id().to_bytes())),
        })
    }

    fn record(&self, span: Span) {
        let is_asked_of_us =
            matches!(span.step, Step::Proxy | Step::Hop | Step::Serve | Step::Copy);
        let (trace, id) = (span.parent.trace_id.into(), span.id.into());
        let end_time = SystemTime::now();
        self.processor.on_end(SpanData {
            span_context: SpanContext::new(trace, id, TraceFlags::SAMPLED, false, TraceState::NONE),
            parent_span_id: span.parent.span_id.map_or(SpanId::INVALID, SpanId::from),
            parent_span_is_remote: is_asked_of_us,
            span_kind: if is_asked_of_us { SpanKind::Server } else { SpanKind::Client },
            name: span.step.to_string().into(),
            start_time: end_time - span.time,
            end_time,
            attributes: vec![
                KeyValue::new("chordial.peer.name", span.name),
                KeyValue::new("chordial.peer.id", span.peer.id.to_string()),
                KeyValue::new("chordial.key_id", span.key_id.to_string()),
            ],
            dropped_attributes_count: 0,
            events: Default::default(),
            links: Default::default(),
            status: if span.failed {
                Status::error("no answer, or not the one wanted")
            } else {
                Status::Unset
            },
            instrumentation_scope: self.scope.clone(),
        });
    }
}
