//! The way to each other peer: a link, or a *detour* through peers that have links.
//!
//! A message takes the link if there is one. If not, it takes a detour when the two cannot be linked
//! or we have no room for a link, and else waits while one is dialled. An answer may also go back the
//! way that its question came, so that a lookup or a one-off request makes no link at all.
//!
//! Detours come from the trails of lookups, and from *seeking*: some peers that we are linked to pass
//! a question on, if they have a link to its receiver. This is SWIM's indirect probe, kept as a route.
//!
//! Invariant: a message is sent at most once. One that comes back undelivered has reached nobody.

mod held;
pub(crate) mod message;
mod relaying;

use std::collections::{BTreeSet, VecDeque};

use foldhash::HashMap;
use itertools::Itertools;
use rand::seq::IteratorRandom;

use self::{held::Held, message::Cause};
use crate::{Lives, Mark, Message, Output, Peer, Time, io::Io, liveness::Liveness, message::Body};

/// The most links to other peers, unless a peer is given another limit.
pub const DEFAULT_MAX_LINKS: usize = 512;
/// How many peers are asked for a detour at once.
const HELPERS: usize = 12;

/// Past this many, a way that is only learned in passing is not kept.
const MAX_PATHS: usize = 1 << 14;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Link {
    #[default]
    Down,
    Dialling,
    Up {
        /// Links to clients do not count against the limit, and only the client can end one.
        is_client: bool,
    },
}

struct Detour {
    /// From us to the other peer.
    route: Vec<Peer>,
    /// When something last came back along it.
    confirmed: Time,
    cause: Cause,
}

#[derive(Default)]
struct Path {
    link: Link,
    detour: Option<Box<Detour>>,
    held: Held,
    used: Time,
    sought: Option<Time>,
    /// A detour that stands in for a link is not replaced by one before this.
    next_dial: Time,
}

/// What a request may do where there is no link. Other messages have no leeway.
#[derive(Clone, Copy, Default)]
pub(crate) struct Leeway {
    /// Come back, so that a lookup finds its way.
    pub may_look_up: bool,
    /// Follow the trail of its lookup while the link is dialled.
    pub may_take_shortcut: bool,
}

/// What becomes of a message that cannot be sent or held.
pub(crate) enum Setback {
    /// Too much waits for that peer.
    Congested(Message),
    /// This request would take a search for a detour, where a lookup gives one anyway.
    OutOfReach(Message),
}

pub(crate) struct Paths {
    by_peer: HashMap<Peer, Path>,
    /// The routes of the latest user data that we have passed on to each peer, and when.
    passed: HashMap<Peer, Vec<(Vec<Peer>, Time)>>,
    max_links: usize,
    /// Those to peers that are up or being dialled.
    links: usize,
    /// Our data folder's, for envelopes.
    lives: Option<Lives>,
    /// When to try something else for messages that are held.
    overdue: BTreeSet<(Time, Peer)>,
    next_sweep: Time,
    /// Peers for which something is held that may now have a way.
    opened: VecDeque<Peer>,
}

/// A lookup may pass a peer twice, and its answer need not.
fn reversed_without_loops(route: &[Peer]) -> Vec<Peer> {
    let mut back = Vec::with_capacity(route.len());
    for &peer in route.iter().rev() {
        back.truncate(back.iter().take_while(|&&earlier| earlier != peer).count());
        back.push(peer);
    }
    back
}

impl Link {
    fn counts(self) -> bool {
        matches!(self, Link::Dialling | Link::Up { is_client: false })
    }

    fn is_up(self) -> bool {
        matches!(self, Link::Up { .. })
    }
}

impl Paths {
    pub fn new(io: &Io, max_links: usize, lives: Option<Lives>) -> Paths {
        Paths {
            by_peer: HashMap::default(),
            passed: HashMap::default(),
            max_links,
            links: 0,
            lives,
            overdue: BTreeSet::new(),
            next_sweep: io.now + io.timings.path_sweep,
            opened: VecDeque::new(),
        }
    }

    pub fn is_linked(&self, peer: Peer) -> bool {
        self.by_peer.get(&peer).is_some_and(|path| path.link.is_up())
    }

