//! Turns errors into messages and exit codes.

use std::{io, sync::OnceLock};

use chordial::{Error, ErrorKind, failures};
use chordial_testnet::Error as Testnet;

use crate::{advice, output};

const NEGATIVE: u8 = 1;
const USAGE: u8 = 2;
const NOT_APPLIED: u8 = 3;
const UNKNOWN: u8 = 4;
const UNPRINTED: u8 = 5;

/// The command worked, and its answer is no.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct No(pub String);

/// The command failed and changed nothing, though its input was right.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Failed(pub String);

/// The command failed after some of its writes were applied, whatever the cause says of one.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Partly(pub String);

/// Another program has failed with this code, and has said why itself.
#[derive(Debug, thiserror::Error)]
#[error("the command has exited with {0}")]
pub struct Exited(pub u8);

/// The id of the request that the command has failed with.
static REQUEST: OnceLock<String> = OnceLock::new();

pub fn note_request(error: &anyhow::Error) {
    let kind = of_the_library(error).map(Error::kind);
    if matches!(kind, Some(ErrorKind::Unavailable | ErrorKind::OutcomeUnknown | ErrorKind::Denied))
        && let Some(request) = failures::last()
    {
        REQUEST.get_or_init(|| request);
    }
}

pub fn report(result: anyhow::Result<()>) -> u8 {
    match (result, output::failure()) {
        // A bare I/O error after standard output has failed is that same failure.
        (Err(error), Some(_)) if !is_bare_io(&error) => explain(&error),
        (Err(error), None) => explain(&error),
        (_, None | Some(io::ErrorKind::BrokenPipe)) => 0,
        (_, Some(_)) => {
            output::note("only the output failed: any change that was asked for has been made");
            UNPRINTED
        }
    }
}

/// Whether `error` comes from the system, with no context to name an input as its cause.
fn is_bare_io(error: &anyhow::Error) -> bool {
    error.chain().count() == 1 && error.is::<io::Error>()
}

fn explain(error: &anyhow::Error) -> u8 {
    if let Some(Exited(code)) = error.downcast_ref() {
        return *code;
    }
    let code = code(error);
    let label = if code == NEGATIVE { "" } else { "error: " };
    output::note(&format!("{label}{}", message(error)));
    if let Some(request) = REQUEST.get() {
        output::note(&format!("peers log it as request {request}"));
    }
    code
}

/// The error with its causes, and what to do about it.
pub fn message(error: &anyhow::Error) -> String {
    // Our own errors name their causes already.
    let mut causes: Vec<String> = error.chain().map(ToString::to_string).collect();
    causes.dedup_by(|cause, earlier| earlier.contains(cause.as_str()));
    let advice =
        of_the_library(error).and_then(advice::on_error).map(|advice| format!(". {advice}"));
    format!("{}{}", causes.join(": "), advice.unwrap_or_default())
}

fn of_the_library(error: &anyhow::Error) -> Option<&Error> {
    match error.downcast_ref() {
        Some(Testnet::Ring(error)) => Some(error),
        _ => error.downcast_ref(),
    }
}

fn code(error: &anyhow::Error) -> u8 {
    match (of_the_library(error), error.downcast_ref::<Testnet>()) {
        _ if error.is::<No>() => NEGATIVE,
        _ if error.is::<Partly>() => UNKNOWN,
        (Some(error), _) => code_of_kind(error.kind()),
        (_, Some(Testnet::Start { code: Some(code), .. })) if *code == i32::from(USAGE) => USAGE,
        _ if error.is::<Failed>() || is_bare_io(error) => NOT_APPLIED,
        (
            _,
            Some(
                Testnet::Start { .. } | Testnet::Lingers(_) | Testnet::NoneRunning | Testnet::Io(_),
            ),
        ) => NOT_APPLIED,
        _ => USAGE,
    }
}

fn code_of_kind(kind: ErrorKind) -> u8 {
    match kind {
        ErrorKind::ConditionNotMet | ErrorKind::Unsettled => NEGATIVE,
        ErrorKind::TooLarge | ErrorKind::NoSuchPeer | ErrorKind::InvalidInput => USAGE,
        ErrorKind::OutcomeUnknown => UNKNOWN,
        _ => NOT_APPLIED,
    }
}
