//! What a node tells its operator. A healthy ring is silent, and no kind of line can flood the log.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    error::Error as StdError,
    io,
};

use chordial_core::{Delay, Message, News, Peer, Presence, RequestId, Time, charter::Charter};
use itertools::Itertools;
use libp2p::{TransportError, swarm::DialError};

use super::{health::Health, state::State};
use crate::{
    Error, Grant, Text,
    access::admission::NoLink,
    ring::{Counters, describe_setting},
    timings,
    transport::{dial::Dial, links::Link},
};

/// The lines of one kind in a [period](timings::LOG_PERIOD).
const BURST: u32 = 20;
/// A request that is refused is tried again and again, and deserves one line.
const REMEMBERED_REFUSALS: usize = 64;
/// The target of the lines on a node's own requests, which a command that prints their errors can turn off.
const REQUESTS: &str = "chordial::requests";

#[derive(Default)]
pub(super) struct Logbook {
    pub counters: Counters,
    pub health: Health,
    /// The lines of each kind in this period.
    lines: BTreeMap<&'static str, u32>,
    period_ends: Time,
    /// The peers that are not simply present. `None` is silence.
    absent: BTreeMap<Peer, Option<Presence>>,
    /// Those for which a failed dial has been explained since they last answered.
    undialled: BTreeSet<Peer>,
    refused: VecDeque<RequestId>,
}

impl Logbook {
    /// Whether there is room for another line about this `kind` of thing.
    pub fn allows(&mut self, kind: &'static str, now: Time) -> bool {
        self.turn_over(now);
        let lines = self.lines.entry(kind).or_default();
        *lines = lines.saturating_add(1);
        *lines <= BURST
    }

    /// Says whether there is room for a line about it.
    pub fn count_denial(&mut self, now: Time) -> bool {
        self.counters.denied_requests += 1;
        self.allows("denied requests", now)
    }

    pub fn turn_over(&mut self, now: Time) {
        if now >= self.period_ends {
            self.period_ends = now + timings::LOG_PERIOD;
            for (kind, lines) in
                std::mem::take(&mut self.lines).into_iter().filter(|&(_, lines)| lines > BURST)
            {
                tracing::warn!(target: REQUESTS, "left out {} more lines about {kind}", lines - BURST);
            }
        }
    }

    pub fn silent_peers(&self) -> usize {
        self.absent.values().filter(|presence| presence.is_none()).count()
    }

    pub fn sweep(&mut self, needed: &BTreeSet<Peer>) {
        self.absent.retain(|peer, _| needed.contains(peer));
        self.undialled.retain(|peer| needed.contains(peer));
    }
}

impl State {
    /// The node at the other end of `link`, and the ticket that it has shown.
    pub fn describe(&self, link: &Link) -> String {
        let named = link.named.and_then(|public| self.core.charter().credentials.get(&public));
        let ticket = named.map_or("the first ticket".into(), |named| {
            format!("the ticket {}", Text(named.name.as_bytes()))
        });
        match (link.member.is_peer(), named) {
            (true, None) => format!("peer {}", link.member),
            (true, Some(_)) => format!("peer {} with {ticket}", link.member),
            (false, _) => format!("client {} with {ticket}", link.member),
        }
    }

    fn who(&self, peer: Peer) -> String {
        self.links
            .current(peer)
            .map_or_else(|| self.directory.member(peer).to_string(), |link| self.describe(link))
    }

    pub fn log_news(&mut self, now: Time, news: News) {
        match news {
            News::Standing(peer, presence) => self.log_standing(now, peer, presence),
            News::Ordered { by, what } => tracing::info!(by = self.who(by), "told to {what}"),
            News::Amended { by, is_hearsay, before } if by != self.me.peer && self.is_joined() => {
                for change in self.changes_since(&before) {
                    if is_hearsay {
                        tracing::info!(heard_from = self.who(by), "{change}");
                    } else {
                        tracing::info!(by = self.who(by), "{change}");
                    }
                }
            }
            News::Amended { .. } => {}
            News::Denied { asker, request, denial } => {
                if self.log.count_denial(now) {
                    let from = self.who(asker);
                    match request {
                        Some(id) => {
                            tracing::warn!(request = %id, from, "denied a request: {denial}");
                        }
                        None => {
                            tracing::warn!(from, "dropped a message that only members may send");
                        }
                    }
                }
            }
            News::Delayed(delay) => self.log_delay(now, *delay),
        }
    }

    fn log_standing(&mut self, now: Time, peer: Peer, presence: Option<Presence>) {
        let Some(member) =
            self.directory.get(peer).filter(|member| member.is_peer() && peer != self.me.peer)
        else {
            return;
        };
        let before = if presence == Some(Presence::Present) {
            self.log.undialled.remove(&peer);
            self.log.absent.remove(&peer)
        } else {
            self.log.absent.insert(peer, presence)
        };
        if before.unwrap_or(Some(Presence::Present)) == presence
            || !self.log.allows("other peers", now)
        {
            return;
        }
        match presence {
            None => tracing::warn!(peer = %member, "a peer does not answer"),
            Some(Presence::Sick) => {
                tracing::warn!(peer = %member, "a peer has stepped down, because its disk hangs or is slow");
            }
            Some(Presence::Present) => tracing::info!(peer = %member, "a peer is back"),
            Some(Presence::Leaving) => tracing::info!(peer = %member, "a peer is leaving"),
            Some(Presence::Left) => tracing::info!(peer = %member, "a peer is gone for good"),
            Some(Presence::Stopped) => tracing::info!(peer = %member, "a peer has stopped cleanly"),
            Some(Presence::Stopping) => {}
        }
    }

