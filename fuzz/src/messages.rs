//! Feeds the cores of a small simulated ring well-formed messages in any order.
//!
//! A message made up from nothing would seldom name a real view or nonce. So most are ones that
//! the ring itself has sent, edited, and delivered again between any two peers.

use std::time::Duration;

use arbitrary::{Arbitrary, Unstructured};
use chordial_core::{
    Condition, Core, Grant, GroupOp, Id, List, Message, Op, Peer, Positions, Query, Record, Rights,
    Setting, Settings, Stored, Write, Zone,
    charter::{Amendments, Charter},
    report::Detail,
    wire,
};
use chordial_sim::{Crash, Host, HostSpec, Latency, Network, World};

const GUEST: Peer = Peer::new(1000, Zone::NONE);
const MAX_HOSTS: usize = 5;
const MAX_STEPS: usize = 40;
const MAX_SWEEP: usize = 128;
const TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Arbitrary, Debug)]
enum Step {
    /// Counted back from the latest message. With no `to`, it goes the way that it first went.
    Replay {
        age: u16,
        edit: Option<(u16, Number)>,
        to: Option<u8>,
    },
    /// Replays a message many times, with the number in another place each time.
    Sweep {
        age: u16,
        number: Number,
    },
    /// The same for one of the latest, whose conversation is still going on.
    Echo {
        age: u8,
        number: Number,
    },
    /// Any start of these bytes that is a message.
    Forge {
        bytes: [u8; 32],
        to: u8,
    },
    Wait {
        hundredths: u8,
    },
    Put {
        key: u8,
        expires: bool,
    },
    Read {
        key: u8,
    },
    Watch {
        key: u8,
    },
    Ask {
        query: u8,
        to: u8,
    },
    Split,
    Heal,
    /// Crashes the host, or starts it again.
    Toggle,
    Stop,
    Join,
}

/// What takes the place of one byte. Numbers vary in length, so no other byte would make it huge.
#[derive(Arbitrary, Clone, Copy, Debug)]
enum Number {
    Small(u8),
    Any(u64),
    Largest32,
    Largest64,
}

impl Number {
    fn put_in(self, bytes: &[u8], at: usize) -> Vec<u8> {
        let number = match self {
            Number::Small(number) => u64::from(number % 16),
            Number::Any(number) => number,
            Number::Largest32 => u32::MAX.into(),
            Number::Largest64 => u64::MAX,
        };
        let at = at % bytes.len();
        [&bytes[..at], &wire::encode(&number), &bytes[at + 1..]].concat()
    }
}

struct Ring {
    world: World,
    hosts: Vec<Host>,
    delivered: usize,
}

/// Takes `input` as a script, and returns how many messages of its own that delivered.
pub fn messages(input: &[u8]) -> usize {
    let mut ring = Ring::new();
    let mut input = Unstructured::new(input);
    for _ in 0..MAX_STEPS {
        let Ok((host, step)) = input.arbitrary() else { break };
        ring.run(ring.host(host), step);
        ring.world.run_for(Duration::from_micros(300));
        if input.is_empty() {
            break;
        }
    }
    ring.world.run_for(Duration::from_millis(1500));
    assert!(ring.world.messages < 1_000_000, "a storm of messages");
    ring.world.assert_invariants();
    // Operators' tools work on whatever the peers then report.
    ring.world.survey(Detail::Full).faults().for_each(drop);
    ring.delivered
}

/// What only a member or an admin may change.
fn footprint(core: &Core, with_votes: bool) -> impl PartialEq + std::fmt::Debug + use<> {
    let report = core.report(if with_votes { Detail::Ranges } else { Detail::Totals });
    let ranges: Vec<_> = report
        .data
        .ranges
        .into_iter()
        .map(|held| (held.view, held.has_voted, held.released))
        .collect();
    (
        ranges,
        report.stored,
        report.presence,
        report.routing.profile,
        report.data.transfer_rate,
        core.charter_digest(),
    )
}

fn spec(positions: Positions) -> HostSpec {
    HostSpec { disk: Some(Duration::from_micros(200)), positions, ..HostSpec::default() }
}

impl Ring {
    fn new() -> Ring {
        let settings =
            Settings { positions: 1, repair_delay: Duration::ZERO, ..Settings::default() };
        let mut world =
            World::new(1, settings, Network::new(Latency::Fixed(Duration::from_micros(300))));
        world.recording = Some(Vec::new());
        let founder = world.found(spec(Positions::Random));
        let mut ring = Ring { world, hosts: vec![founder], delivered: 0 };
        for key in 0..12 {
            ring.run(founder, Step::Put { key, expires: false });
        }
        for _ in 0..2 {
            ring.hosts.push(ring.world.join(spec(Positions::Random), &[founder]));
        }
        ring.world.run_for(Duration::from_millis(100));
        ring
    }

    fn host(&self, number: u8) -> Host {
        self.hosts[usize::from(number) % self.hosts.len()]
    }

