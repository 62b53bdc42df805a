//! The options that every command takes.

use std::{path::PathBuf, time::Duration};

use clap::Args;

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// The ring's ticket, or a file that holds it
    #[arg(
        long,
        global = true,
        env = "CHORDIAL_JOIN",
        hide_env_values = true,
        value_name = "TICKET"
    )]
    pub join: Option<String>,
    /// The testnet's folder
    #[arg(long, global = true, env = "CHORDIAL_TESTNET", value_name = "DIR")]
    pub testnet: Option<PathBuf>,
    /// Start the request at this peer: a name, or a unique part of an id
    #[arg(long, global = true, value_name = "PEER")]
    pub via: Option<String>,
    /// Give up after this long [default: 10s with no progress; 60s for `testnet wait`]
    #[arg(long, global = true, value_parser = humantime::parse_duration, value_name = "DURATION")]
    pub timeout: Option<Duration>,
    /// Export traces to this OpenTelemetry collector, such as http://localhost:4318
    #[arg(long, global = true, env = "CHORDIAL_OTLP", hide_env_values = true, value_name = "URL")]
    #[allow(rustdoc::bare_urls, reason = "it is the flag's help")]
    pub otlp: Option<String>,
    /// Print one JSON object per line
    #[arg(long, global = true)]
    pub json: bool,
}
