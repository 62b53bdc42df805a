// How a ring's ids are written, read and placed. A place is in turns, clockwise from the top.

/** @import { HexId, Point } from "./types.js" */

export const POINTS = 2 ** 32;

/** @param {HexId | Point} id */
export const pointOf = (id) => (typeof id === "number" ? id : Number.parseInt(id.slice(0, 8), 16));

/**
 * The shorter way from one place to another: from -0.5 to 0.5, and positive if clockwise.
 * @param {number} from
 * @param {number} to
 */
export const way = (from, to) => to - from - Math.round(to - from);

/**
 * A fraction that looks random, and is always the same for one text.
 * @param {string} text
 */
export function hashOf(text) {
  let hash = 0x811c9dc5;
  for (let i = 0; i < text.length; i++) hash = Math.imul(hash ^ text.charCodeAt(i), 0x01000193);
  return (Math.imul(hash ^ (hash >>> 15), 0x85ebca6b) >>> 0) / 2 ** 32;
}

export class Ids {
  /** @param {number | null} bits Set on a numbered ring. */
  constructor(bits) {
    this.bits = bits;
    this.numbered = bits !== null;
    /** How many places the ring has to draw an id at. */
    this.slots = 2 ** Math.min(bits ?? 32, 32);
  }

  /** @param {HexId | Point} id */
  text(id) {
    const hex = typeof id === "number" ? id.toString(16).padStart(8, "0") : id;
    if (this.bits === null) return hex.slice(0, 8);
    return `${BigInt(`0x${hex.padEnd(32, "0")}`) >> BigInt(128 - this.bits)}`;
  }

  /** @param {HexId} id */
  keyText(id) {
    return this.numbered ? `K${this.text(id)}` : this.text(id);
  }

  /**
   * A position sits at the very end of its number's slot, so this truncates.
   * @param {HexId | Point} id
   */
  place(id) {
    return Math.floor((pointOf(id) / POINTS) * this.slots) / this.slots;
  }

  /**
   * Where the arc of a range begins: at the id before its first, as in "(8, 14]".
   * @param {Point} first
   */
  placeBefore(first) {
    return this.place(first) - 1 / this.slots;
  }

  /**
   * A point of the range whose arc covers a place.
   * @param {number} place
   */
  pointAt(place) {
    return ((Math.ceil(place * this.slots) % this.slots) / this.slots) * POINTS;
  }

  /** What may be typed as an id. */
  get hint() {
    return this.bits === null ? "1 to 32 hex digits" : `0 to ${2n ** BigInt(this.bits) - 1n}`;
  }

  /**
   * Checks a typed id, and returns it as the server reads it.
   * @param {string} typed
   */
  parse(typed) {
    const text = typed.trim();
    if (this.bits === null) {
      if (/^[0-9a-f]{1,32}$/i.test(text)) return text.toLowerCase();
    } else {
      const digits = /^[KN]?(\d+)$/i.exec(text)?.[1];
      if (digits && BigInt(digits) >> BigInt(this.bits) === 0n) return `${BigInt(digits)}`;
    }
    throw new Error(`“${text}” is not an id of this ring, which takes ${this.hint}.`);
  }

  /**
   * A finger's offset: "+8" on a numbered ring, and otherwise a part of the ring, as " − 1/16".
   * @param {number} reach
   */
  offset(reach) {
    const [sign, length] = [reach < 0 ? "−" : "+", Math.abs(reach)];
    if (this.bits !== null) return `${sign}${Math.round(length * 2 ** this.bits)}`;
    const parts = 1 / length;
    if (parts >= 1e6) return ` ${sign} 1/2^${Math.round(Math.log2(parts))}`;
    return ` ${sign} 1/${parts < 10 ? Number(parts.toFixed(1)) : Math.round(parts)}`;
  }
}
