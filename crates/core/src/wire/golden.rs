//! One of each message and stored row, against the bytes in `golden.hex`.
//!
//! Lines of that file are only ever added. If one stops matching, peers of two releases no longer
//! understand each other. Neighbouring fields have different values, so that a swap shows.

use std::{sync::Arc, time::Duration};

use itertools::Itertools;
use serde::{Serialize, de::DeserializeOwned};

use super::{Versions, decode, encode};
use crate::{
    charter::{Amendment, Amendments, Charter, Credential, NodeId, Rotation, Secret},
    chord::{
        self,
        message::{Lookup, Phase},
    },
    control,
    liveness::{self, message::Standing},
    lives::{Life, Seen},
    ops::{Cursor, Reply, Request, Response},
    placement::{self, message::Load},
    replication::{
        self,
        holding::Durable,
        message::{CopyState, Entry, GroupWrite, Item, Merge, Note, Overwrite, Progress, Watcher},
        paxos::{Ballot, Vote},
        view::{Ancestor, Provenance},
    },
    report::*,
    *,
};

const A: Peer = Peer::new(1, Zone::NONE);
const B: Peer = Peer::new(300, Zone(7));
const REQUEST: RequestId = RequestId(20);
const TIME: Duration = Duration::new(21, 22);
const BALLOT: Ballot = Ballot { round: 23, nonce: 24 };
const CURSOR: Cursor = Cursor { stream: 25, count: 26 };
const SUMMARY: Summary = Summary { keys: 27, bytes: 28, digest: 1 << 100 };
const STAMP: Stamp = Stamp { number: 29, life: Life { id: 30, progress: 31 } };

fn id(number: u128) -> Id {
    Id::from(number << 120 | 1)
}

fn range() -> Range {
    Range::from(id(2)..=id(3))
}

fn version() -> Version {
    "4-5-6-7".parse().unwrap()
}

fn stored() -> Stored {
    Stored { record: Record::new(b"k", b"value").with_stamp(version()), ttl: Some(TIME) }
}

fn member() -> Stored {
    Stored {
        record: Record::member(b"g", b"k", b"value").with_stamp(version()).touched(),
        ttl: None,
    }
}

fn delta() -> Arc<Delta> {
    Arc::new(Delta {
        from: Version::default(),
        to: version(),
        put: vec![member()],
        deleted: vec!["gone".into()],
    })
}

fn roster() -> Arc<Roster> {
    Arc::new(Roster {
        epoch: 8.into(),
        members: Members { replicas: vec![A], voters: vec![A, B], away: vec![B] },
        ancestors: vec![Ancestor { epoch: 9.into(), seen: version() }],
        leases_ended: true,
        given_up: Some(10.into()),
    })
}

fn view() -> View {
    View { range: range(), roster: roster() }
}

fn profile() -> Arc<Profile> {
    Arc::new(Profile { serial: 11, positions: vec![id(12)], weight: 1.5, replaces: Some(B) })
}

fn position(number: u128) -> Position {
    Position { id: id(number), peer: A }
}

fn change() -> Box<Change> {
    Box::new(Change {
        cursor: CURSOR,
        at: version(),
        record: Some(stored().record),
        delta: Some(delta()),
    })
}

