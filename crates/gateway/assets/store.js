// What the parts of the page share. Each part watches the fields that it shows.

/** @import { Ring } from "./ring.js" */
/** @import { Key, Lab, Peer, Tables, Trace } from "./types.js" */

/**
 * @typedef {object} State
 * @property {string | null} token
 * @property {Ring | null} ring
 * @property {{since: Date, reason: string} | null} outage Set while refreshes fail.
 * @property {number} changes Rises whenever the ring is known to have changed.
 * @property {Peer | null} inspected
 * @property {Peer[]} ticked
 * @property {Tables | null} tables Of the inspected peer.
 * @property {Trace | null} trace
 * @property {Key[]} keys
 * @property {Lab | null} lab
 * @property {string | null} working What the lab is doing, once an order has taken a moment.
 * @property {string[]} pending The commands that have yet to end.
 */

/** @type {State} */
const current = {
  token: null,
  ring: null,
  outage: null,
  changes: 0,
  inspected: null,
  ticked: [],
  tables: null,
  trace: null,
  keys: [],
  lab: null,
  working: null,
  pending: [],
};

/** @type {Readonly<State>} */
export const state = current;

/** @type {{fields: (keyof State)[], listener: () => void}[]} */
const watchers = [];

/**
 * @param {(keyof State)[]} fields
 * @param {() => void} listener
 */
export function watch(fields, listener) {
  watchers.push({ fields, listener });
}

/** @param {Partial<State>} changes */
export function update(changes) {
  const before = { ...current };
  Object.assign(current, changes);
  const due = watchers.filter(({ fields }) => fields.some((f) => before[f] !== current[f]));
  for (const { listener } of due) listener();
}

/** Has every view of the ring refreshed. */
export function noteChange() {
  update({ changes: current.changes + 1 });
}
