// Gives each peer a colour of its own, for as long as the eye can tell them apart.

import { inNameOrder } from "./ring.js";

/** @import { Peer } from "./types.js" */

/** Neighbours in this list are far apart in hue. */
const HUES = [250, 75, 165, 350, 110, 295, 200, 35, 140, 322];
const PALETTE = [
  ...HUES.map((hue, index) => `oklch(${[0.66, 0.8, 0.7, 0.74, 0.84][index % 5]} 0.12 ${hue})`),
  ...HUES.map((hue) => `oklch(0.5 0.1 ${hue})`),
];

/**
 * Each peer's place in the palette, by name, so that it keeps its colour across a restart.
 * @type {Map<string, number>}
 */
const slots = new Map();

/** @param {Peer[]} peers */
export function assignColours(peers) {
  const names = new Set(peers.length > PALETTE.length ? [] : peers.map((peer) => peer.name));
  for (const name of slots.keys()) if (!names.has(name)) slots.delete(name);
  if (names.size === 0) return;
  for (const { name } of peers.toSorted(inNameOrder)) {
    const taken = new Set(slots.values());
    const free = PALETTE.findIndex((_, slot) => !taken.has(slot));
    if (!slots.has(name)) slots.set(name, free);
  }
}

/**
 * Null on a ring with too many peers for colours to name them.
 * @param {Peer} peer
 */
export const colourOf = (peer) => PALETTE[slots.get(peer.name) ?? -1] ?? null;

/** @param {number} side */
export const sideColour = (side) => `oklch(0.62 0.15 ${(255 + side * 190) % 360})`;

/**
 * The colours of the style sheet, for a canvas.
 * @returns {(name: string) => string}
 */
export function theme() {
  const style = getComputedStyle(document.documentElement);
  /** @type {Record<string, string>} */
  const read = {};
  return (name) => {
    read[name] ??= style.getPropertyValue(`--${name}`);
    return read[name];
  };
}