fn chord_messages() -> Vec<chord::message::Message> {
    use chord::message::Message::*;
    let lookup = Lookup {
        target: id(1),
        request: Some(REQUEST),
        reply_to: A,
        reply_nonce: 2,
        start: Some(B),
        aimed_at: Some(id(3)),
        phase: Phase::Approaching,
        traced: true,
        for_finger: false,
        hops: 4,
        timeouts: 5,
        trail: vec![B, A],
        payload: Some("p".into()),
    };
    let entries = [
        TableEntry::Successor(1),
        TableEntry::Predecessor(2),
        TableEntry::Finger(0.25),
        TableEntry::FreeFinger,
    ];
    let result = LookupResult {
        start: B,
        owner: position(1),
        sector: Sector { after: id(2), upto: id(3) },
        successors: vec![B],
        hops: 4,
        timeouts: 5,
        path: entries
            .map(|by| Hop { from: id(8), to: position(6), by, time: TIME, timed_out: vec![B] })
            .into(),
        window: vec![position(7)],
    };
    vec![
        Notify { profile: Some(profile()), sent: Time(1) },
        Notified { profile: None, echo: Time(1) },
        Stabilize { at: id(1) },
        Neighbours { at: id(1), positions: vec![position(2)] },
        Doubt(B),
        FindSuccessor(6, Box::new(lookup)),
        Taken(1),
        Declined(1),
        Successor(8, Box::new(result)),
        NoPlace(1),
        FixFinger(id(1)),
    ]
}

fn replication_messages() -> Vec<replication::message::Message> {
    use replication::message::Message;
    let watcher = Watcher { peer: B, watch: REQUEST, cursor: CURSOR, expires: None };
    let items = [
        Item::Write(Overwrite {
            id: id(1),
            stored: Some(Stored { record: Record::tombstone(id(1)), ttl: None }),
            replaced: SUMMARY,
        }),
        Item::Compare(vec![(range(), SUMMARY)]),
        Item::Replace(range(), vec![stored()]),
        Item::Ttls { range: range(), ttls: vec![(id(1), TIME)], late: true },
        Item::CaughtUp(version()),
        Item::Watchers(id(1), vec![watcher]),
        Item::Lease { nonce: 1, term: TIME },
        Item::Seal,
        Item::Poll,
        Item::Group(Arc::new(GroupWrite {
            from: version(),
            deleted: vec!["gone".into()],
            writes: vec![Overwrite { id: id(1), stored: Some(member()), replaced: SUMMARY }],
        })),
    ];
    let progress = Progress { seq: 3, committed: Some(4) };
    let entries = items.map(|item| Note::Entry {
        token: 1,
        entry: Entry { index: 2, progress, completes: false, item },
    });
    let copy =
        Box::new(CopyState { summary: SUMMARY, applied: version(), full: true, late: false });
    let notes = [
        Note::Checked { nonce: 2, release: true },
        Note::Promise(BALLOT, Some((Ballot::default(), roster()))),
        Note::Accepted(BALLOT),
        Note::Outvoted(BALLOT),
        Note::Opened { nonce: 1, token: 2, copy },
        Note::Stored { token: 2, index: 3, seq: 4, full: true },
        Note::Differs { token: 2, parts: vec![(range(), SUMMARY)] },
        Note::Ttls { token: 2, sooner: vec![(id(1), TIME)] },
        Note::Closed { token: 1 },
        Note::Nudge { token: 1, index: 2 },
        Note::Synced { nonce: 1, seq: 2 },
        Note::AskLease { range: range(), epoch: 1.into(), nonce: 2, term: TIME },
        Note::Lease { nonce: 1, term: TIME },
        Note::Merged { nonce: 1 },
    ];
    let source = Provenance { roster: roster(), seen: version() };
    let merge = Box::new(Merge { nonce: 1, source, upto: id(2), records: vec![stored()] });
    let with_views = [
        Message::Tell(view()),
        Message::Check(view(), 1),
        Message::Prepare(view(), BALLOT),
        Message::Accept(vec![view()], BALLOT, roster()),
        Message::Open(view(), 1),
        Message::Merge(view(), merge),
    ];
    let notes = notes.into_iter().chain(entries).map(|note| Message::About(id(9), note));
    with_views.into_iter().chain(notes).collect()
}

