// The columns of the table of peers: what each shows, and how it sorts.

import { percent, sideName, size, whole } from "./format.js";
import { inNameOrder, runs } from "./ring.js";

/** @import { Ring } from "./ring.js" */
/** @import { Peer } from "./types.js" */

/**
 * @typedef {object} Column
 * @property {string} title
 * @property {(peer: Peer, ring: Ring) => string} text
 * @property {(a: Peer, b: Peer, ring: Ring) => number} order The first click's order.
 * @property {boolean} figures
 */

/**
 * @param {Peer} peer
 * @param {Ring} ring
 */
export function stateOf(peer, ring) {
  const side = ring.sides > 1 && peer.side !== null ? `, side ${sideName(peer.side)}` : "";
  const hidden = peer.hidden ? ", hidden" : "";
  return `${peer.state}${hidden}${side}${peer.sending ? ", sending" : ""}`;
}

/**
 * @param {string} title
 * @param {"owned" | "share" | "keys" | "bytes" | "request_rate"} field
 * @param {(value: number) => string} format
 * @returns {Column}
 */
function figures(title, field, format) {
  return {
    title,
    text: (peer) => (runs(peer) || peer[field] ? format(peer[field]) : "–"),
    order: (a, b) => b[field] - a[field],
    figures: true,
  };
}

/** @type {Column} */
export const NAME = {
  title: "Peer",
  text: (peer) => peer.name,
  order: inNameOrder,
  figures: false,
};

/** @type {Column[]} */
export const COLUMNS = [
  NAME,
  {
    title: "State",
    text: stateOf,
    // Trouble comes first.
    order: (a, b, ring) =>
      Number(a.state === "up") - Number(b.state === "up") ||
      stateOf(a, ring).localeCompare(stateOf(b, ring)),
    figures: false,
  },
  figures("Owns", "owned", percent),
  figures("Holds", "share", percent),
  figures("Keys", "keys", whole),
  figures("Size", "bytes", size),
  figures("Req/s", "request_rate", whole),
];