    pub fn is_linked_member(&self, peer: Peer) -> bool {
        self.by_peer.get(&peer).is_some_and(|path| path.link == Link::Up { is_client: false })
    }

    /// The peers whose path `picks`, in order.
    #[expect(clippy::disallowed_methods, reason = "the peers are put in order")]
    fn select(&self, picks: impl Fn(&Path) -> bool) -> Vec<Peer> {
        self.by_peer
            .iter()
            .filter(|(_, path)| picks(path))
            .map(|(&peer, _)| peer)
            .sorted()
            .collect()
    }

    /// The peers and clients that we have a link to.
    pub fn linked(&self) -> Vec<Peer> {
        self.select(|path| path.link.is_up())
    }

    pub fn linked_peers(&self) -> Vec<Peer> {
        self.select(|path| matches!(path.link, Link::Up { is_client: false }))
    }

    /// The peers that we reach through a detour which starts at `helper`.
    pub fn behind(&self, helper: Peer) -> Vec<Peer> {
        self.select(|path| path.detour.as_ref().is_some_and(|detour| detour.route[1] == helper))
    }

    /// The last quarter is kept for those that dial us. If it were not, each link that one peer gives
    /// up would let another dial, and have a third give one up.
    fn has_room(&self) -> bool {
        self.links < self.max_links - self.max_links / 4
    }

    /// Requests leave a further eighth to the ring, which cannot do without its neighbours.
    fn links_for_requests(&self) -> usize {
        self.max_links - self.max_links * 3 / 8
    }

    pub fn has_too_many_links(&self) -> bool {
        self.links > self.max_links && self.linked_peers().len() > self.max_links
    }

    /// The peers that we are linked to: those that are not `neighbours` first, and the least used of them.
    pub fn least_needed(&self, neighbours: &BTreeSet<Peer>) -> Vec<Peer> {
        let mut peers = self.linked_peers();
        peers.sort_by_cached_key(|peer| (neighbours.contains(peer), self.by_peer[peer].used));
        peers
    }

    /// The links that have long been idle, and those to others than `neighbours` that take the ring's room.
    pub fn spare_links(&self, io: &Io, neighbours: &BTreeSet<Peer>) -> Vec<Peer> {
        let surplus = if self.has_room() { 0 } else { self.links - self.links_for_requests() };
        let is_spare = |&(rank, peer): &(usize, Peer)| {
            rank < surplus && !neighbours.contains(&peer)
                || io.now - self.by_peer[&peer].used > io.timings.idle_link
        };
        self.least_needed(neighbours)
            .into_iter()
            .enumerate()
            .filter(is_spare)
            .map(|(_, peer)| peer)
            .collect()
    }

    fn set_link(&mut self, peer: Peer, link: Link) -> Link {
        let old = std::mem::replace(&mut self.by_peer.entry(peer).or_default().link, link);
        self.links = self.links + usize::from(link.counts()) - usize::from(old.counts());
        old
    }

    /// Sends `message`, or holds it until there is a way.
    pub fn send(
        &mut self,
        io: &mut Io,
        liveness: &Liveness,
        to: Peer,
        message: Message,
        leeway: Leeway,
    ) -> Option<Setback> {
        let is_request = matches!(message.body, Body::Request(_));
        let has_room =
            if is_request { self.links < self.links_for_requests() } else { self.has_room() };
        let path = self.by_peer.entry(to).or_default();
        path.used = io.now;
        if path.link.is_up() {
            io.emit(Output::Send(to, message));
            return None;
        }
        let is_answer = message.is_answer();
        let wants_link =
            !is_answer && has_room && path.link == Link::Down && path.next_dial <= io.now;
        if let Some(detour) = &mut path.detour {
            if detour.cause == Cause::Shortcut && !has_room && path.link == Link::Down {
                detour.cause = Cause::NoRoom;
            }
            let is_fresh = io.now - detour.confirmed < io.timings.hop;

            if detour.cause != Cause::Shortcut || is_answer || is_fresh && leeway.may_take_shortcut
            {
                // A large answer can wait for its asker to come for it by a link.
                let stand_in = (detour.cause == Cause::Shortcut && message.is_large())
                    .then(|| message.stand_in());
                let (route, cause) = (detour.route.clone(), detour.cause);
                self.send_along(io, route, cause, stand_in.flatten().unwrap_or(message));
                if wants_link {
                    self.dial(io, to);
                }
                return None;
            }
        }
        let must_seek = path.link == Link::Down && !has_room;
        if must_seek && leeway.may_look_up {
            return Some(Setback::OutOfReach(message));
        }
        if path.held.is_empty() {
            self.overdue.insert((io.now + io.timings.hop, to));
        }
        let refused = path.held.push(message);
        if must_seek {
            self.seek(io, liveness, to);
        } else {
            self.dial(io, to);
        }
        refused.map(Setback::Congested)
    }