fn requests() -> Vec<Request> {
    let conditions =
        [Condition::Always, Condition::Absent, Condition::Present, Condition::Version(version())];
    let writes = conditions.map(|condition| Op::Write(Write::new(Some(stored()), condition)));
    let others = [
        Op::Get,
        Op::GetStale,
        Op::Locate,
        Op::List(Box::new(List { last: id(1), prefix: "p".into(), wanted: Listed::Groups })),
        Op::Watch(RequestId(1), Some(version())),
        Op::Call(Box::new(("k".into(), "payload".into()))),
        Op::Touch(TIME, Condition::Present),
        Op::Unwatch(RequestId(1)),
        GroupOp::Commit(Transaction {
            group: "g".into(),
            checks: vec![(id(3), Condition::Absent)],
            writes: vec![(
                id(4),
                Write { keeps_ttl: true, ..Write::new(Some(member()), Condition::Always) },
            )],
        })
        .into(),
        GroupOp::List(Listing {
            prefix: "p".into(),
            after: Some((version(), "k".into())),
            limit: Some(9),
            values: true,
        })
        .into(),
        GroupOp::Since(version()).into(),
    ];
    let request = |op| Request {
        id: REQUEST,
        target: id(2),
        assumed: 3.into(),
        op,
        name: Some(Box::new(Name::Key("k".into()))),
    };
    writes.into_iter().chain(others).map(request).collect()
}

fn responses() -> Vec<Response> {
    let legs = [SentBy::Lookup, SentBy::Cache, SentBy::Redirect];
    let outcomes = [
        Outcome::Value(Some(stored())),
        Outcome::Written { version: version(), copies: 3 },
        Outcome::Unmet { current: Some(version()) },
        Outcome::Located {
            view: view(),
            route: legs.map(|by| Leg { to: B, by, time: TIME }).into(),
        },
        Outcome::Page { records: vec![stored()], next: Some(id(1)) },
        Outcome::Watching(change()),
        Outcome::Answer("answer".into()),
        Outcome::UnmetAt { id: id(1), current: Some(version()) },
        Outcome::GroupPage(GroupPage {
            revision: version(),
            records: vec![member()],
            has_more: true,
        }),
        Outcome::Deltas(Deltas { deltas: vec![delta()], has_more: false }),
        Outcome::Declined(Declined::GroupFull),
        Outcome::Declined(Declined::RevisionGone),
        Outcome::Declined(Declined::NameTaken),
        Outcome::Declined(Declined::Malformed),
    ];
    let done = outcomes.map(|outcome| Reply::Done { outcome, view: None, hot: true });
    let refusals = [
        Reply::Moved(view()),
        Reply::Retry,
        Reply::Blocked(vec![B]),
        Reply::NoView,
        Reply::Full,
        Reply::NoHandler,
        Reply::Lost,
        Reply::Denied(Denial::OutsidePrefix),
    ];
    let replies = done.into_iter().chain(refusals).map(|reply| reply.to(REQUEST));
    replies
        .chain([Response::Changed(REQUEST, change()), Response::Renew(REQUEST), Response::Working])
        .collect()
}

fn report() -> Report {
    let lists = Neighbourhood {
        id: id(1),
        predecessors: vec![position(2)],
        successors: vec![position(3)],
        beyond: vec![position(4)],
        reach: None,
    };
    let routing = RoutingState {
        profile: Some(profile()),
        placing: false,
        neighbourhoods: vec![lists],
        fingers: vec![Finger {
            from: id(5),
            target: id(6),
            turns: 0.5,
            position: Some(position(7)),
        }],
        known_peers: 8,
        lookups_by_hops: [9; 12],
        lost: vec![Lost { peer: B, profile: None }],
    };
    let held = |(place, serving)| RangeReport {
        view: view(),
        copy: Some(1.into()),
        summary: Some(SUMMARY),
        serving,
        blocked: place == 0,
        has_voted: place == 1,
        released: place == 2,
        transfers: vec![Transfer { to: B, sent: 2, total: 3 }],
    };
    let states = [Serving::No, Serving::Paused, Serving::Adjusting, Serving::AtRest];
    let data = RangesReport {
        ranges: states.into_iter().enumerate().map(held).collect(),
        requests: 4,
        request_rate: 2.5,
        hottest: vec![HotKey { id: id(5), key: Some(b"k".into()), rate: 3.5 }],
        transfer_rate: Some(6),
        transferred: 7,
    };
    Report {
        peer: B,
        presence: Presence::Present,
        ready: true,
        stored: SUMMARY,
        disk_use: 9,
        routing,
        data,
        relayed: vec![(A, B)],
        amendments: Amendments::default().next(Setting::Replicas(1)),
    }
}

