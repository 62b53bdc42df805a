//! Writes down what happens in a world: the messages that are followed, and the changes they make.
//!
//! Peers appear by name, ids by their first two hex digits, and epochs by their number: `e3` is a
//! view of the first lineage, `e3'` one after a restart, and `e3.1` a write.

use std::{collections::BTreeMap, fmt::Write, sync::LazyLock, time::Duration};

use chordial_core::{Id, Position, Range, report::Detail};
use chordial_sim::{Host, World};
use itertools::Itertools;
use regex::{Captures, Regex};

static LONG_NAMES: LazyLock<Regex> = LazyLock::new(|| {
    let epoch = r"\b(?<generation>\w)-\w+-(?<epoch>\w+)(-(?<write>\w+))?";
    Regex::new(&format!(r"#(?<peer>\w+)|{epoch}|\b(?<id>[0-9a-f]{{2}})[0-9a-f]{{6}}\b")).unwrap()
});

#[derive(Default)]
pub struct Transcript {
    pub names: BTreeMap<Host, String>,
    /// Kinds of message, and `views` and `lists` for those changes.
    pub kinds: Vec<String>,
    /// If there are any, only ranges that hold one of them are followed.
    pub ids: Vec<Id>,
    /// Times count from here.
    pub start: Duration,
    facts: Vec<(Host, String)>,
    text: String,
}

impl Transcript {
    fn follows(&self, kind: &str, range: Option<Range>) -> bool {
        let is_in_view =
            |range: Range| self.ids.is_empty() || self.ids.iter().any(|&id| range.contains(id));
        self.kinds.iter().any(|followed| followed == kind) && range.is_none_or(is_in_view)
    }

    pub fn say(&mut self, world: &World, host: Host, what: &str) {
        let millis = (world.now() - self.start).as_millis();
        writeln!(self.text, "{millis:>5} ms  {:?} {what}", world.peer(host)).unwrap();
    }

    /// Notes what has been sent, and what has changed, since the last time.
    pub fn observe(&mut self, world: &mut World) {
        world.assert_invariants();
        let facts = self.facts(world);
        for (host, fact) in facts.iter().filter(|fact| !self.facts.contains(fact)).collect_vec() {
            self.say(world, *host, fact);
        }
        self.facts = facts;
        for (from, to, message) in world.recording.replace(Vec::new()).unwrap_or_default() {
            let text = message.to_string();
            if self.follows(text.split([' ', ':', ',']).next().unwrap(), message.range()) {
                self.say(world, from, &format!("→ {:?}  {text}", world.peer(to)));
            }
        }
    }

    /// Takes the present as known, so that only changes are noted.
    pub fn catch_up(&mut self, world: &World) {
        self.facts = self.facts(world);
    }

    /// Notes how things stand.
    pub fn recap(&mut self, world: &mut World) {
        self.facts.clear();
        self.observe(world);
    }

    fn facts(&self, world: &World) -> Vec<(Host, String)> {
        let list =
            |positions: &[Position]| positions.iter().map(|at| format!("{:?}", at.peer)).join(" ");
        let mut facts = Vec::new();
        for (peer, report) in world.survey(Detail::Ranges).reports {
            for home in report.routing.neighbourhoods.iter().filter(|_| self.follows("lists", None))
            {
                let (before, after) = (list(&home.predecessors), list(&home.successors));
                facts.push((
                    peer.into(),
                    format!("has predecessors [{before}], successors [{after}]"),
                ));
            }
            for held in report
                .data
                .ranges
                .iter()
                .filter(|held| self.follows("views", Some(held.view.range)))
            {
                facts.push((peer.into(), format!("holds {:?}", held.view)));
            }
        }
        facts
    }

    pub fn take(&mut self) -> String {
        let shorten = |found: &Captures| {
            let number = |name| usize::from_str_radix(&found[name], 16).unwrap();
            if found.name("peer").is_some() {
                self.names[&Host(number("peer"))].clone()
            } else if let Some(id) = found.name("id") {
                id.as_str().to_owned()
            } else {
                let write = found.name("write").map(|_| format!(".{}", number("write")));
                format!(
                    "e{}{}{}",
                    number("epoch"),
                    "'".repeat(number("generation")),
                    write.unwrap_or_default()
                )
            }
        };
        let text = LONG_NAMES.replace_all(&self.text, shorten).into_owned();
        self.text.clear();
        text
    }
}