    fn dial(&mut self, io: &mut Io, peer: Peer) {
        if self.by_peer[&peer].link == Link::Down {
            self.set_link(peer, Link::Dialling);
            io.emit(Output::Dial(peer));
        }
    }

    /// Asks some peers to pass a question on to `peer`, unless we have just done so.
    pub fn seek(&mut self, io: &mut Io, liveness: &Liveness, peer: Peer) {
        let pause = if liveness.is_suspected(peer) { io.timings.seek_lost } else { io.timings.hop };
        let sought = &mut self.by_peer.entry(peer).or_default().sought;
        if sought.is_some_and(|sought| io.now - sought < pause) {
            return;
        }
        *sought = Some(io.now);
        let helpers = self
            .linked_peers()
            .into_iter()
            .filter(|&helper| helper != peer && liveness.is_staying(helper));
        for helper in helpers.sample(&mut io.rng, HELPERS) {
            self.send_along(
                io,
                vec![io.me, helper, peer],
                Cause::Shortcut,
                message::Message::Seek.into(),
            );
        }
    }

    /// Something has come from the first peer of `route` to us, its last.
    pub fn learn(&mut self, io: &mut Io, liveness: &Liveness, route: &[Peer], cause: Cause) {
        let route = reversed_without_loops(route);
        let [_, helper, .., sender] = route[..] else { return };
        let is_full = self.by_peer.len() >= MAX_PATHS && !self.by_peer.contains_key(&sender);
        let is_usable = self.is_linked(helper) && !liveness.presence(helper).has_said_goodbye();
        if !is_usable || is_full && cause == Cause::Shortcut {
            return;
        }
        let path = self.by_peer.entry(sender).or_default();
        path.used = io.now;

        let detour = path.detour.get_or_insert_with(|| {
            Box::new(Detour { route: Vec::new(), confirmed: Time::ZERO, cause: Cause::Shortcut })
        });
        // Of the answers to one search, the first has come the quickest way.
        if detour.route == route
            || detour.route.is_empty()
            || io.now - detour.confirmed >= io.timings.ping
        {
            (detour.route, detour.confirmed) = (route, io.now);
        }
        if cause != Cause::Shortcut && !path.link.is_up() {
            // A peer with no room must not be made to give up another link.
            if cause == Cause::NoRoom || detour.cause == Cause::Shortcut {
                path.next_dial = io.now + io.timings.redial;
            }
            detour.cause = cause;
        }
        if !path.held.is_empty() {
            self.opened.push_back(sender);
        }
    }

    /// Has a detour that was confirmed `since` then stand in for the link. Says whether there is one.
    pub fn go_round(&mut self, io: &mut Io, peer: Peer, since: Time) -> bool {
        let Some(path) = self.by_peer.get_mut(&peer) else { return false };
        let Some(detour) = path.detour.as_mut().filter(|detour| detour.confirmed >= since) else {
            return false;
        };
        if detour.cause != Cause::LinkFailed {
            io.mark(Mark::RoutedRound);
            detour.cause = Cause::LinkFailed;
            io.emit(Output::RoutedRound(peer, detour.route[1]));
        }
        path.next_dial = io.now + io.timings.redial;
        self.opened.push_back(peer);
        true
    }

