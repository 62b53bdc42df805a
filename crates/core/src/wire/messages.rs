//! The messages between peers.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use itertools::Itertools;

use crate::{
    Answer, Change, Condition, Declined, Delta, Deltas, Epoch, Failure, Finger, GroupOp, GroupPage,
    Hop, Id, Lane, Leg, List, Listed, Listing, Lives, LookupResult, Lost, Message, Neighbourhood,
    Op, Outcome, Peer, Position, Presence, Profile, Query, Range, Record, RequestId, Roster,
    Sector, SentBy, Slowness, Span, SpanContext, Stamp, Step, Stored, Summary, TableEntry, Time,
    Transaction, Version, View, Write,
    charter::{Amendments, Charter, Denial, Grant, Name, Secret, Target},
    chord::{
        message::{self as chord, Lookup, Phase},
        position::Reach,
    },
    control::message as control,
    liveness::message::{self as liveness, Standing},
    message::Body,
    ops::{Cursor, Reply, Request, Response},
    paths::message::{self as paths, Cause, Relay},
    placement::message::{self as placement, Load},
    replication::{
        message::{
            self as replication, CopyState, Entry, GroupWrite, Item, Merge, Note, Overwrite,
            Progress, Watcher,
        },
        paxos::Ballot,
        view::Provenance,
    },
    report::{Detail, HotKey, RangeReport, RangesReport, Report, RoutingState, Serving, Transfer},
    spans::Tracing,
};

format_as!(
    Relay: (Vec<Peer>, Option<Lives>, Cause),
    |relay| (&relay.route, &relay.lives, relay.cause),
    |(route, lives, cause)| (route.len() > 1 && route.iter().all_unique()).then_some(Relay { route, lives, cause }).ok_or("a route needs two ends and no loop")
);