    fn changes_since(&self, before: &Charter) -> Vec<String> {
        let (charter, mut changes) = (self.core.charter(), Vec::new());
        for (key, new) in &charter.credentials {
            let (kind, name) =
                (if new.is_token { "token" } else { "ticket" }, Text(new.name.as_bytes()));
            match before.credentials.get(key) {
                Some(old) if old.is_revoked == new.is_revoked => {}
                _ if new.is_revoked => changes.push(format!("the {kind} {name} is revoked")),
                _ => {
                    let Grant { rights, prefix, .. } = &new.grant;
                    let scope = if prefix.is_empty() {
                        String::new()
                    } else {
                        format!(" under {}", Text(prefix))
                    };
                    changes.push(format!(
                        "the {kind} {name} is issued, with the right to {rights}{scope}"
                    ));
                }
            }
        }
        changes.extend(
            (charter.generation() > before.generation())
                .then(|| "the ring's secret is rotated".into()),
        );
        let evicted = charter.evicted.difference(&before.evicted);
        changes.extend(
            evicted.map(|&(_, peer)| format!("{} is evicted", self.directory.member(peer))),
        );
        let amended = charter.amendments.0.iter().filter(|new| !before.amendments.0.contains(new));
        changes.extend(
            amended
                .map(|new| describe_setting(new.setting))
                .map(|(name, value)| format!("{name} is set to {value}")),
        );
        changes
    }

    fn log_delay(
        &mut self,
        now: Time,
        Delay { request, op, time, looking_up, waiting, waited_for, failure }: Delay,
    ) {
        let counters = &mut self.log.counters;
        let (count, kind) = match failure {
            Some(_) => (&mut counters.failed_requests, "failed requests"),
            None => (&mut counters.slow_requests, "slow requests"),
        };
        *count += 1;
        if !self.log.allows(kind, now) {
            return;
        }
        let peer =
            waited_for.map(|peer| self.directory.member(peer).to_string()).unwrap_or_default();
        let parts = [
            (looking_up, "finding the owner".into()),
            (waiting, format!("waiting for {peer}")),
            (time.saturating_sub(looking_up + waiting), "being sent back to try again".into()),
        ];
        let notable = parts.iter().filter(|(part, _)| *part > time / 10 && time > timings::POLL);
        let spent: String = notable.map(|(part, what)| format!(", {part:.1?} {what}")).collect();
        match failure.map(|failure| Error::of_failure(failure, &|peer| self.directory.member(peer)))
        {
            Some(error) => {
                tracing::warn!(target: REQUESTS, %request, "a {op} has failed after {time:.1?}{spent}: {error}");
            }
            None => {
                tracing::warn!(target: REQUESTS, %request, "a {op} was slow: {time:.1?}{spent}");
            }
        }
    }

    /// For each message that we send.
    pub fn log_if_refusal(&mut self, now: Time, to: Peer, message: &Message) {
        if let Some((request, cause)) =
            message.refusal().filter(|(request, _)| !self.log.refused.contains(request))
        {
            self.log.refused.truncate(REMEMBERED_REFUSALS - 1);
            self.log.refused.push_front(request);
            if self.log.allows("refused requests", now) {
                tracing::info!(%request, from = self.who(to), "could not serve a request: {cause}");
            }
        }
    }

    pub fn log_refusal(&mut self, now: Time, whom: &str, why: &str) {
        self.log.counters.refused_credentials += 1;
        if self.log.allows("refused credentials", now) {
            tracing::warn!(from = whom, "refused a caller: {why}");
        }
    }

    pub fn log_failed_dial(&mut self, now: Time, dial: &Dial, error: &DialError) {
        self.log_no_link(now, dial, || match error {
            DialError::Transport(tries) if tries.iter().all(|(_, error)| is_rejection(error)) => {
                "the connection is refused or reset, so its process has ended or a firewall rejects it"
                    .into()
            }
            DialError::Transport(tries) => {
                let causes = tries.iter().map(|(_, error)| innermost(error)).unique().join("; ");
                format!("its host is down, hangs or is cut off ({causes})")
            }
            DialError::WrongPeerId { .. } => "another node has its address now".into(),
            other => other.to_string(),
        });
    }

    pub fn log_failed_admission(&mut self, now: Time, dial: &Dial, cause: &NoLink) {
        self.log_no_link(now, dial, || match cause {
            NoLink::Broken(error) if error.kind() == io::ErrorKind::TimedOut => {
                "it connects and then goes silent, so the way to it may lose full packets".into()
            }
            NoLink::Refused(refusal) => format!("it {refusal}"),
            other => other.to_string(),
        });
    }

    fn log_no_link(&mut self, now: Time, dial: &Dial, cause: impl FnOnce() -> String) {
        if let Dial::Member(member) = dial
            && self.is_joined()
            && self.log.absent.get(&member.peer).is_none_or(Option::is_none)
            && self.log.undialled.insert(member.peer)
            && self.log.allows("other peers", now)
        {
            tracing::info!(peer = %member, "cannot link to a peer: {}", cause());
        }
    }
}

/// A dial that meets a process in the act of ending is reset.
fn is_rejection(error: &TransportError<io::Error>) -> bool {
    let text = format!("{error:?}");
    ["ConnectionRefused", "ConnectionReset", "BrokenPipe"].iter().any(|kind| text.contains(kind))
}

fn innermost(error: &(dyn StdError + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}