fn charter() -> Charter {
    let nodes = || [NodeId([1; 32])].into();
    let grant = Grant::new(Rights::Read).within("p");
    let credential =
        Credential { is_revoked: true, name: "n".into(), is_token: false, grant, members: nodes() };
    let settings = [
        Setting::Replicas(2),
        Setting::RepairDelay(TIME),
        Setting::ForgetAfter(Some(TIME)),
        Setting::Throttle(Some(3)),
    ];
    Charter {
        credentials: [(Secret([2; 32]), credential)].into(),
        secrets: [(
            Secret([3; 32]),
            Rotation { generation: 4, spares_clients: true, vouched: nodes() },
        )]
        .into(),
        evicted: [(NodeId([5; 32]), B)].into(),
        amendments: Amendments(settings.map(|setting| Amendment { serial: 6, setting }).into()),
    }
}

fn control_messages() -> Vec<control::message::Message> {
    use control::message::Message;
    let queries = [
        Query::Report(Detail::Totals),
        Query::Report(Detail::Ranges),
        Query::Report(Detail::Full),
        Query::Run(
            Target { id: id(1), name: Some(Box::new(Name::Group("g".into()))) },
            Op::Get,
            TIME,
        ),
        Query::Reserve(TIME),
        Query::Found,
        Query::Leave,
        Query::Dismiss(vec![B]),
        Query::Restart(vec![(range(), 1.into())]),
        Query::Reposition(Some(0.5), 2),
        Query::LimitTransfers(Some(1)),
        Query::CutOff(vec![B]),
        Query::Slow(Slowness { delay: TIME, rate: Some(1), disk: Duration::ZERO }),
        Query::FoundTogether(1, 2, vec![(B, vec![id(3)])]),
        Query::ReportWithin(Detail::Full, Grant::ALL),
        Query::Token(Secret([1; 32])),
        Query::Charter,
        Query::Amend(Arc::default()),
        Query::Stop,
    ];
    let failures = [
        Failure::NoRing,
        Failure::Blocked(vec![B]),
        Failure::NoView,
        Failure::Full,
        Failure::NoHandler,
        Failure::TimedOut,
        Failure::Unknown,
        Failure::NotFounded,
        Failure::Denied(Denial::Revoked),
        Failure::Denied(Denial::Evicted),
    ];
    let ran = failures.map(Err).into_iter().chain([Ok(Outcome::Value(None))]);
    let answers = [
        Answer::Report(Box::new(report())),
        Answer::Agreed,
        Answer::Refused,
        Answer::Grant(Grant::ALL),
        Answer::Charter(Arc::default()),
    ];
    let answers =
        answers.into_iter().chain(Rights::ALL.map(|rights| Answer::Denied(Denial::Lacks(rights))));
    let answers = answers.chain(ran.map(|result| Answer::Ran(Box::new(result))));
    let queries = queries.into_iter().map(|query| Message::Query(REQUEST, Box::new(query)));
    queries
        .chain(answers.map(|answer| Message::Answer(REQUEST, answer)))
        .chain([Message::Charter(Arc::new(charter()))])
        .collect()
}

fn relayed() -> Vec<Message> {
    use paths::message::{Cause, Message::*, Relay};
    let causes = [Cause::Shortcut, Cause::NoRoom, Cause::LinkFailed, Cause::Returned(B)];
    let relayed = |(message, cause): (paths::message::Message, Cause)| {
        let relay = Relay { route: vec![A, B], lives: Some(Lives::default()), cause };
        Message { relay: Some(Box::new(relay)), ..message.into() }
    };
    [Seek, Found, Refused(STAMP), Progress(B, Lane::Large)]
        .into_iter()
        .zip(causes)
        .map(relayed)
        .collect()
}

