// Puts labels round the ring so that none covers another.

import { shape } from "./dom.js";
import { spot } from "./geometry.js";

/** @import { Geometry } from "./geometry.js" */

const LONGEST = 14;
const HEIGHT = 15;
const LETTER = 8;

export class Labels {
  #geometry;
  /** @type {{x: number, y: number, width: number}[]} */
  #taken = [];

  /** @param {Geometry} geometry */
  constructor(geometry) {
    this.#geometry = geometry;
  }

  /**
   * A label moves aside until it has room, and is left out if it finds none. So the first to be
   * asked for get the best places.
   * @param {string} name
   * @param {number} place
   * @param {{kind: string, inside?: boolean, tries?: number, peer?: string}} options
   * @returns {SVGElement[]}
   */
  add(name, place, { kind, inside = false, tries = 3, peer }) {
    const { inner, outer, width: room } = this.#geometry;
    const text = name.length > LONGEST ? `${name.slice(0, LONGEST - 1)}…` : name;
    const width = text.length * LETTER + 4;
    const [edge, outwards] = inside ? [inner - 12, -1] : [outer + 12, 1];
    for (let attempt = 0; attempt < tries; attempt++) {
      const at = place + ((attempt % 2 ? 1 : -1) * Math.ceil(attempt / 2) * 1.6) / outer;
      const [[dx, dy], [edgeX, edgeY]] = [spot(at, outwards), spot(at, edge)];
      const limit = (room - width) / 2;
      const x = Math.max(-limit, Math.min(limit, edgeX + (dx * width) / 2));
      const y = edgeY + (dy * HEIGHT) / 2;
      const clashes = this.#taken.some(
        (other) =>
          Math.abs(other.y - y) < HEIGHT && Math.abs(other.x - x) < (other.width + width) / 2,
      );
      if (clashes) continue;
      this.#taken.push({ x, y, width });
      const label = shape("text", { x, y, class: kind, ...(peer && { "data-peer": peer }) }, text);
      const leader = `M${spot(place, edge - 10 * outwards)}L${edgeX},${edgeY}`;
      return attempt ? [shape("path", { d: leader, class: "leader" }), label] : [label];
    }
    return [];
  }
}