formats! {
    struct Message {
        body: Body,
        progress: Option<u64>,
        relay: Option<Box<Relay>>,
        tracing: Option<Box<Tracing>>,
    }
    enum Body {
        Liveness(liveness::Message),
        Chord(chord::Message),
        Placement(placement::Message),
        Replication(replication::Message),
        Request(Request),
        Response(Response),
        Control(control::Message),
        Path(paths::Message),
    }

    // Detours.
    enum paths::Message { Seek, Found, Refused(Stamp), Progress(Peer, Lane) }
    enum Lane { Small, Large, Background }
    enum Cause { Shortcut, NoRoom, LinkFailed, Returned(Peer) }

    // Traces.
    enum Tracing { Under(SpanContext), Returned(Vec<Span>) }
    struct SpanContext { trace: u128, parent: u64, is_followed: bool }
    struct Span {
        context: SpanContext,
        id: u64,
        peer: Peer,
        step: Step,
        target: Id,
        time: Duration,
        failed: bool,
    }
    enum Step { Get, Put, Delete, Ask, Proxy, Hop, Serve, Copy }

    // Failure detection.
    enum liveness::Message {
        Ping { standing: Standing, sent: Time },
        Pong { standing: Standing, serial: u64, echo: Time },
    }
    struct Standing { serial: u64, presence: Presence, disk_delay: Option<Duration>, charter: u64 }
    enum Presence { Present, Leaving, Left, Stopping, Stopped, Sick }

    // Chord.
    enum chord::Message {
        Notify { profile: Option<Arc<Profile>>, sent: Time },
        Notified { profile: Option<Arc<Profile>>, echo: Time },
        Stabilize { at: Id },
        Neighbours { at: Id, positions: Vec<Position> },
        Doubt(Peer),
        FindSuccessor(u64, Box<Lookup>),
        Taken(u64),
        Declined(u64),
        Successor(u64, Box<LookupResult>),
        NoPlace(u64),
        FixFinger(Id),
    }
    struct Position { id: Id, peer: Peer }
    struct Lookup {
        target: Id,
        request: Option<RequestId>,
        reply_to: Peer,
        reply_nonce: u64,
        start: Option<Peer>,
        aimed_at: Option<Id>,
        phase: Phase,
        traced: bool,
        for_finger: bool,
        hops: u8,
        timeouts: u8,
        trail: Vec<Peer>,
        payload: Option<Bytes>,
    }
    enum Phase { Approaching, Closing }
    struct LookupResult {
        start: Peer,
        owner: Position,
        sector: Sector,
        successors: Vec<Peer>,
        hops: u8,
        timeouts: u8,
        path: Vec<Hop>,
        window: Vec<Position>,
    }
    struct Hop { from: Id, to: Position, by: TableEntry, time: Duration, timed_out: Vec<Peer> }
    enum TableEntry { Successor(usize), Predecessor(usize), Finger(f64), FreeFinger }

    // Placement.
    enum placement::Message { Enqueue, QueueAt(Peer), GoAhead, Finished, Weigh, Load(Load) }
    struct Load { share: f64, weight: f64 }

    // Replication.
    enum replication::Message {
        Tell(View),
        Check(View, u64),
        Prepare(View, Ballot),
        Accept(Vec<View>, Ballot, Arc<Roster>),
        Open(View, u64),
        Merge(View, Box<Merge>),
        About(Id, Note),
    }
    enum Note {
        Checked { nonce: u64, release: bool },
        Promise(Ballot, Option<(Ballot, Arc<Roster>)>),
        Accepted(Ballot),
        Outvoted(Ballot),
        Opened { nonce: u64, token: u64, copy: Box<CopyState> },
        Entry { token: u64, entry: Entry },
        Stored { token: u64, index: u64, seq: u64, full: bool },
        Differs { token: u64, parts: Vec<(Range, Summary)> },
        Ttls { token: u64, sooner: Vec<(Id, Duration)> },
        Closed { token: u64 },
        Synced { nonce: u64, seq: u64 },
        AskLease { range: Range, epoch: Epoch, nonce: u64, term: Duration },
        Lease { nonce: u64, term: Duration },
        Merged { nonce: u64 },
        Nudge { token: u64, index: u64 },
    }
    struct CopyState { summary: Summary, applied: Version, full: bool, late: bool }
    struct Entry { index: u64, progress: Progress, completes: bool, item: Item }
    struct Progress { seq: u64, committed: Option<u64> }
    enum Item {
        Write(Overwrite),
        Compare(Vec<(Range, Summary)>),
        Replace(Range, Vec<Stored>),
        Ttls { range: Range, ttls: Vec<(Id, Duration)>, late: bool },
        CaughtUp(Version),
        Watchers(Id, Vec<Watcher>),
        Lease { nonce: u64, term: Duration },
        Seal,
        Poll,
        Group(Arc<GroupWrite>),
    }
    struct Overwrite { id: Id, stored: Option<Stored>, replaced: Summary }
    struct GroupWrite { from: Version, deleted: Vec<Bytes>, writes: Vec<Overwrite> }
    struct Watcher { peer: Peer, watch: RequestId, cursor: Cursor, #[serde(skip)] expires: Option<Time> }
    struct Merge { nonce: u64, source: Provenance, upto: Id, records: Vec<Stored> }
    struct Provenance { roster: Arc<Roster>, seen: Version }

    // Requests.
    struct Request { id: RequestId, target: Id, assumed: Epoch, op: Op, name: Option<Box<Name>> }
    enum Name { Key(Bytes), Group(Bytes) }
    struct Target { id: Id, name: Option<Box<Name>> }
    enum Op {
        Get,
        GetStale,
        Write(Write),
        Locate,
        List(Box<List>),
        Watch(RequestId, Option<Version>),
        Call(Box<(Bytes, Bytes)>),
        Touch(Duration, Condition),
        Unwatch(RequestId),
        Group(Box<GroupOp>),
    }
    struct Write { stored: Option<Stored>, condition: Condition, keeps_ttl: bool }
    enum Condition { Always, Absent, Present, Version(Version) }
    struct List { last: Id, prefix: Bytes, wanted: Listed }
    enum Listed { Keys, Entries, Groups, StaleEntries, StaleMembers }
    enum Response { Reply(RequestId, Reply), Changed(RequestId, Box<Change>), Renew(RequestId), Working }
    enum Reply {
        Done { outcome: Outcome, view: Option<View>, hot: bool },
        Moved(View),
        Retry,
        Blocked(Vec<Peer>),
        NoView,
        Full,
        NoHandler,
        Lost,
        Denied(Denial),
    }
    enum Outcome {
        Value(Option<Stored>),
        Written { version: Version, copies: usize },
        Unmet { current: Option<Version> },
        Located { view: View, route: Vec<Leg> },
        Page { records: Vec<Stored>, next: Option<Id> },
        Watching(Box<Change>),
        Answer(Bytes),
        UnmetAt { id: Id, current: Option<Version> },
        GroupPage(GroupPage),
        Deltas(Deltas),
        Declined(Declined),
    }
    struct Leg { to: Peer, by: SentBy, time: Duration }
    enum SentBy { Lookup, Cache, Redirect }
    struct Change { cursor: Cursor, at: Version, record: Option<Record>, delta: Option<Arc<Delta>> }
    struct Cursor { stream: u64, count: u64 }

    // Groups.
    enum GroupOp { Commit(Transaction), List(Listing), Since(Version) }
    struct Transaction { group: Bytes, checks: Vec<(Id, Condition)>, writes: Vec<(Id, Write)> }
    struct Listing {
        prefix: Bytes,
        after: Option<(Version, Bytes)>,
        limit: Option<usize>,
        values: bool,
    }
    struct GroupPage { revision: Version, records: Vec<Stored>, has_more: bool }
    struct Delta { from: Version, to: Version, put: Vec<Stored>, deleted: Vec<Bytes> }
    struct Deltas { deltas: Vec<Arc<Delta>>, has_more: bool }
    enum Declined { GroupFull, RevisionGone, NameTaken, Malformed }

    // Operators' tools.
    enum control::Message { Query(RequestId, Box<Query>), Answer(RequestId, Answer), Charter(Arc<Charter>) }
    enum Query {
        Report(Detail),
        Run(Target, Op, Duration),
        Reserve(Duration),
        Found,
        Leave,
        Dismiss(Vec<Peer>),
        Restart(Vec<(Range, Epoch)>),
        Reposition(Option<f64>, usize),
        LimitTransfers(Option<u64>),
        CutOff(Vec<Peer>),
        Slow(Slowness),
        FoundTogether(u32, u32, Vec<(Peer, Vec<Id>)>),
        ReportWithin(Detail, Grant),
        Token(Secret),
        Charter,
        Amend(Arc<Charter>),
        Stop,
    }
    struct Slowness { delay: Duration, rate: Option<u64>, disk: Duration }
    enum Detail { Totals, Ranges, Full }
    enum Answer {
        Report(Box<Report>),
        Ran(Box<Result<Outcome, Failure>>),
        Agreed,
        Refused,
        Denied(Denial),
        Grant(Grant),
        Charter(Arc<Charter>),
    }
    enum Failure { NoRing, Blocked(Vec<Peer>), NoView, Full, NoHandler, TimedOut, Unknown, NotFounded, Denied(Denial) }
    struct Report {
        peer: Peer,
        presence: Presence,
        ready: bool,
        stored: Summary,
        disk_use: u64,
        routing: RoutingState,
        data: RangesReport,
        relayed: Vec<(Peer, Peer)>,
        amendments: Amendments,
    }
    struct RoutingState {
        profile: Option<Arc<Profile>>,
        placing: bool,
        neighbourhoods: Vec<Neighbourhood>,
        fingers: Vec<Finger>,
        known_peers: usize,
        lookups_by_hops: [u64; 12],
        lost: Vec<Lost>,
    }
    struct Neighbourhood {
        id: Id,
        predecessors: Vec<Position>,
        successors: Vec<Position>,
        beyond: Vec<Position>,
        #[serde(skip)]
        reach: Option<Reach>,
    }
    struct Finger { from: Id, target: Id, turns: f64, position: Option<Position> }
    struct Lost { peer: Peer, profile: Option<Arc<Profile>> }
    struct RangesReport {
        ranges: Vec<RangeReport>,
        requests: u64,
        request_rate: f64,
        hottest: Vec<HotKey>,
        transfer_rate: Option<u64>,
        transferred: u64,
    }
    struct RangeReport {
        view: View,
        copy: Option<Epoch>,
        summary: Option<Summary>,
        serving: Serving,
        blocked: bool,
        has_voted: bool,
        released: bool,
        transfers: Vec<Transfer>,
    }
    enum Serving { No, Paused, Adjusting, AtRest }
    struct Transfer { to: Peer, sent: u64, total: u64 }
    struct HotKey { id: Id, key: Option<Vec<u8>>, rate: f64 }
}