fn traced() -> Vec<Message> {
    use Step::*;
    let context = SpanContext { trace: 1 << 100, parent: 2, is_followed: true };
    let span =
        |step| Span { context, id: 3, peer: B, step, target: id(4), time: TIME, failed: false };
    let spans = [Get, Put, Delete, Ask, Proxy, Hop, Serve, Copy].map(span).into();
    let carrying =
        |tracing| Message { tracing: Some(Box::new(tracing)), ..Response::Working.into() };
    [spans::Tracing::Under(context), spans::Tracing::Returned(spans)].map(carrying).into()
}

fn messages() -> Vec<Message> {
    use liveness::message::Message::{Ping, Pong};
    use placement::message::Message as Placing;
    fn wrapped(messages: impl IntoIterator<Item = impl Into<Message>>) -> Vec<Message> {
        messages.into_iter().map(|message| message.into().stamped(Some(40))).collect()
    }
    let standing = |presence| Standing { serial: 2, presence, disk_delay: Some(TIME), charter: 4 };
    let plans =
        [Presence::Leaving, Presence::Left, Presence::Stopping, Presence::Stopped, Presence::Sick];
    let load = Placing::Load(Load { share: 0.5, weight: 2.0 });
    [
        wrapped(plans.map(|plan| Ping { standing: standing(plan), sent: Time(70_000) })),
        wrapped([Pong { standing: standing(Presence::Present), serial: 3, echo: Time(4) }]),
        wrapped(chord_messages()),
        wrapped([Placing::Enqueue, Placing::QueueAt(B), Placing::GoAhead, Placing::Finished]),
        wrapped([Placing::Weigh, load]),
        wrapped(replication_messages()),
        wrapped(requests()),
        wrapped(responses()),
        wrapped(control_messages()),
        relayed(),
        traced(),
    ]
    .concat()
}

const SLOTS: [Slot; 18] = [
    Slot::Boots,
    Slot::Uptime,
    Slot::Profile,
    Slot::Contacts,
    Slot::Format1Holding(Id::MAX),
    Slot::Floor(Range::ALL),
    Slot::Segment(Id::MAX),
    Slot::Expiry(Id::MAX),
    Slot::Transport(1),
    Slot::Holding(Id::MAX),
    Slot::Applied(Id::MAX),
    Slot::Tombstone(Id::MAX),
    Slot::Lives,
    Slot::Progress,
    Slot::Witnessed(B),
    Slot::Ended,
    Slot::LongestLease,
    Slot::Charter,
];

/// In hex, once they have been seen to decode to the same.
fn lines<T: Serialize + DeserializeOwned>(values: impl IntoIterator<Item = T>) -> Vec<String> {
    let line = |value: T| {
        let bytes = encode(&value);
        assert_eq!(encode(&decode::<T>(&bytes).unwrap()), bytes);
        bytes.iter().map(|byte| format!("{byte:02x}")).join("")
    };
    values.into_iter().map(line).collect()
}

#[test]
fn every_message_and_row_keeps_its_bytes() {
    let vote = Vote { promised: BALLOT, accepted: Some((Ballot::default(), roster())) };
    let made = [
        lines(messages()),
        lines(SLOTS),
        lines([Durable { view: view(), vote, copy: Some(roster()) }]),
        lines([Seen::InMemory, Seen::InFolder(STAMP)]),
        lines([(A, Ending::Left), (B, Ending::Outdated)]),
        lines([Lives { dropped: 1, past: vec![STAMP.life], current: 2 }]),
        lines([Versions { oldest: 1, latest: 2 }]),
    ]
    .concat();
    for (number, lines) in (1..).zip(made.iter().zip_eq(include_str!("golden.hex").lines())) {
        assert_eq!(lines.0, lines.1, "line {number}");
    }
}
