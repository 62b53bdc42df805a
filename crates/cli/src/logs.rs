//! Logs, which go to standard error.

use std::io::{self, IsTerminal};

use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::{EnvFilter, fmt::MakeWriter};

const MAX_UNWRITTEN_LINES: usize = 8192;

/// `RUST_LOG` overrides the `default` filter.
pub fn start(default: &str) {
    log_to(io::stderr, default, false);
}

/// For a peer, which must not wait for whoever reads its log. Lines are dropped while too many
/// wait. Dropping the guard writes those that are left.
pub fn start_lossy(default: &str, json: bool) -> WorkerGuard {
    let (queue, guard) = NonBlockingBuilder::default()
        .buffered_lines_limit(MAX_UNWRITTEN_LINES)
        .finish(io::stderr());
    log_to(queue, default, json);
    guard
}

fn log_to(stderr: impl for<'a> MakeWriter<'a> + Send + Sync + 'static, default: &str, json: bool) {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(default));
    let logs = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(stderr)
        .with_target(false)
        // It would report a failed write to standard error, and panic when that fails too.
        .log_internal_errors(false);
    if json {
        logs.json().init();
    } else if io::stderr().is_terminal() {
        // In colour, unless `NO_COLOR` is set.
        logs.init();
    } else {
        logs.with_ansi(false).init();
    }
}
