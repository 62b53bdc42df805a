//! Exports traces over OTLP, if `--otlp` or the standard variables ask for that.

use std::{
    env,
    sync::{Arc, OnceLock},
};

use anyhow::{Context, Result, ensure};
use chordial::Builder;
use chordial_otel::OpenTelemetry;
use opentelemetry::KeyValue;
use opentelemetry_otlp::{SpanExporter, WithExportConfig};
use opentelemetry_sdk::{Resource, trace::BatchSpanProcessor};

use crate::output;

const PATH: &str = "/v1/traces";

static EXPORTER: OnceLock<Option<Arc<OpenTelemetry>>> = OnceLock::new();

/// Exports to the collector at `url` from now on, if one is given and none was before.
pub fn start(url: Option<&str>) -> Result<()> {
    if let Some(url) = url.filter(|_| EXPORTER.get().is_none()) {
        let _ = EXPORTER.set(Some(exporter(Some(endpoint(url)?))?));
    }
    Ok(())
}

/// Where the collector at `url` takes traces.
pub fn endpoint(url: &str) -> Result<String> {
    let url = url.trim().trim_end_matches('/');
    // It is not repeated, since it may hold a password.
    ensure!(
        url.starts_with("http://") || url.starts_with("https://"),
        "--otlp needs the collector's HTTP address, such as http://localhost:4318"
    );
    Ok(format!("{}{PATH}", url.trim_end_matches(PATH)))
}

/// `builder` with this process's exporter, if it has one.
pub fn traced(builder: Builder) -> Builder {
    match EXPORTER.get_or_init(from_environment) {
        Some(exporter) => builder.tracing(exporter.clone()),
        None => builder,
    }
}

/// Exports the spans that are left.
pub fn flush() {
    if let Some(Some(exporter)) = EXPORTER.get()
        && exporter.shutdown().is_err()
    {
        output::note("warning: the last spans did not reach the OTLP collector");
    }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().map(|value| value.trim().to_lowercase()).filter(|value| !value.is_empty())
}

/// The variables are often set for a whole machine, so those that do not suit us stop nothing.
fn from_environment() -> Option<Arc<OpenTelemetry>> {
    let of_traces = |name| {
        variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
            .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
    };
    let is_wanted = match variable("OTEL_TRACES_EXPORTER") {
        Some(exporters) => exporters.contains("otlp"),
        None => of_traces("ENDPOINT").is_some(),
    };
    if !is_wanted || variable("OTEL_SDK_DISABLED").as_deref() == Some("true") {
        return None;
    }
    let started = match of_traces("PROTOCOL").as_deref() {
        None | Some("http/protobuf") => exporter(None),
        Some(other) => Err(anyhow::anyhow!("only http/protobuf is spoken, and not {other}")),
    };
    started
        .inspect_err(|error| output::note(&format!("warning: no traces are exported: {error}")))
        .ok()
}

fn exporter(endpoint: Option<String>) -> Result<Arc<OpenTelemetry>> {
    let mut exporter = SpanExporter::builder().with_http();
    if let Some(endpoint) = endpoint {
        exporter = exporter.with_endpoint(endpoint);
    }
    let exporter =
        exporter.build().ok().context("the OTLP collector's address or options are not valid")?;
    let mut resource = Resource::builder()
        .with_attribute(KeyValue::new("process.pid", i64::from(std::process::id())));
    let attributes = variable("OTEL_RESOURCE_ATTRIBUTES").unwrap_or_default();
    if variable("OTEL_SERVICE_NAME").is_none() && !attributes.contains("service.name=") {
        resource = resource.with_service_name("chordial");
    }
    let processor = BatchSpanProcessor::builder(exporter).build();
    Ok(Arc::new(OpenTelemetry::new(processor, &resource.build())))
}
