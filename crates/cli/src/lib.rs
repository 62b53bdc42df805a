//! The `chordial` command. It parses and prints; the work is done by the other crates.

mod admin;
mod advice;
mod args;
mod backup;
mod client;
mod connect;
mod dashboard;
mod demo;
mod exit;
mod files;
mod global;
mod groups;
mod init;
mod keys;
mod lab;
mod load;
mod lock;
mod logs;
mod node;
mod otlp;
mod output;
mod script;
mod secrets;
mod settings;
mod signals;
mod sim;
mod stage;
mod subject;
mod svg;
mod testnet;
mod token;
mod trace;
mod up;
mod values;
mod watch;

use std::{ffi::OsString, io, path::PathBuf, sync::OnceLock};

use anyhow::Result;
use chordial::failures;
use clap::{CommandFactory, Parser};

pub use crate::svg::draw as draw_trace;
use crate::{
    args::{Cli, Command, RingCommand},
    global::Global,
    output::Out,
};

/// What starts this command again, for the peers of a testnet and the like.
static PROGRAM: OnceLock<PathBuf> = OnceLock::new();

/// Runs the command line `words`, and returns its exit code. `program` starts the command, if this process's own
/// executable does not.
pub fn main(words: impl IntoIterator<Item = OsString>, program: Option<PathBuf>) -> u8 {
    if let Some(program) = program {
        PROGRAM.get_or_init(|| program);
    }
    let Cli { command, global } = Cli::parse_from(words);
    let result = run(command, &global);
    otlp::flush();
    exit::report(result)
}

fn program() -> io::Result<PathBuf> {
    PROGRAM.get().cloned().map_or_else(std::env::current_exe, Ok)
}

fn run(command: Command, global: &Global) -> Result<()> {
    let out = &Out::printing(global.json);
    match command {
        // The simulator gains from huge pages, and a locked command is to run as it would from the shell.
        Command::Sim(_) | Command::Ring(RingCommand::Lock(_)) | Command::Job { .. } => {}
        _ => fit_process_to_nodes(),
    }
    match command {
        Command::Sim(experiment) => {
            logs::start("off");
            sim::run(experiment, out)
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "chordial", &mut script);
            output::bytes(&script);
            Ok(())
        }
        Command::Watchdog => {
            lock::watchdog::run();
            Ok(())
        }
        Command::Job { command } => lock::job::become_when_released(&command),
        Command::Lab(args) => {
            logs::start("off");
            block_on(lab::run(*args, out))
        }
        Command::Node(args) => block_on(node::run(*args, global, out)),
        Command::Ring(command) => {
            // It prints the errors of its own requests itself.
            logs::start("warn,chordial::requests=off,chordial::driver::logbook=off");
            block_on(command.run(global, out))
        }
    }
}

/// The processes that we start inherit this.
fn fit_process_to_nodes() {
    // Every connection has a descriptor, and the usual soft limit is too low for a large ring.
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    let _ = rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit { current: limit.maximum, ..limit },
    );
    // The allocator's huge pages would make a small peer five times larger.
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::disable_transparent_huge_pages(true);
}

fn block_on(command: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let result =
        runtime.block_on(failures::track(async { command.await.inspect_err(exit::note_request) }));
    // Dropping it would wait for a read of standard input.
    runtime.shutdown_background();
    result
}
