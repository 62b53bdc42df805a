//! Every period and timeout of the protocol.
//!
//! They trade speed against traffic, and none bears on safety as long as a data folder is always
//! started with the same lease term. So the simulator draws them from its seed.
//!
//! Whatever waits on other peers is a time plus a number of round trips, as
//! [measured](crate::round_trips). The time covers their work, and the round trips cover the exchange
//! itself, a dial before it, and a packet or two that have to be sent again.

use std::time::Duration;

/// What a timing is for, which says how far it can stray from its default.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimingKind {
    /// How long to wait for another peer. It must stay well above a round trip.
    Timeout,
    /// A pause between steps, or between looks at something that is under way.
    Pace,
    /// How often to do upkeep that a healthy ring could do without.
    Upkeep,
}

macro_rules! timings {
    ($($(#[$doc:meta])* $name:ident: $kind:ident = $millis:literal $(+ $trips:literal trips)?,)*) => {
        /// One peer's periods and timeouts.
        #[derive(Clone, Debug)]
        pub struct Timings {
            $($(#[$doc])* pub $name: Duration,)*
        }

        impl Timings {
            /// The defaults, each passed through `adjust`.
            pub fn adjusted(mut adjust: impl FnMut(TimingKind, Duration) -> Duration) -> Timings {
                Timings { $($name: adjust(TimingKind::$kind, Duration::from_millis($millis)),)* }
            }

            /// What each grows by if a round trip takes a second.
            const GROWTH: Timings = Timings { $($name: Duration::from_secs(0 $(+ $trips)?),)* };

            /// These timings for peers that are this far away.
            pub(crate) fn stretched(&self, round_trip: Duration) -> Timings {
                Timings { $($name: self.stretch(|timings| timings.$name, round_trip),)* }
            }
        }
    };
}

impl Timings {
    /// The same for the one that `pick` names.
    pub(crate) fn stretch(&self, pick: fn(&Timings) -> Duration, round_trip: Duration) -> Duration {
        pick(self) + round_trip * pick(&Timings::GROWTH).as_secs() as u32
    }
}

impl Default for Timings {
    fn default() -> Timings {
        Timings::adjusted(|_, default| default)
    }
}

timings! {
    // Failure detection.

    /// How long a probed peer may stay silent.
    suspect_after: Timeout = 2000 + 5 trips,
    /// Between pings of a peer that some part waits on, and between those of the rotation.
    ping: Pace = 400,
    /// The least time in which the rotation pings all watched peers.
    rotation: Pace = 1000,
    /// A timer that fires this late shows that we, not the others, were stalled.
    own_stall: Timeout = 400,
    /// How long we remember a peer that is well, if no part watches it.
    remember_well: Timeout = 5000,
    /// The same for one that is not.
    remember_absent: Timeout = 120_000,

    // Links.

    /// How long a peer may be late with an answer before lookups go round it.
    late: Timeout = 400 + 2 trips,
    /// Between searches for a detour to a peer that is suspected.
    seek_lost: Pace = 4000 + 4 trips,
    /// Between tries to replace a detour with a link.
    redial: Pace = 3000 + 6 trips,
    /// How long a detour is kept with nothing sent on it.
    path_sweep: Upkeep = 60_000 + 12 trips,
    /// The same for a link.
    idle_link: Upkeep = 600_000 + 60 trips,

    // Chord.

    /// From a change of our nearest neighbours to the next round of stabilization.
    stabilize_soon: Pace = 10,
    /// Between rounds while the lists change.
    stabilize_fastest: Pace = 200 + 2 trips,
    /// Between rounds at rest.
    stabilize_slowest: Upkeep = 30_000,
    /// How long a notification may go unanswered.
    notify: Timeout = 1000 + 6 trips,
    /// How long the lists may settle before fingers are looked up again.
    fingers_settle: Pace = 500,
    /// Between lookups of all tuned fingers.
    fix_fingers: Upkeep = 180_000,
    /// The same for textbook fingers, which nothing else corrects.
    fix_textbook_fingers: Upkeep = 30_000,
    /// How long the next hop has to take a lookup.
    hop: Timeout = 500 + 4 trips,
    /// How long after its first hop was taken a lookup counts as lost.
    lookup: Timeout = 6000 + 12 trips,
    /// Until a lost neighbour is first tried again.
    lost_probe_first: Pace = 250,
    /// The most between tries of lost neighbours.
    lost_probe_slowest: Pace = 2000,

    // Joining and departing.

    /// How long a joiner queues before it goes ahead.
    join_queue: Timeout = 100_000 + 100 trips,
    /// How often a queued joiner asks again.
    join_queue_poll: Pace = 1000,
    /// How long the queue waits for one joiner to choose.
    join_choice: Timeout = 2000 + 12 trips,
    /// How long a joiner waits for the stragglers of a sample.
    join_sample: Timeout = 1500 + 8 trips,
    /// How long one of a joiner's lookups may take.
    join_lookup: Timeout = 2000 + 12 trips,
    /// Until a joiner repeats a lookup that found no way in.
    join_lookup_pause: Pace = 200,
    /// A returning member waits this long for the ring. After that, the others may be waiting too.
    rejoin: Timeout = 700 + 8 trips,
    /// How long a restarted peer waits for those that are down, since they may be starting too.
    roll_call: Timeout = 1000,
    /// Between a departing peer's looks at what still needs it.
    departure_poll: Pace = 10,
    /// A peer that cannot step out of its views in this time exits as if it had crashed.
    stop: Timeout = 4000 + 12 trips,
    /// How long a departing peer waits for its goodbye to be confirmed.
    goodbye: Timeout = 2000 + 4 trips,
    /// How long it stays after that, since a confirmation can overtake a large request.
    linger: Timeout = 200 + 2 trips,
    /// How long a leaver may find no successor before it concludes that it is the last.
    alone: Timeout = 1000 + 6 trips,

    // Views.

    /// How long a read lease lasts for its holder, among replicas that are near each other.
    lease: Timeout = 1000,
    /// How long after its last read a replica that is far from the others keeps its lease.
    keep_lease: Upkeep = 60_000,
    /// Until a request for a lease is repeated.
    lease_retry: Pace = 300 + 2 trips,
    /// Chord's changes come in bursts. Replication hears of a burst once, after this long.
    placement_delay: Pace = 10,
    /// The most between lookups of a range that is in another peer's sector.
    placement_lookup: Pace = 1000 + 4 trips,
    /// How long a returning replica has to show up in Chord's lists.
    return_grace: Timeout = 3000 + 12 trips,
    /// How long a drain waits for a follower that neither answers nor is suspected.
    drain: Timeout = 1000 + 6 trips,
    /// Between its looks for signs of life from the next view.
    drain_poll: Pace = 2,
    /// Until an owner first tells a view again to voters that have not confirmed it.
    inform: Pace = 200 + 2 trips,
    /// How long the first round of Paxos may take. It doubles, up to ten times as much.
    ballot: Timeout = 400 + 4 trips,
    /// Replicas take over one after another, so that they rarely compete.
    takeover_stagger: Pace = 150 + 2 trips,
    /// The same for peers that restart a range in a ring that forgets.
    forget_stagger: Timeout = 400 + 4 trips,
    /// Until a peer first asks a view's owner whether the view is current.
    view_check_first: Pace = 20,
    /// How long the owner may leave that unanswered before the other voters are asked.
    view_check: Timeout = 250 + 3 trips,
    /// The most between checks while something is left to ask.
    view_check_busy: Pace = 2000 + 2 trips,
    /// Between checks of a view that needs nothing.
    view_check_at_rest: Upkeep = 60_000,
    /// Between looks for views to coalesce, and how long such a view must have lasted.
    tidy: Pace = 1000 + 2 trips,

    // Copies.

    /// How long a feed may stall before its follower is probed.
    feed_probe: Timeout = 300,
    /// How long it may stall before its follower is asked whether something is lost. It doubles.
    feed_first: Timeout = 700 + 4 trips,
    /// The most that it doubles to.
    feed_longest: Timeout = 8000 + 8 trips,
    /// A follower that answers pings but has stored nothing for this long is treated as absent.
    feed_stuck: Timeout = 15_000 + 12 trips,
    /// How often a full learner is asked whether it has room.
    full_poll: Pace = 1000,
    /// Between looks at a link that has too many copies on their way.
    backlog_poll: Pace = 5,
    /// Between looks at a journal that has no room for expiries.
    journal_poll: Pace = 10,
    /// Between a peer's batches of expiries, while requests come.
    chore_turn: Pace = 25,
    /// Until the followers of a view with no writes are told that it has started.
    quiet_view: Upkeep = 2000,
    /// Between comparisons of a range's replicas.
    scrub: Upkeep = 300_000,
    /// Between the steps in which an unneeded copy is deleted.
    discard: Pace = 2,
    /// Until a chunk of a merge is sent again.
    merge: Timeout = 500 + 4 trips,
    /// How long the revision of a group is kept once its last key has gone.
    empty_group: Upkeep = 600_000,
    /// Between saves of what need not be on disk at once.
    checkpoint: Upkeep = 5000,

    // The disk.

    /// Between looks at how long the disk takes.
    disk_look: Pace = 250,
    /// A disk that answers within this time is never sick.
    disk_slow: Timeout = 200,
    /// How long a disk must be far slower than the others' to count as sick, and not so to be well.
    disk_verdict: Timeout = 4000,
    /// A disk that has not answered for this long is in trouble, whatever the others do.
    disk_hung: Timeout = 10_000,
    /// Between writes that only test an idle disk, while some peer's is slow.
    disk_test: Pace = 500,

    // Requests.

    /// An owner that cannot serve a request within this time sends it back, not applied.
    hold: Timeout = 500 + 6 trips,
    /// Between looks at the requests that are under way, and the longest pause between two tries.
    request_sweep: Pace = 100,
    /// The pause between two tries starts here, and doubles with each setback.
    request_pause: Pace = 1,
    /// How long a request may go unanswered before its receiver is probed.
    request_probe: Timeout = 250,
    /// How long a read or a lookup may go unanswered before it is tried another way.
    request: Timeout = 1000 + 8 trips,
    /// A range that stays blocked for this long is not just restarting.
    refuse_after: Timeout = 3000 + 12 trips,
    /// How long past its deadline a write waits for the answer to its last sending.
    write_grace: Timeout = 750 + 6 trips,
    /// What an [elastic](crate::Timeout::Elastic) request may take on top of its timeout.
    request_allowance: Timeout = 0 + 12 trips,
    /// How long a peer waits for its part in a traced request to end.
    span: Timeout = 30_000 + 12 trips,
    /// How long a key counts as hot after a replica last said so.
    stays_hot: Upkeep = 2000,
    /// The counts of requested keys halve this often, so that they follow the present.
    hot_half_life: Pace = 10_000,
    /// Between renewals of a watch, which also find changes whose messages were lost.
    watch_renewal: Pace = 2000,
    /// How long a renewal may take, and how long a watcher that has not renewed is kept.
    watch: Timeout = 10_000 + 10 trips,
}
