//! Decides who a range's next crew should be. Safety never depends on what it picks.

use super::{Crew, Cx};
use crate::{Peer, Time, placement, time::ms};

/// Whether the owner may end the view of `crew`.
///
/// A peer that is stopping counts as if it had crashed already. A view that only its vote could
/// change would otherwise follow the last peers to stop, and need just those to start again.
pub(super) fn may_change(cx: &Cx, crew: &Crew) -> bool {
    let is_absent = |peer| cx.liveness.absent_since(peer).is_some();
    let is_stopping = |&peer: &Peer| is_absent(peer) && !cx.liveness.is_down(peer);
    crew.blockers(cx.liveness).is_none()
        && (!crew.voters.iter().any(is_stopping)
            || !crew.is_blocked(is_absent)
            || leaves_a_sole_survivor(cx, crew))
}

/// In a ring of two, a peer with a data folder serves alone while the other is stopped.
fn leaves_a_sole_survivor(cx: &Cx, crew: &Crew) -> bool {
    let has_folder = |peer| {
        if peer == cx.io.me { cx.store.is_durable() } else { cx.witness.life_of(peer).is_some() }
    };
    let is_of_the_two = |peer: &Peer| crew.voters.contains(peer);
    crew.voters.len() == 2
        && crew.away.iter().chain(&cx.shared.missing).all(is_of_the_two)
        && crew.voters.iter().any(|&peer| cx.liveness.is_staying(peer) && has_folder(peer))
}

/// The crew to move to, given the overlay's `peers` and the `crew` that has served `since` then.
pub(super) fn wanted(cx: &mut Cx, crew: &Crew, since: Time, peers: &[Peer]) -> Option<Crew> {
    let settings = cx.io.settings;
    let mut peers: Vec<Peer> =
        peers.iter().copied().filter(|&p| cx.liveness.is_staying(p)).collect();
    let mut away = crew.away.clone();
    away.extend(crew.replicas.iter().filter(|&&peer| cx.liveness.absent_since(peer).is_some()));
    away.retain(|&peer| !peers.contains(&peer) && is_awaited(cx, peer, since));

    // A short list may mean a small ring, or an overlay that is healing. Voters that answer stay.
    if peers.len() < settings.voters() {
        let others: Vec<_> = crew.voters.iter().filter(|voter| !peers.contains(voter)).collect();
        peers.extend(others.into_iter().filter(|&&voter| cx.liveness.is_staying(voter)));
    }
    let mut replicas = placement::replicas(&peers, settings.replicas);
    let owner = *replicas.first()?;
    // Each replica that is away keeps its place, as long as two copies remain.
    let needed = settings.replicas.saturating_sub(away.len()).max(2);
    while replicas.len() > needed
        && let Some(newcomer) =
            replicas.iter().rposition(|p| *p != owner && !crew.replicas.contains(p))
    {
        replicas.remove(newcomer);
    }
    if replicas.len() == settings.replicas {
        away.clear();
    }

    // Where nobody can take an absent voter's place, it keeps it for the repair delay.
    let answering = peers.len();
    let has_a_newcomer = peers.iter().any(|peer| !crew.voters.contains(peer));
    for &voter in &crew.voters {
        let silent = cx.liveness.absent_since(voter).is_some();
        let is_succeeded = has_a_newcomer && cx.liveness.has_ended(voter);
        if silent
            && !is_succeeded
            && peers.len() + 1 < 2 * answering
            && is_awaited(cx, voter, since)
        {
            peers.push(voter);
        }
    }
    let voters = placement::voters(&replicas, &peers, settings.voters());
    Some(Crew { replicas, voters, away })
}

fn is_awaited(cx: &mut Cx, peer: Peer, since: Time) -> bool {
    if cx.liveness.presence(peer).is_for_good() {
        return false;
    }
    let until = match cx.liveness.absent_since(peer) {
        Some(absent) => absent + cx.io.settings.repair_delay,
        None => {
            cx.liveness.probe(cx.io, peer);
            cx.liveness.changed_at(peer).max(since) + cx.io.timings.return_grace
        }
    };
    !cx.reached(until)
}

/// Whether enough of `crew` has just been heard from to keep the range going. Not being suspected
/// is too little: a view handed to peers that died a moment ago would be blocked for good.
/// A new voter counts only once it is `enlisted`: it then holds the old view, and cannot leave the
/// ring before the next is decided.
pub(super) fn is_viable(
    cx: &mut Cx,
    old: &Crew,
    crew: &Crew,
    enlisted: &[Peer],
    drain_began: Time,
) -> bool {
    // Without us, or with fewer voters, there is less to spare, so only fresh evidence will do.
    let risky = crew.voters.len() < old.voters.len() || !crew.replicas.contains(&cx.io.me);
    let mut spoke = crew.voters.clone();
    spoke.retain(|voter| old.voters.contains(voter) || enlisted.contains(voter));
    spoke.retain(|&voter| {
        if risky {
            cx.liveness.was_alive_at(cx.io, voter, drain_began)
        } else {
            cx.liveness.has_spoken_since(cx.io, voter, drain_began - cx.io.timings.ping)
        }
    });
    let viable = !crew.is_blocked(|peer| !spoke.contains(&peer));
    if !viable {
        cx.alarm.set(cx.io.now + ms(2));
    }
    viable
}

/// `crew` with only the `replicas` given, for when the wanted crew is not ready.
pub(super) fn interim(cx: &Cx, crew: &Crew, replicas: Vec<Peer>, wanted: Option<&Crew>) -> Crew {
    let dropped = crew.away.iter().chain(&crew.replicas).filter(|peer| !replicas.contains(peer));
    let mut away: Vec<Peer> = dropped.copied().collect();
    away.drain(..away.len().saturating_sub(cx.io.settings.replicas));
    let voters = wanted.map_or(&crew.voters, |wanted| &wanted.voters);
    let others = voters.iter().filter(|voter| !replicas.contains(voter));
    let voters = replicas.iter().chain(others).copied().take(cx.io.settings.voters()).collect();
    Crew { replicas, voters, away }
}

/// The replicas that `is_absent` does not pick, or just us if it picks them all.
pub(super) fn survivors(me: Peer, crew: &Crew, is_absent: impl Fn(Peer) -> bool) -> Vec<Peer> {
    let present: Vec<Peer> = crew.replicas.iter().copied().filter(|&p| !is_absent(p)).collect();
    if present.is_empty() { vec![me] } else { present }
}