    fn run(&mut self, host: Host, step: Step) {
        match step {
            Step::Replay { age, edit, to } => {
                let (from, first_to, bytes) = self.sent(age.into());
                let (from, to) = to.map_or((from, first_to), |to| (host, self.host(to)));
                let edited = edit.map(|(at, number)| number.put_in(&bytes, at.into()));
                self.deliver(from, to, &edited.unwrap_or(bytes));
            }
            Step::Sweep { age, number } => self.sweep(age.into(), number),
            Step::Echo { age, number } => self.sweep(usize::from(age % 16), number),
            Step::Forge { bytes, to } => {
                for length in 1..=bytes.len() {
                    self.deliver(host, self.host(to), &bytes[..length]);
                }
            }
            Step::Wait { hundredths } => {
                self.world.run_for(Duration::from_millis(10) * hundredths.into());
            }
            Step::Put { key, expires } => {
                let put = |record| {
                    Write::new(
                        Some(Stored { record, ttl: expires.then_some(TIMEOUT) }),
                        Condition::Always,
                    )
                };
                self.request(host, key, Op::Write(put(Record::new(&[key], b"value"))));
                if key % 4 == 0 {
                    let group = chordial_core::Group::new(b"group").expect("a name");
                    let commit = chordial_core::Transaction::of(
                        &group,
                        group.id(&[key]),
                        put(group.record(&[key], b"value")),
                    );
                    let list = chordial_core::Listing { values: expires, ..Default::default() };
                    for op in [
                        GroupOp::Commit(commit),
                        GroupOp::List(list),
                        GroupOp::Since(Default::default()),
                    ] {
                        self.world.with(host, |core, now| {
                            core.request(now, group.head(), op.into(), TIMEOUT)
                        });
                    }
                }
            }
            Step::Read { key } => {
                let list = Op::List(Box::new(List {
                    last: Id::MAX,
                    prefix: "".into(),
                    wanted: chordial_core::Listed::Entries,
                }));
                let ops = [Op::Get, Op::GetStale, Op::Locate, list];
                self.request(host, key / 4, ops[usize::from(key % 4)].clone());
            }
            Step::Watch { key } => {
                _ = self.world.with(host, |core, now| core.watch(now, Id::of(&[key])));
            }
            Step::Ask { query, to } => self.ask(host, self.host(to), query),
            Step::Split => self.world.network.split(&[host], &self.hosts),
            Step::Heal => self.world.network.heal(),
            Step::Toggle if self.world.is_running(host) => self.world.crash(host, Crash::Process),
            Step::Toggle => _ = self.world.try_restart(host),
            Step::Stop => _ = self.world.with(host, |core, now| core.stop(now)),
            Step::Join if self.hosts.len() < MAX_HOSTS => {
                self.hosts.push(self.world.join(spec(Positions::Chosen), &[host]));
            }
            Step::Join => {}
        }
    }

    fn request(&mut self, host: Host, key: u8, op: Op) {
        self.world.with(host, |core, now| core.request(now, Id::of(&[key]), op, TIMEOUT));
    }

    fn ask(&mut self, host: Host, to: Host, query: u8) {
        let query = match query % 8 {
            0 => Query::Report(Detail::Full),
            1 => Query::Run(Id::MIN.into(), Op::Get, TIMEOUT),
            2 => Query::Leave,
            3 => Query::Dismiss(vec![self.world.peer(host)]),
            4 => Query::Restart(vec![(chordial_core::Range::ALL, Default::default())]),
            5 => Query::Reposition(Some(2.0), 1),
            6 => Query::LimitTransfers(Some(100)),
            _ => {
                let amendments =
                    Amendments::default().next(Setting::Replicas(usize::from(query / 8)));
                Query::Amend(Charter { amendments, ..Charter::default() }.into())
            }
        };
        let peer = self.world.peer(to);
        self.world.with(host, |core, now| core.query(now, peer, query, TIMEOUT));
    }

    fn sent(&self, age: usize) -> (Host, Host, Vec<u8>) {
        let sent = self.world.recording.as_ref().expect("it records");
        let (from, to, message) = &sent[sent.len() - 1 - age % sent.len()];
        (*from, *to, wire::encode(message))
    }

    /// From the end, where the contents are, so that the first copy to be taken is a changed one.
    fn sweep(&mut self, age: usize, number: Number) {
        let (from, to, bytes) = self.sent(age);
        for at in (0..bytes.len()).rev().take(MAX_SWEEP) {
            self.deliver(from, to, &number.put_in(&bytes, at));
        }
    }

    /// The same message from a client that may only read must change nothing that it could not have changed by waiting.
    fn deliver_as_guest(&mut self, to: Host, message: Message) {
        self.world.with(to, |core, now| {
            core.on_timeout(now);
            // A read may wake an owner, which then gets on with a change of view.
            let text = message.to_string();
            let may_wake =
                ["Request", "FindSuccessor", "Query"].iter().any(|kind| text.starts_with(kind));
            let before = footprint(core, !may_wake);
            core.on_guest_message(now, GUEST, &Grant::new(Rights::Read), message);
            assert_eq!(
                footprint(core, !may_wake),
                before,
                "a guest has changed something by {text}"
            );
        });
    }

    fn deliver(&mut self, from: Host, to: Host, bytes: &[u8]) {
        // No link leads from a peer to itself.
        if let Ok(message) = wire::decode::<Message>(bytes)
            && from != to
        {
            self.deliver_as_guest(to, message.clone());
            let from = self.world.peer(from);
            let delivered = self.world.with(to, |core, now| core.on_message(now, from, message));
            self.delivered += usize::from(delivered.is_some());
        }
    }
}
