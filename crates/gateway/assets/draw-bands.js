// Paints who holds each range. The cost depends on the ring's size on screen, not on its ranges.

import { colourOf, sideColour, theme } from "./colours.js";
import { hashOf } from "./ids.js";
import { runs } from "./ring.js";

/** @import { Geometry } from "./geometry.js" */
/** @import { Ring } from "./ring.js" */
/** @import { Peer, Range } from "./types.js" */

const SHADES = 4;
/** With more chosen peers than this, picking out their ranges shows nothing. */
const MOST_PICKED_OUT = 16;

/** Gathers arcs by their look, since one stroke of many arcs is far cheaper than many strokes. */
class Arcs {
  /** @type {Map<string, {path: Path2D, colour: string, width: number}>} */
  #groups = new Map();

  /**
   * @param {[number, number]} span
   * @param {{radius: number, width: number}} band
   * @param {string} colour
   */
  add([from, to], { radius, width }, colour) {
    const look = `${colour} ${width}`;
    const group = this.#groups.get(look) ?? { path: new Path2D(), colour, width };
    this.#groups.set(look, group);
    const [start, end] = [(from - 0.25) * 2 * Math.PI, (to - 0.25) * 2 * Math.PI];
    group.path.moveTo(radius * Math.cos(start), radius * Math.sin(start));
    group.path.arc(0, 0, radius, start, end);
  }

  /** @param {CanvasRenderingContext2D} context */
  paint(context) {
    for (const { path, colour, width } of this.#groups.values()) {
      Object.assign(context, { strokeStyle: colour, lineWidth: width });
      context.stroke(path);
    }
  }
}

/**
 * Joins ranges until each arc is long enough to see. The last of them stands for the others.
 * @param {Ring} ring
 * @param {number} shortest
 * @returns {Generator<[Range, [number, number]]>}
 */
function* visibleRanges({ ranges, ids }, shortest) {
  let from = ids.placeBefore(ranges[0]?.[0] ?? 0);
  for (const range of ranges) {
    const to = ids.place(range[1]);
    if (to - from < shortest && range !== ranges.at(-1)) continue;
    yield [range, [from, to]];
    from = to;
  }
}

/**
 * Unbroken runs of ranges that one side serves, or that none does.
 * @param {Ring} ring
 */
function stretches({ ranges, ids }) {
  /** @type {{side: number | null, span: [number, number]}[]} */
  const found = ranges.length ? [] : [{ side: null, span: [0, 1] }];
  for (const range of ranges) {
    const last = found.at(-1);
    if (last?.side === range[3]) last.span[1] = ids.place(range[1]);
    else found.push({ side: range[3], span: [ids.placeBefore(range[0]), ids.place(range[1])] });
  }
  return found;
}

/**
 * @param {[number, number]} span
 * @param {number} shortest
 * @returns {[number, number]}
 */
const atLeast = ([from, to], shortest) => [Math.min(from, to - shortest), to];

/** @param {Peer} peer */
const shadeOf = (peer) => Math.floor(hashOf(peer.name) * SHADES);

/**
 * @param {HTMLCanvasElement} canvas
 * @param {Geometry} geometry
 * @param {Ring} ring
 * @param {Peer[]} chosen
 */
export function drawBands(canvas, geometry, ring, chosen) {
  const context = geometry.prepare(canvas);
  const colour = theme();
  const pixel = 1 / (2 * Math.PI * geometry.outer);
  const [all, picked] = [new Arcs(), new Arcs()];
  const pickedOut = chosen.length > MOST_PICKED_OUT ? [] : chosen;

  if (!ring.ranges.length) all.add([0, 1], geometry.bandOf(0), colour("line"));
  for (const [range, span] of visibleRanges(ring, 1.5 * pixel)) {
    const replicas = ring.replicasOf(range).slice(0, ring.replicas);
    if (!replicas.length) all.add(span, geometry.bandOf(0), colour("line"));
    for (const [rank, peer] of replicas.entries()) {
      const own = colourOf(peer) ?? colour(`shade-${shadeOf(peer)}`);
      all.add(span, geometry.bandOf(rank), runs(peer) ? own : colour("line"));
    }
  }
  for (const peer of pickedOut) {
    for (const range of ring.rangesOf(peer)) {
      const span = atLeast([ring.ids.placeBefore(range[0]), ring.ids.place(range[1])], 2 * pixel);
      const rank = Math.min(ring.replicasOf(range).indexOf(peer), ring.replicas - 1);
      const own = colourOf(peer) ?? colour("accent");
      picked.add(span, geometry.bandOf(rank), runs(peer) ? own : colour("quiet"));
    }
  }
  const rim = { radius: geometry.outer + 5, width: 4 };
  for (const { side, span } of ring.sides > 1 || ring.blocked ? stretches(ring) : []) {
    if (side === null) picked.add(atLeast(span, pixel), rim, colour("bad"));
    else if (ring.sides > 1 && span[1] - span[0] > pixel / 4)
      picked.add(span, rim, sideColour(side));
  }

  context.globalAlpha = pickedOut.length ? 0.55 : 1;
  all.paint(context);
  context.globalAlpha = 1;
  picked.paint(context);
}
