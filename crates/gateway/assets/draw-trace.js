// Draws a lookup's hops, each from the position that it really left.

import { shape } from "./dom.js";
import { arrow, keyMark, marksEveryPeer } from "./draw-marks.js";
import { percent } from "./format.js";
import { along } from "./geometry.js";
import { way } from "./ids.js";

/** @import { Scene } from "./draw-marks.js" */
/** @import { Curve } from "./geometry.js" */
/** @import { Trace } from "./types.js" */

/** @typedef {{number: number, from: number, to: number, source: string, name: string}} Leg */

/** A hop shorter than this many turns is too small to read on the ring. */
const SHORT = 0.015;

/**
 * @param {Curve} curve
 * @param {number} number
 * @param {number} t How far along the number goes.
 */
function numberedArrow(curve, number, t = 0.5) {
  const [x, y] = along(curve, t);
  const badge = shape("circle", { cx: x, cy: y, r: 9, class: "badge" });
  return [arrow(curve, "hop"), badge, shape("text", { x, y, class: "badge" }, `${number}`)];
}

/**
 * A lookup's last hops land close to its key, so they are drawn again, magnified, in the middle.
 * @param {Scene} scene
 * @param {Leg[]} legs
 * @param {number} key
 */
function magnified({ geometry }, legs, key) {
  const stops = new Map([[key, "key"]]);
  for (const leg of legs) stops.set(leg.from, leg.source).set(leg.to, leg.name);
  const offsets = [...stops.keys()].map((place) => way(key, place));
  const left = Math.min(...offsets);
  const span = Math.max(...offsets) - left;
  if (span === 0) return [];
  const half = geometry.inner * 0.48;
  const xOf = (/** @type {number} */ place) => ((way(key, place) - left) / span - 0.5) * 2 * half;

  /** @type {number[]} The x of the last name in each row. */
  const rows = [];
  const inOrder = [...stops].sort(([a], [b]) => xOf(a) - xOf(b));
  const names = inOrder.map(([place, name]) => {
    const x = xOf(place);
    const free = rows.findIndex((last) => x - last > 46);
    const row = free < 0 ? rows.length : free;
    rows[row] = x;
    const kind = place === key ? "key traced" : "hop";
    const leader = shape("path", { d: `M${x} -4V${10 + 16 * row}`, class: "leader" });
    return { leader, label: shape("text", { x, y: 18 + 16 * row, class: kind }, name) };
  });
  const arrows = legs.flatMap(({ from, to, number }, index) => {
    const [a, b, y] = [xOf(from), xOf(to), -Math.min(76, 30 + 14 * (legs.length - 1 - index))];
    /** @type {Curve} */
    const curve = [
      [a, 0],
      [a, y],
      [b, y],
      [b, -2],
    ];
    return numberedArrow(curve, number);
  });
  const foot = 24 + 16 * rows.length;
  const pane = { x: -half - 30, y: -74, width: 2 * half + 60, height: foot + 90, rx: 10 };
  const scale = `${percent(span)} of the ring${pane.width < 200 ? "" : ", magnified"}`;
  return [
    shape("rect", { ...pane, class: "lens" }),
    shape("path", { d: `M${-half - 14} 0H${half + 14}`, class: "leader" }),
    ...names.map(({ leader }) => leader),
    ...names.map(({ label }) => label),
    ...arrows,
    shape("text", { y: foot, class: "quiet" }, scale),
  ];
}

/**
 * Where the magnified hops cross the fewest of the others.
 * @param {Scene} scene
 * @param {Leg[]} legs
 */
function clearestHeight({ geometry }, legs) {
  const spots = legs.flatMap(({ from, to }) =>
    [0.2, 0.35, 0.5, 0.65, 0.8].map((t) => along(geometry.chord(from, to), t)),
  );
  const crossed = (/** @type {number} */ height) =>
    spots.filter(([x, y]) => Math.abs(x) < 0.6 * geometry.inner && Math.abs(y - height) < 80)
      .length;
  const shift = Math.max(0, 0.75 * geometry.inner - 80);
  return [0, shift, -shift].reduce((best, other) =>
    crossed(other) < crossed(best) ? other : best,
  );
}

/**
 * @param {Scene} scene
 * @param {Trace} trace
 */
export function traceMarks(scene, trace) {
  const { ring, geometry, labels } = scene;
  const key = ring.ids.place(trace.key_id);
  const legs = trace.hops.map((hop, index) => ({
    number: index + 1,
    from: ring.ids.place(hop.from),
    to: ring.ids.place(hop.position),
    source: trace.hops[index - 1]?.name ?? ring.nameOf(trace.start),
    name: hop.name,
  }));
  const isShort = (/** @type {Leg} */ leg) => Math.abs(way(leg.from, leg.to)) < SHORT;
  const close = legs.filter((leg) => isShort(leg) && Math.abs(way(key, leg.to)) < 4 * SHORT);
  const arrows = legs.flatMap((leg) => {
    const curve = geometry.chord(leg.from, leg.to);
    if (close.includes(leg)) return [arrow(curve, "hop close")];
    // The lab's client is drawn in the centre, which the longest hops cross.
    return numberedArrow(curve, leg.number, Math.abs(way(leg.from, leg.to)) > 0.4 ? 0.7 : 0.5);
  });
  const keyName = ring.ids.numbered ? ring.ids.keyText(trace.key_id) : "key";
  const keyLabel = labels.add(keyName, key, { kind: "key traced" });
  const stops = new Map(legs.slice(0, 1).map((leg) => [leg.from, leg.source]));
  for (const leg of legs) stops.set(leg.to, leg.name);
  const names = [...(marksEveryPeer(ring) ? [] : stops)]
    .reverse()
    .flatMap(([place, name]) => labels.add(name, place, { kind: "hop", tries: 16 }));
  const transform = `translate(0 ${clearestHeight(scene, legs)})`;
  const lens = close.length ? [shape("g", { transform }, ...magnified(scene, close, key))] : [];
  return [...lens, ...arrows, keyMark(scene, key, "key traced"), ...keyLabel, ...names];
}
