//! Draws a trace on its ring.

use std::f64::consts::TAU;

use chordial::{Id, Member, Text, Trace, ring::Ring};
use itertools::Itertools;

const CENTRE: f64 = 320.0;
const RADIUS: f64 = 230.0;
const PATH: &str = "#c2410c";
const KEY: &str = "#0f766e";
const LINE_HEIGHT: usize = 20;

/// Zero is at the top, and ids grow clockwise.
fn point(id: Id, radius: f64) -> (f64, f64) {
    let (sin, cos) = (TAU * id.turns()).sin_cos();
    (CENTRE + radius * sin, CENTRE - radius * cos)
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

fn tick(id: Id, reach: f64, colour: &str, width: f64) -> String {
    let ((x1, y1), (x2, y2)) = (point(id, RADIUS - reach), point(id, RADIUS + reach));
    format!(
        r#"<path d="M{x1:.1} {y1:.1}L{x2:.1} {y2:.1}" stroke="{colour}" stroke-width="{width}"/>"#
    )
}

fn label(id: Id, radius: f64, colour: &str, text: &str) -> String {
    let (x, y) = point(id, radius);
    format!(
        r#"<text x="{x:.1}" y="{y:.1}" fill="{colour}" text-anchor="middle" dominant-baseline="middle">{}</text>"#,
        escaped(text)
    )
}

/// A chord that bends towards the centre, so that even the shortest hop can be seen.
fn arrow(from: Id, to: Id) -> String {
    let ((x1, y1), (x2, y2)) = (point(from, RADIUS), point(to, RADIUS));
    let ((ax, ay), (bx, by)) = (point(from, 0.72 * RADIUS), point(to, 0.72 * RADIUS));
    format!(
        r#"<path d="M{x1:.1} {y1:.1}C{ax:.1} {ay:.1} {bx:.1} {by:.1} {x2:.1} {y2:.1}" fill="none" stroke="{PATH}" stroke-width="2" marker-end="url(#head)"/>"#
    )
}

/// The `trace` of `key` on the `ring`, as SVG.
pub fn draw(ring: &Ring, trace: &Trace, key: &[u8]) -> String {
    let peers = ring.peers();
    let positions_of = |member: &Member| {
        peers.iter().find(|peer| peer.member.id == member.id).map(|peer| peer.positions.clone())
    };
    let first_hop = trace.hops.first().map_or(trace.key_id, |hop| hop.position);
    // The cache belongs to no one position.
    let nearest =
        || positions_of(&trace.start)?.into_iter().min_by_key(|id| id.distance(first_hop));
    let start = trace.hops.first().and_then(|hop| hop.from).or_else(nearest);
    let stops = start
        .map(|id| (id, &trace.start))
        .into_iter()
        .chain(trace.hops.iter().map(|hop| (hop.position, &hop.peer)));
    let stops: Vec<(Id, &Member)> = stops.collect();

    let mut parts = vec![format!(
        r##"<circle cx="{CENTRE}" cy="{CENTRE}" r="{RADIUS}" fill="none" stroke="#94a3b8"/>"##
    )];
    parts.extend(
        peers.iter().flat_map(|peer| &peer.positions).map(|&id| tick(id, 4.0, "#94a3b8", 0.7)),
    );
    parts.extend([
        tick(trace.key_id, 14.0, KEY, 3.0),
        label(trace.key_id, RADIUS + 26.0, KEY, "key"),
    ]);
    parts.extend(stops.iter().tuple_windows().map(|(from, to)| arrow(from.0, to.0)));
    // The last hops land close together, so their names are stacked outwards.
    let mut labelled = vec![trace.key_id];
    for &(id, peer) in stops.iter().rev() {
        let crowding = labelled.iter().filter(|other| other.distance(id) < u128::MAX / 48).count();
        parts.extend([
            tick(id, 8.0, PATH, 2.0),
            label(id, RADIUS + 26.0 + 22.0 * crowding as f64, PATH, &peer.to_string()),
        ]);
        labelled.push(id);
    }
    let key: String = Text(key).to_string().chars().take(70).collect();
    let caption = format!("{key}\n{trace}");
    for (row, line) in caption.lines().enumerate() {
        let y = 660 + row * LINE_HEIGHT;
        parts.push(format!(r##"<text x="16" y="{y}" fill="#0f172a" font-family="monospace" font-size="13" xml:space="preserve">{}</text>"##, escaped(line)));
    }
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 {}" font-family="sans-serif" font-size="14">
<marker id="head" viewBox="0 0 10 10" refX="9" refY="5" markerWidth="6" markerHeight="6" orient="auto"><path d="M0 0L10 5L0 10z" fill="{PATH}"/></marker>
<rect width="100%" height="100%" fill="white"/>
{}
</svg>
"#,
        660 + caption.lines().count() * LINE_HEIGHT,
        parts.join("\n")
    )
}
