//! Which of a ring's links are not direct.

use chordial_core::{Peer, report::Report};
use serde::Serialize;

use super::snapshot::Ring;
use crate::Member;

/// A link that runs through a third peer.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Relayed {
    /// Its other end.
    pub peer: Member,
    /// That one's name.
    pub name: String,
    /// The peer that passes it on.
    pub through: Member,
    /// That one's name.
    pub through_name: String,
}

impl Relayed {
    /// Those in `report` whose ends `find` knows, by name.
    pub(super) fn all_in(report: &Report, find: impl Fn(Peer) -> Option<Member>) -> Vec<Relayed> {
        let named = |&(peer, through): &(Peer, Peer)| {
            let (peer, through) = (find(peer)?, find(through)?);
            Some(Relayed {
                name: peer.name.clone(),
                peer,
                through_name: through.name.clone(),
                through,
            })
        };
        let mut links: Vec<Relayed> = report.relayed.iter().filter_map(named).collect();
        links.sort_by(|a, b| a.name.cmp(&b.name));
        links
    }
}

impl Ring {
    /// Whether it is one failure from having no peer that all can dial.
    pub(super) fn reach_warning(&self) -> Option<String> {
        let answering = self.survey.reports.keys().map(|peer| &self.members[peer]);
        let (hidden, reachable): (Vec<&Member>, Vec<_>) =
            answering.partition(|member| member.is_hidden());
        let mend = "forward a port to another peer, or add one with a public address";
        match reachable[..] {
            _ if hidden.is_empty() => None,
            [] => Some(format!(
                "no peer can be dialled from everywhere, so links that break may not come back; {mend}"
            )),
            [only] => {
                Some(format!("the ring hangs on {only}, the only peer that all can dial; {mend}"))
            }
            _ => None,
        }
    }
}
