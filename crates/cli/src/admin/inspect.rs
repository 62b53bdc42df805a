//! A peer's tables as text, in the form of the paper's figures.

use chordial::{
    Notation,
    ring::{Entry, FingerEntry, Inspection},
};

use crate::output::{self, list};

pub fn describe(inspection: &Inspection, notation: Notation) -> String {
    let Inspection { peer, known_peers, positions, ranges, relayed, .. } = inspection;
    // A numbered peer's name says where it sits.
    let place = |entry: &Entry| match notation.number(entry.position) {
        Some(number) if entry.name == format!("N{number}") => entry.peer.to_string(),
        _ => format!("{} {}", entry.peer, notation.id(entry.position)),
    };
    let judged = |entry: &Entry| place(entry) + if entry.stale { " (stale)" } else { "" };
    let mut lines = vec![format!(
        "{peer} ({}); positions: {}; other peers known: {known_peers}",
        peer.id,
        positions.len()
    )];
    if peer.is_hidden() {
        lines.push("hidden: some peers cannot dial it".into());
    }
    if !relayed.is_empty() {
        let links = relayed.iter().map(|link| format!("{} through {}", link.peer, link.through));
        lines.push(format!("relayed links: {}", list(links)));
    }
    for tables in positions {
        lines.push(format!("\nposition {}", notation.id(tables.position)));
        lines.push(format!("  predecessors  {}", list(tables.predecessors.iter().map(judged))));
        lines.push(format!("  successors    {}", list(tables.successors.iter().map(judged))));
        let aim = |finger: &FingerEntry| format!("{peer}{}", notation.offset(finger.reach));
        let width = tables.fingers.iter().map(|finger| aim(finger).len()).max().unwrap_or(0);
        for (index, finger) in tables.fingers.iter().enumerate() {
            let label = if index == 0 { "fingers" } else { "" };
            let (aim, reached) = (aim(finger), place(&finger.entry));
            let stale = finger
                .should_be
                .as_ref()
                .map(|right| format!(" (stale: should be {})", place(right)));
            let (stale, target) = (stale.unwrap_or_default(), notation.id(finger.target));
            lines.push(format!("  {label:12}  {aim:>width$} → {reached}{stale}, for {target}"));
        }
    }
    let rows = ranges.iter().map(|held| {
        vec![
            notation.range(held.range),
            held.role.into(),
            held.keys.to_string(),
            list(&held.replicas),
            list(&held.voters),
            held.epoch.to_string(),
        ]
    });
    let header = ["range", "role", "keys", "replicas", "voters", "epoch"];
    format!("{}\n\n{}", lines.join("\n"), output::table(&header, rows))
}
