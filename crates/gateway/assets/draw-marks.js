// Draws what has a name on the ring: peers, keys, and the tables of the inspected peer.

import { colourOf } from "./colours.js";
import { shape } from "./dom.js";
import { sideName } from "./format.js";
import { pathOf, spot } from "./geometry.js";
import { way } from "./ids.js";
import { runs } from "./ring.js";

/** @import { Curve, Geometry } from "./geometry.js" */
/** @import { Labels } from "./labels.js" */
/** @import { Ring } from "./ring.js" */
/** @import { Entry, Key, Peer, Tables } from "./types.js" */

/** @typedef {{ring: Ring, geometry: Geometry, labels: Labels}} Scene */

/** Beyond this many positions, only the inspected peer's are marked. */
const MOST_MARKED = 72;
const MOST_KEYS_NAMED = 24;
/** Arrows whose ends are closer than this, in pixels, would make a blot. The table has them all. */
const CLOSEST_ENDS = 12;

/**
 * @param {Curve} curve
 * @param {string} kind
 */
export function arrow(curve, kind) {
  const [, , [fromX, fromY], [x, y]] = curve;
  const angle = (Math.atan2(y - fromY, x - fromX) * 180) / Math.PI;
  const head = { d: "M1 0L-9 -4V4z", transform: `translate(${x} ${y}) rotate(${angle})` };
  const line = shape("path", { d: pathOf(curve), class: "shaft" });
  return shape("g", { class: `arrow ${kind}` }, line, shape("path", { ...head, class: "head" }));
}

/** @param {Ring} ring */
export const marksEveryPeer = (ring) =>
  ring.peers.reduce((sum, peer) => sum + peer.positions.length, 0) <= MOST_MARKED;

/**
 * @param {Scene} scene
 * @param {Peer | null} inspected
 */
export function peerMarks({ ring, geometry, labels }, inspected) {
  const named = marksEveryPeer(ring);
  const others = named ? ring.peers.filter((p) => p !== inspected && p.state !== "left") : [];
  return [...(inspected ? [inspected] : []), ...others].flatMap((peer) =>
    peer.positions.flatMap((point) => {
      const place = ring.ids.place(point);
      const kind = `peer${peer === inspected ? " inspected" : ""}${runs(peer) ? "" : " down"}`;
      const [cx, cy] = spot(place, geometry.middle);
      const r = named ? geometry.band * (ring.peers.length > 24 ? 0.45 : 0.7) : 3.5;
      const dot = shape("circle", { cx, cy, r, class: kind, "data-peer": peer.id });
      dot.style.setProperty("--colour", colourOf(peer));
      if (!named) return [dot];
      const side = ring.sides > 1 && peer.side !== null ? ` ${sideName(peer.side)}` : "";
      return [dot, ...labels.add(peer.name + side, place, { kind, peer: peer.id })];
    }),
  );
}

/**
 * @param {Scene} scene
 * @param {number} place
 * @param {string} kind
 */
export function keyMark({ geometry }, place, kind) {
  const transform = `rotate(${360 * place}) translate(0 ${-geometry.inner})`;
  return shape("path", { d: "M0 -3L4 3L0 9L-4 3z", transform, class: kind });
}

/**
 * @param {Scene} scene
 * @param {Key[]} keys
 * @param {number | null} skipped The place of the traced key, which has its own mark.
 */
export function keyMarks(scene, keys, skipped) {
  const { ids } = scene.ring;
  const byPlace = new Map(keys.map((key) => [ids.place(key.id), key]));
  return [...byPlace].flatMap(([place, { key, id }]) => {
    if (place === skipped) return [];
    const mark = keyMark(scene, place, "key");
    if (byPlace.size > MOST_KEYS_NAMED) return [mark];
    const name = (ids.numbered ? null : key) || ids.keyText(id);
    return [mark, ...scene.labels.add(name, place, { kind: "key", inside: true })];
  });
}

/**
 * @param {Scene} scene
 * @param {Peer} inspected
 * @param {Tables} tables
 */
export function tableMarks({ ring, geometry, labels }, inspected, tables) {
  const from = ring.ids.place(tables.position);
  const unnamed = !marksEveryPeer(ring);
  const closest = CLOSEST_ENDS / (2 * Math.PI * geometry.inner);
  /** @type {number[]} */
  const ends = [];
  /**
   * @param {Entry[]} entries
   * @param {string} kind
   */
  const arrows = (entries, kind) =>
    entries.flatMap(({ position, name, peer, stale }) => {
      const to = ring.ids.place(position);
      if (to === from || ends.some((end) => Math.abs(way(end, to)) < closest)) return [];
      ends.push(to);
      const label = unnamed ? labels.add(name, to, { kind: "peer", peer, tries: 1 }) : [];
      return [arrow(geometry.chord(from, to), stale ? `${kind} stale` : kind), ...label];
    });
  const name = unnamed ? labels.add(inspected.name, from, { kind: "peer inspected" }) : [];
  const targets = tables.fingers.map(({ target }) => {
    const [cx, cy] = spot(ring.ids.place(target), geometry.middle);
    return shape("circle", { cx, cy, r: 2.5, class: "target" });
  });
  return [
    ...name,
    ...arrows(tables.successors.slice(0, 1), "successor"),
    ...arrows(tables.fingers, "finger"),
    ...arrows(tables.successors, "successor"),
    ...arrows(tables.predecessors, "predecessor"),
    ...targets,
  ];
}
