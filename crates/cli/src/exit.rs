//! Turns errors into messages and exit codes.

use std::{fmt, io, process::ExitCode};

use chordial::Error;

const NEGATIVE: u8 = 1;
const USAGE: u8 = 2;
const NOT_APPLIED: u8 = 3;
const UNKNOWN: u8 = 4;

/// The command worked, and its answer is no.
#[derive(Debug)]
pub struct No(pub String);

impl fmt::Display for No {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for No {}

pub fn report(result: anyhow::Result<()>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    // Whoever reads our output has seen enough.
    if error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    // Our own errors name their causes already.
    let mut causes: Vec<String> = error.chain().map(ToString::to_string).collect();
    causes.dedup_by(|cause, earlier| earlier.contains(cause.as_str()));
    let code = code(&error);
    crate::output::note(&format!(
        "{}{}",
        if code == NEGATIVE { "" } else { "error: " },
        causes.join(": ")
    ));
    ExitCode::from(code)
}

fn code(error: &anyhow::Error) -> u8 {
    use chordial_testnet::Error as Testnet;
    match (error.downcast_ref::<Error>(), error.downcast_ref::<Testnet>()) {
        _ if error.is::<No>() => NEGATIVE,
        (Some(error), _) | (_, Some(Testnet::Ring(error))) => code_of_ring(error),
        (_, Some(Testnet::Start { code: Some(code), .. })) if *code == i32::from(USAGE) => USAGE,
        // With no context to name an input, it was our output that failed.
        _ if error.chain().count() == 1 && error.is::<io::Error>() => NOT_APPLIED,
        (
            _,
            Some(
                Testnet::Start { .. } | Testnet::Lingers(_) | Testnet::NoneRunning | Testnet::Io(_),
            ),
        ) => NOT_APPLIED,
        _ => USAGE,
    }
}

fn code_of_ring(error: &Error) -> u8 {
    match error {
        Error::ConditionNotMet { .. } | Error::Unsettled(_) => NEGATIVE,
        Error::KeyTooLarge { .. }
        | Error::ValueTooLarge { .. }
        | Error::Refused { .. }
        | Error::Ticket(_)
        | Error::Setting(_)
        | Error::Usage(_)
        | Error::WrongFolder { .. }
        | Error::NoSuchPeer(_)
        | Error::AmbiguousPeer { .. }
        | Error::StillAlive(_) => USAGE,
        Error::OutcomeUnknown => UNKNOWN,
        _ => NOT_APPLIED,
    }
}
