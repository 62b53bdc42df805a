//! The commands and flags that do what the library's messages suggest.

use chordial::{BadTicket, Error, Refusal, ring::Ring};
use itertools::Itertools;

pub const FOUND: &str = "If the ring is new, found it with `chordial init`";
const FORGET_MISSING: &str =
    "If the missing peers are gone for good, run `chordial forget --missing`";

pub fn on_error(error: &Error) -> Option<String> {
    Some(match error {
        Error::Blocked { missing } => format!(
            "If they are gone for good, run `chordial forget {}`; `get` and `export` read what is left with `--stale`",
            missing.iter().join(" ")
        ),
        Error::RangeLost => FORGET_MISSING.into(),
        Error::NoSuchTicket(_) => "`chordial ticket list` names them".into(),
        Error::TimedOut => "`chordial check` may say why".into(),
        Error::NotFounded => FOUND.into(),
        Error::Refused { reason: Refusal::OtherRing | Refusal::WrongSecret, .. }
        | Error::Ticket(BadTicket::NotATicket | BadTicket::Damaged) => "`chordial ticket` prints a ring's ticket".into(),
        Error::Outdated(peer) => format!("To have it replace its peer, start it with `--replace {peer}`"),
        Error::NoMembership => "Give that with `--join TICKET`. To found a new ring, run `chordial init --data DIR` first; with no folder, see `chordial ticket new`".into(),
        Error::ReplacingWithoutTicket => "Give it with `--join TICKET`".into(),
        Error::Damaged(_) => "For that, give `--join TICKET`, and `--replace` with this peer's name".into(),
        Error::NoSuchPeer(_) => "`chordial ring` lists them".into(),
        Error::Unreachable(peer) => format!("The command is `chordial forget {peer}`"),
        Error::StillAlive(peer) => format!("The command is `chordial leave {peer}`"),
        _ => return None,
    })
}

pub fn on_ring(ring: &Ring) -> Option<String> {
    if ring.is_founded() {
        ring.is_blocked().then(|| FORGET_MISSING.into())
    } else {
        Some(FOUND.into())
    }
}
