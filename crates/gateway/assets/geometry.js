// Where things go in the drawing of the ring. Pixels count from its centre.

import { way } from "./ids.js";

/** @typedef {[x: number, y: number]} Spot */
/** @typedef {[Spot, Spot, Spot, Spot]} Curve A cubic Bézier curve. */

/**
 * @param {number} place
 * @param {number} radius
 * @returns {Spot}
 */
export function spot(place, radius) {
  return [radius * Math.sin(2 * Math.PI * place), -radius * Math.cos(2 * Math.PI * place)];
}

/**
 * @param {Curve} curve
 * @param {number} t From 0 to 1.
 * @returns {Spot}
 */
export function along([a, b, c, d], t) {
  const s = 1 - t;
  const mix = (/** @type {0 | 1} */ i) =>
    s ** 3 * a[i] + 3 * s * s * t * b[i] + 3 * s * t * t * c[i] + t ** 3 * d[i];
  return [mix(0), mix(1)];
}

/** @param {Curve} curve */
export const pathOf = ([a, b, c, d]) => `M${a}C${b} ${c} ${d}`;

export class Geometry {
  /**
   * @param {number} width
   * @param {number} height
   * @param {number} replicas
   */
  constructor(width, height, replicas) {
    this.width = width;
    this.height = height;
    /** The outer edge of the owners' band. Labels go beyond it. */
    this.outer = Math.max(60, Math.min(width / 2 - 52, height / 2 - 36));
    this.band = Math.max(10, this.outer * 0.06);
    /** The middle of the owners' band. */
    this.middle = this.outer - this.band / 2;
    /** The room that each further replica's band takes. */
    this.step = Math.min(7, (this.outer * 0.1) / Math.max(1, replicas - 1));
    /** Where arrows begin and end. */
    this.inner = this.outer - this.band - this.step * (replicas - 1) - 4;
  }

  /**
   * The radius and width of the band of a range's replica, where rank 0 is the owner.
   * @param {number} rank
   */
  bandOf(rank) {
    if (rank === 0) return { radius: this.middle, width: this.band };
    const radius = this.outer - this.band - this.step * (rank - 0.5) - 1;
    return { radius, width: Math.max(1, this.step - 2) };
  }

  /**
   * A way across the ring. It bends inwards, so that even the shortest can be seen.
   * @param {number | null} from Null is the centre.
   * @param {number | null} to
   * @returns {Curve}
   */
  chord(from, to) {
    if (from === null || to === null) {
      const stop = (/** @type {number} */ t) =>
        spot(from ?? to ?? 0, from === to ? 0 : this.inner * (from === null ? t : 1 - t));
      return [stop(0), stop(1 / 3), stop(2 / 3), stop(1)];
    }
    const turn = way(from, to);
    const depth = this.inner * Math.max(0.3, 0.9 - 1.3 * Math.abs(turn));
    const lean = Math.abs(turn) < 0.015 ? (turn < 0 ? 0.012 : -0.012) : turn * 0.1;
    const [start, end] = [spot(from, this.inner), spot(to, this.inner)];
    return [start, spot(from + lean, depth), spot(to - lean, depth), end];
  }

  /**
   * The place of a spot that is on the bands, or null.
   * @param {Spot} at
   */
  placeOn([x, y]) {
    const radius = Math.hypot(x, y);
    if (radius < this.inner - 4 || radius > this.outer + 10) return null;
    return (Math.atan2(x, -y) / (2 * Math.PI) + 1) % 1;
  }

  /**
   * Empties a canvas, and sets it up to be drawn on in these units.
   * @param {HTMLCanvasElement} canvas
   */
  prepare(canvas) {
    const scale = devicePixelRatio;
    const [width, height] = [Math.round(this.width * scale), Math.round(this.height * scale)];
    if (canvas.width !== width || canvas.height !== height)
      Object.assign(canvas, { width, height });
    const context = canvas.getContext("2d");
    if (!context) throw new Error("this browser cannot draw on a canvas");
    context.resetTransform();
    context.clearRect(0, 0, width, height);
    context.setTransform(scale, 0, 0, scale, width / 2, height / 2);
    return context;
  }
}
