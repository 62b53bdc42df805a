//! Decides who should be in a range's next view. Safety never depends on what it picks.

use super::{quorum::is_blocked, view::Members};
use crate::{Peer, Settings, Time, io::Io, liveness::Liveness, placement, time::Alarm};

/// Whether the owner may end the view of `members`.
///
/// A peer that is stopping counts as if it had crashed already. A view that only its vote could
/// change would otherwise follow the last peers to stop, and need just those to start again.
///
/// The `missing` neighbours are not in Chord's lists, but still count as peers of the ring.
pub(super) fn may_change(
    liveness: &Liveness,
    members: &Members,
    missing: &[Peer],
    has_folder: impl Fn(Peer) -> bool,
) -> bool {
    let is_absent = |peer| liveness.absent_since(peer).is_some();
    let is_stopping = |&peer: &Peer| is_absent(peer) && !liveness.is_down(peer);
    !is_blocked(members, liveness)
        && (!members.voters.iter().any(is_stopping)
            || !members.is_blocked(is_absent)
            || leaves_a_sole_survivor(liveness, members, missing, has_folder))
}

/// In a ring of two, a peer with a data folder serves alone while the other is stopped.
fn leaves_a_sole_survivor(
    liveness: &Liveness,
    members: &Members,
    missing: &[Peer],
    has_folder: impl Fn(Peer) -> bool,
) -> bool {
    let is_of_the_two = |peer: &Peer| members.voters.contains(peer);
    members.voters.len() == 2
        && members.away.iter().chain(missing).all(is_of_the_two)
        && members.voters.iter().any(|&peer| liveness.is_staying(peer) && has_folder(peer))
}

/// The members to move to, given Chord's `peers` and the `members` that have served `since` then.
pub(super) fn wanted(
    io: &Io,
    liveness: &Liveness,
    members: &Members,
    since: Time,
    peers: &[Peer],
) -> Option<Members> {
    let settings = io.settings;
    let is_awaited = |peer| io.now < awaited_until(io, liveness, peer, since);
    let mut peers: Vec<Peer> = peers.iter().copied().filter(|&p| liveness.is_staying(p)).collect();
    let mut away = members.away.clone();
    away.extend(members.replicas.iter().filter(|&&peer| liveness.absent_since(peer).is_some()));
    away.retain(|&peer| !peers.contains(&peer) && is_awaited(peer));

    // A short list may mean a small ring, or lists that are healing. Voters that answer stay.
    if peers.len() < settings.voters() {
        let others: Vec<_> = members.voters.iter().filter(|voter| !peers.contains(voter)).collect();
        peers.extend(others.into_iter().filter(|&&voter| liveness.is_staying(voter)));
    }
    let mut replicas = placement::replicas(&peers, settings.replicas);
    let owner = *replicas.first()?;
    // Each replica that is away keeps its place, as long as two copies remain.
    let needed = settings.replicas.saturating_sub(away.len()).max(2);
    while replicas.len() > needed
        && let Some(newcomer) =
            replicas.iter().rposition(|p| *p != owner && !members.replicas.contains(p))
    {
        replicas.remove(newcomer);
    }
    if replicas.len() == settings.replicas {
        away.clear();
    }

    // Where nobody can take an absent voter's place, it keeps it for the repair delay.
    let answering = peers.len();
    let has_a_newcomer = peers.iter().any(|peer| !members.voters.contains(peer));
    for &voter in &members.voters {
        let silent = liveness.absent_since(voter).is_some();
        let is_succeeded = has_a_newcomer && liveness.has_ended(voter);
        if silent && !is_succeeded && peers.len() + 1 < 2 * answering && is_awaited(voter) {
            peers.push(voter);
        }
    }
    let voters = placement::voters(&replicas, &peers, settings.voters());
    Some(Members { replicas, voters, away })
}

/// Until when a view that has served `since` then keeps a place for `peer`, which it lacks.
fn awaited_until(io: &Io, liveness: &Liveness, peer: Peer, since: Time) -> Time {
    match liveness.absent_since(peer) {
        _ if liveness.presence(peer).is_for_good() => Time::ZERO,
        Some(absent) => absent + io.settings.repair_delay,
        // It answers again, but is yet to show up in Chord's lists.
        None => liveness.changed_at(peer).max(since) + io.timings.return_grace,
    }
}

/// Keeps an eye on those for whom [`wanted`] keeps a place, and sets `alarm` for when it stops.
pub(super) fn watch_absentees(
    io: &mut Io,
    liveness: &Liveness,
    alarm: &mut Alarm,
    members: &Members,
    since: Time,
    peers: &[Peer],
) {
    for peer in members.peers() {
        let is_returning =
            members.away.contains(&peer) && liveness.is_staying(peer) && !peers.contains(&peer);
        if is_returning {
            io.probe(peer);
        }
        if is_returning || liveness.absent_since(peer).is_some() {
            alarm.set_unless_past(awaited_until(io, liveness, peer, since), io.now);
        }
    }
}

/// Whether enough of the `next` members have just been heard from to keep the range going. Not being
/// suspected is too little: a view handed to peers that died a moment ago would be blocked for good.
///
/// A new voter counts only once it is `enlisted`: it then holds the `old` view, and cannot leave the
/// ring before the next is decided.
pub(super) fn is_viable(
    io: &Io,
    liveness: &Liveness,
    old: &Members,
    next: &Members,
    enlisted: &[Peer],
    drain_began: Time,
) -> bool {
    // Without us, or with fewer voters, there is less to spare, so only fresh evidence will do.
    let is_risky = next.voters.len() < old.voters.len() || !next.replicas.contains(&io.me);
    let has_shown_life = |voter| {
        if is_risky {
            liveness.was_alive_at(voter, drain_began)
        } else {
            liveness.has_spoken_since(voter, drain_began - io.timings.ping)
        }
    };
    let holds_the_view = |voter| old.voters.contains(&voter) || enlisted.contains(&voter);
    !next.is_blocked(|voter| !holds_the_view(voter) || !has_shown_life(voter))
}

/// `members` with only the `replicas` given, for when the wanted members are not ready.
pub(super) fn interim(
    settings: &Settings,
    members: &Members,
    replicas: Vec<Peer>,
    wanted: Option<&Members>,
) -> Members {
    let dropped =
        members.away.iter().chain(&members.replicas).filter(|peer| !replicas.contains(peer));
    let mut away: Vec<Peer> = dropped.copied().collect();
    away.drain(..away.len().saturating_sub(settings.replicas));
    let voters = wanted.map_or(&members.voters, |wanted| &wanted.voters);
    let others = voters.iter().filter(|voter| !replicas.contains(voter));
    // The setting may have been lowered. Only `wanted` has fewer voters for that, since it picks those that answer.
    let most = settings.voters().max(replicas.len()).max(voters.len());
    let voters = replicas.iter().chain(others).copied().take(most).collect();
    Members { replicas, voters, away }
}

/// The replicas that `is_absent` does not pick, or just us if it picks them all.
pub(super) fn survivors(
    me: Peer,
    members: &Members,
    is_absent: impl Fn(Peer) -> bool,
) -> Vec<Peer> {
    let present: Vec<Peer> = members.replicas.iter().copied().filter(|&p| !is_absent(p)).collect();
    if present.is_empty() { vec![me] } else { present }
}
