//! Chord alone, on the ring of the paper's figures: ids of six bits, and no layer above.

use std::{collections::BTreeMap, time::Duration};

use super::{
    Chord, Event, Options,
    position::{Neighbourhood, Position, Profile},
    ring::ListExtension,
};
use crate::{
    Id, Output, Peer, Settings, Time, Timings, Zone, io::Io, liveness::Liveness, message::Body,
};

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
struct Nodes(BTreeMap<u64, Node>, Time);

impl Nodes {
    fn of_the_figure() -> Nodes {
        let mut nodes = Nodes::default();
        for number in FIGURE {
            nodes.add(number);
        }
        nodes.run_for(Duration::from_secs(60));
        nodes
    }

    fn add(&mut self, number: u64) {
        let settings = Settings { successors: 1, ..Settings::textbook() };
        let mut io = Io::new(peer(number), settings, Timings::default(), number, self.1);
        let liveness = Liveness::new(io.me, 0, io.now);
        let mut chord = Chord::new(&io, Box::new(PlainLists));
        let profile =
            Profile { serial: 0, positions: vec![id(number)], weight: 1.0, replaces: None };
        match self.0.keys().next() {
            None => chord.create(&mut io, &liveness, profile),
            Some(&member) => {
                chord.on_contact(&mut io, &liveness, peer(member));
                chord.join(&mut io, &liveness, profile);
            }
        }
        self.0.insert(number, Node { io, liveness, chord });
        self.deliver();
    }

    fn deliver(&mut self) {
        let sent = |node: &mut Node| Some((node.io.me, node.io.outputs.pop_front()?));
        while let Some((from, Output::Send(to, message))) = self.0.values_mut().find_map(sent) {
            let Body::Chord(message) = message.body else { panic!("not Chord's: {message}") };
            let Node { io, liveness, chord } = self.0.get_mut(&to.incarnation()).unwrap();
            chord.on_message(io, liveness, from, message);
        }
    }

    fn run_for(&mut self, time: Duration) {
        let end = self.1 + time;
        while self.1 < end {
            self.1 = self.0.values().map(|node| node.chord.deadline()).fold(end, Time::min);
            for Node { io, liveness, chord } in self.0.values_mut() {
                io.now = self.1;
                chord.on_timeout(io, liveness);
            }
            self.deliver();
        }
    }

    fn path(&mut self, from: u64, target: u64) -> Vec<u64> {
        let Node { io, liveness, chord } = self.0.get_mut(&from).unwrap();
        chord.look_up(io, liveness, (), id(target), Options { traced: true, ..Options::default() });
        self.deliver();
        let chord = &mut self.0.get_mut(&from).unwrap().chord;
        let result = std::iter::from_fn(|| chord.poll_event()).find_map(|event| match event {
            Event::LookedUp((), _, result) => result,
            _ => None,
        });
        result.unwrap().path.iter().map(|hop| hop.to.peer.incarnation()).collect()
    }

    fn successor_and_predecessor(&self, of: u64) -> [u64; 2] {
        let lists = &self.0[&of].chord.ring().neighbourhoods()[0];
        lists.nearest().map(|position| position.unwrap().peer.incarnation())
    }
}

#[test]
fn node_8_has_the_papers_finger_table() {
    let nodes = Nodes::of_the_figure();
    let fingers = nodes.0[&8].chord.state(true).fingers;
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
    nodes.add(26);
    let lists = [21, 26, 32].map(|number| nodes.successor_and_predecessor(number));
    assert_eq!(lists, [[26, 14], [32, 21], [38, 26]]);
    assert_eq!(nodes.path(42, 24).last(), Some(&26));
}