    /// Whether a detour stands in for the link to `peer`.
    pub fn goes_round(&self, peer: Peer) -> bool {
        let detour = self.by_peer.get(&peer).and_then(|path| path.detour.as_ref());
        detour.is_some_and(|detour| detour.cause != Cause::Shortcut)
    }

    /// The peers whose link has failed, each with the one that their detour starts at.
    pub fn gone_round(&self) -> impl Iterator<Item = (Peer, Peer)> {
        let has_failed = |path: &Path| {
            path.detour.as_ref().is_some_and(|detour| detour.cause == Cause::LinkFailed)
        };
        self.select(has_failed)
            .into_iter()
            .filter_map(|peer| Some((peer, self.by_peer[&peer].detour.as_ref()?.route[1])))
    }

    /// Whether we want a link to `peer` and do not have one yet.
    pub fn lacks_link(&self, peer: Peer) -> bool {
        !self.is_linked(peer) && self.has_room()
    }

    pub fn forget_detour(&mut self, peer: Peer) {
        if let Some(path) = self.by_peer.get_mut(&peer) {
            (path.detour, path.sought) = (None, None);
        }
    }

    pub fn forget_detours_through(&mut self, helper: Peer) {
        for peer in self.behind(helper) {
            self.forget_detour(peer);
        }
    }

    pub fn on_link(&mut self, io: &Io, peer: Peer, is_client: bool) {
        self.set_link(peer, Link::Up { is_client });
        self.by_peer.entry(peer).and_modify(|path| path.used = io.now);
        self.forget_detour(peer);
        self.opened.push_back(peer);
    }

    /// Says whether the link was up.
    pub fn on_link_down(&mut self, peer: Peer) -> bool {
        self.is_linked(peer) && self.set_link(peer, Link::Down).is_up()
    }

    pub fn on_dial_failed(&mut self, io: &Io, peer: Peer) {
        self.set_link(peer, Link::Down);
        self.by_peer.entry(peer).and_modify(|path| path.next_dial = io.now + io.timings.redial);
    }

    /// Takes what is held for `peer`.
    pub fn take_held(&mut self, peer: Peer) -> Vec<Message> {
        self.by_peer.get_mut(&peer).map(|path| path.held.take()).unwrap_or_default()
    }

    /// The next peer whose held messages are to be sent again.
    pub fn poll_opened(&mut self) -> Option<Peer> {
        self.opened.pop_front()
    }

    pub fn deadline(&self) -> Time {
        self.overdue.first().map_or(self.next_sweep, |&(due, _)| due.min(self.next_sweep))
    }

    /// A dial that is slow gets a search beside it, and a search that has failed gets a dial.
    pub fn on_timeout(&mut self, io: &mut Io, liveness: &Liveness) {
        while let Some(&(due, peer)) = self.overdue.first()
            && due <= io.now
        {
            self.overdue.pop_first();
            match self.by_peer.get(&peer).filter(|path| !path.held.is_empty()).map(|path| path.link)
            {
                Some(Link::Dialling) => self.seek(io, liveness, peer),
                Some(_) => self.dial(io, peer),
                None => {}
            }
        }
    }

    /// Now and then drops the paths that are not in use, and says whether it has.
    pub fn sweep(&mut self, io: &mut Io) -> bool {
        let (now, period) = (io.now, io.timings.path_sweep);
        let is_due = self.next_sweep <= now;
        if is_due {
            self.next_sweep = now + period;
            self.by_peer.retain(|_, path| {
                path.link != Link::Down || !path.held.is_empty() || now - path.used < 2 * period
            });
            self.passed.retain(|peer, _| self.by_peer.contains_key(peer));
            io.round_trips.sweep(now, now - period);
        }
        is_due
    }

    pub fn assert_invariants(&self) {
        assert_eq!(self.links, self.select(|path| path.link.counts()).len(), "links are counted");
        assert!(self.linked_peers().len() <= self.max_links, "links keep to their limit");
        let starts_on_a_link =
            |path: &Path| path.detour.as_ref().is_none_or(|detour| self.is_linked(detour.route[1]));
        assert!(
            self.select(|path| !starts_on_a_link(path)).is_empty(),
            "a detour starts on a link"
        );
    }
}
