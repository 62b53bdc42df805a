//! Chord alone, on the ring of the paper's figures: ids of six bits, and no layer above.

use std::{collections::BTreeMap, time::Duration};

use super::{
    Chord, Event, Options,
    message::Message,
    position::{Neighbourhood, Position, Profile},
    ring::ListExtension,
};
use crate::{Id, Peer, Settings, Time, Timings, Zone, io::Io, liveness::Liveness, message::Body};

const FIGURE: [u64; 10] = [1, 8, 14, 21, 32, 38, 42, 48, 51, 56];

struct PlainLists;

impl ListExtension for PlainLists {
    fn is_in_use(&self) -> bool {
        false
    }

    fn pick(
        &self,
        _: &[Position],
        _: &mut dyn Iterator<Item = Position>,
        _: &mut dyn Iterator<Item = Peer>,
    ) -> Vec<Position> {
        Vec::new()
    }

    fn wants(&self, _: &Neighbourhood, _: Position) -> bool {
        false
    }
}

fn id(number: u64) -> Id {
    Id::from(u128::from(number) << 122)
}

fn peer(number: u64) -> Peer {
    Peer::new(number, Zone::NONE)
}

struct Node {
    io: Io,
    liveness: Liveness,
    chord: Chord<()>,
}

/// Messages take no time.
#[derive(Default)]
struct Nodes {
    by_number: BTreeMap<u64, Node>,
    now: Time,
    /// How many of the next lookups from a peer to one outside its ring are lost.
    lookups_to_lose: usize,
}

impl Nodes {
    fn of_the_figure() -> Nodes {
        let mut nodes = Nodes::default();
        nodes.add_ring(&FIGURE);
        nodes.run_for(Duration::from_secs(60));
        nodes
    }

    fn add_ring(&mut self, numbers: &[u64]) {
        self.add(numbers[0], None);
        for &number in &numbers[1..] {
            self.add(number, Some(numbers[0]));
        }
    }

    fn add(&mut self, number: u64, through: Option<u64>) {
        let settings = Settings { successors: 1, ..Settings::textbook() };
        let mut io = Io::new(peer(number), settings, Timings::default(), number, self.now);
        let liveness = Liveness::new(io.me, 0, io.now);
        let mut chord = Chord::new(&io, Box::new(PlainLists));
        let profile =
            Profile { serial: 0, positions: vec![id(number)], weight: 1.0, replaces: None };
        match through {
            None => chord.create(&mut io, &liveness, profile),
            Some(member) => {
                chord.on_contact(&mut io, &liveness, peer(member));
                chord.join(&mut io, &liveness, profile);
            }
        }
        self.by_number.insert(number, Node { io, liveness, chord });
        self.deliver();
    }

    fn deliver(&mut self) {
        let sent = |node: &mut Node| Some((node.io.me, node.io.outbox.pop_front()?));
        while let Some((from, (to, message))) = self.by_number.values_mut().find_map(sent) {
            let Body::Chord(message) = message.body else { panic!("not Chord's: {message}") };
            if matches!(&message, Message::FindSuccessor(_, lookup) if lookup.start.is_none())
                && self.lookups_to_lose > 0
            {
                self.lookups_to_lose -= 1;
                continue;
            }
            let Node { io, liveness, chord } = self.by_number.get_mut(&to.incarnation()).unwrap();
            chord.on_message(io, liveness, from, message);
        }
    }

    fn run_for(&mut self, time: Duration) {
        let end = self.now + time;
        while self.now < end {
            self.now =
                self.by_number.values().map(|node| node.chord.deadline()).fold(end, Time::min);
            for Node { io, liveness, chord } in self.by_number.values_mut() {
                io.now = self.now;
                chord.on_timeout(io, liveness);
            }
            self.deliver();
        }
    }

    fn path(&mut self, from: u64, target: u64) -> Vec<u64> {
        let Node { io, liveness, chord } = self.by_number.get_mut(&from).unwrap();
        chord.look_up(io, liveness, (), id(target), Options { traced: true, ..Options::default() });
        self.deliver();
        let chord = &mut self.by_number.get_mut(&from).unwrap().chord;
        let result = std::iter::from_fn(|| chord.poll_event()).find_map(|event| match event {
            Event::LookedUp((), _, result) => result,
            _ => None,
        });
        result.unwrap().path.iter().map(|hop| hop.to.peer.incarnation()).collect()
    }

    fn successor_and_predecessor(&self, of: u64) -> [u64; 2] {
        let lists = &self.by_number[&of].chord.ring().neighbourhoods()[0];
        lists.nearest().map(|position| position.unwrap().peer.incarnation())
    }
}

#[test]
fn node_8_has_the_papers_finger_table() {
    let nodes = Nodes::of_the_figure();
    let fingers = nodes.by_number[&8].chord.state(true).fingers;
    let finger = |offset: u64| fingers.iter().find(|finger| finger.target == id(8 + offset));
    let table = [1, 2, 4, 8, 16, 32].map(|offset| finger(offset).unwrap().position.unwrap().peer);
    assert_eq!(table, [14, 14, 14, 21, 32, 42].map(peer));
}

#[test]
fn a_lookup_of_54_from_node_8_takes_the_papers_path() {
    assert_eq!(Nodes::of_the_figure().path(8, 54), [42, 51, 56]);
}

#[test]
fn node_26_is_known_to_its_neighbours_as_soon_as_it_has_joined() {
    let mut nodes = Nodes::of_the_figure();
    nodes.add(26, Some(1));
    let lists = [21, 26, 32].map(|number| nodes.successor_and_predecessor(number));
    assert_eq!(lists, [[26, 14], [32, 21], [38, 26]]);
    assert_eq!(nodes.path(42, 24).last(), Some(&26));
}

#[test]
fn two_rings_merge_through_one_far_peer_although_the_first_lookup_through_it_is_lost() {
    let mut nodes = Nodes::default();
    nodes.add_ring(&[1, 14, 32, 42, 51]);
    nodes.add_ring(&[8, 21, 38, 48, 56]);
    nodes.lookups_to_lose = 1;
    let Node { io, liveness, chord } = nodes.by_number.get_mut(&1).unwrap();
    chord.on_contact(io, liveness, peer(38));
    nodes.run_for(Duration::from_secs(120));

    assert_eq!(nodes.lookups_to_lose, 0);
    let successors = FIGURE.map(|number| nodes.successor_and_predecessor(number)[0]);
    assert_eq!(successors, [8, 14, 21, 32, 38, 42, 48, 51, 56, 1]);
}
