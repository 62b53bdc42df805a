//! Every period and timeout outside the core, which has [its own](chordial_core::Timings).

use std::time::Duration;

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

// Calls.

/// When a call that gets no further gives up, unless its handle says otherwise.
pub const CALL: Duration = ms(10_000);
/// What a query may take on top of that, since it can run a whole call at another peer.
pub const QUERY_GRACE: Duration = ms(2000);
/// A request that has queued for this long shows that the queue stands.
pub const STANDING_QUEUE: Duration = ms(1000);
/// The longest pause between two tries of an update.
pub const UPDATE_PAUSE: Duration = ms(50);
/// A trace of a blocked range is still worth having, so it waits only this long for the replicas.
pub const TRACE_REPLICAS: Duration = ms(1000);
/// Between looks at something that is under way in the ring.
pub const POLL: Duration = ms(25);
/// How long waiting nodes keep to one founder's choice, should its maker die.
pub const RESERVATION: Duration = ms(10_000);

// Announcements and locks.

/// The TTL of their keys, unless another is given.
pub const CLAIM: Duration = ms(10_000);
/// A shorter one would lapse whenever a peer or its holder paused.
pub const SHORTEST_CLAIM: Duration = ms(1000);
/// How long a node that stops tries to release them.
pub const RELEASE: Duration = ms(2000);
/// Between a holder's looks at the clock. Timers stand still while the machine is suspended.
pub const VIGIL: Duration = ms(100);

// Joining.

/// When a node gives up on its ring, unless its builder says otherwise.
pub const JOIN: Duration = ms(120_000);
/// When it warns that no member has answered. Over a far or narrow link, that takes seconds.
pub const SLOW_JOIN: Duration = ms(10_000);
/// Until the ticket's addresses are first dialled again. It doubles each time.
pub const REDIAL_FIRST: Duration = ms(100);
/// The most that it doubles to.
pub const REDIAL_SLOWEST: Duration = ms(2000);
/// Between a member's looks at whether it has lost all its links.
pub const ISOLATION_CHECK: Duration = ms(400);

// NAT.

/// How long a peer waits to be dialled back, before it takes itself for hidden. It doubles each time.
pub const DIAL_BACK: Duration = ms(1000);
/// The round trips that it waits on top of that.
pub const DIAL_BACK_TRIPS: u32 = 6;
/// Between a hidden peer's pings of its relays, and its looks at what else is due.
pub const REVIEW_REACH: Duration = ms(1000);
/// Between its tries of other peers, while it is short of a relay.
pub const SEEK_RELAY: Duration = ms(5000);
/// How long a circuit through one relay may take, before the next is tried beside it.
pub const NEXT_RELAY: Duration = ms(500);
/// From the first try to replace a circuit with a direct link to the second. It doubles each time.
pub const PUNCH_FIRST: Duration = ms(6000);
/// The most that it doubles to.
pub const PUNCH_SLOWEST: Duration = ms(600_000);
/// A circuit that comes up this soon after a direct link has merely crossed it, and does not mean that it is dead.
pub const FRESH_LINK: Duration = ms(3000);
/// How long a relay that has said that it will exit is believed.
pub const CLOSING: Duration = ms(10_000);

// Links.

/// For the first answer to a dial, and for a listener to report or to give up its port.
pub const CONNECT: Duration = ms(5000);
/// For a whole connection, with its encryption. Like the next, it allows for a lost packet on a link of 2 s.
pub const SECURE: Duration = ms(12_000);
/// For opening a stream, and again for admission.
pub const ADMISSION: Duration = ms(8000);
/// How long a connection lasts with no link on it.
pub const UNUSED_CONNECTION: Duration = ms(5000);
/// How long what we send may queue on a link's way.
pub const QUEUEING: Duration = ms(50);
/// A wildcard listener reports its interfaces one by one, with nothing to mark the last.
pub const INTERFACES: Duration = ms(30);
/// Between looks at a port that is being given up.
pub const PORT_POLL: Duration = ms(5);
/// How long messages wait for a peer that we cannot dial, and that may be about to dial us.
pub const WAIT_FOR_CALL: Duration = ms(3000);
/// A runtime that keeps up runs a woken task within this time.
pub const LONGEST_TURN: Duration = ms(200);
/// Between sweeps of contacts and links. Links introduce everyone afresh after each. A contact that
/// the core has no use for is kept for two, so a link never relies on one that was dropped.
pub const SWEEP: Duration = ms(120_000);

// Operating.

/// Between looks at what may be worth a line in the log.
pub const HEALTH: Duration = ms(1000);
/// The time in which only so many lines of one kind are logged.
pub const LOG_PERIOD: Duration = ms(10_000);
/// How long a change to the charter waits for the slowest disk, once another has it.
pub const AMENDMENT: Duration = ms(2000);
/// How long a peer that is being evicted has to step out by itself.
pub const EVICTION: Duration = ms(2000);
/// How long a client takes a peer's word on a token, and between looks at whether one has been revoked.
pub const TOKEN: Duration = ms(1000);

// The data folder.

/// Between looks at its size and its ticket file.
#[cfg(feature = "disk")]
pub const FOLDER_UPKEEP: Duration = ms(1000);
/// How long a read or a write may have taken, for a node that has ended still to wait for it.
#[cfg(feature = "disk")]
pub const LAST_WRITE: Duration = ms(10_000);
/// How long a node that starts waits for a command to finish its look at the folder's lock.
#[cfg(feature = "disk")]
pub const LOOK_AT_LOCK: Duration = ms(30_000);
