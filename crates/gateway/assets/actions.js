// Runs what the user asks for: never the same thing twice at once, and always with a word on it.

import { ApiError, post } from "./api.js";
import { reasonOf } from "./format.js";
import { tell } from "./notice.js";
import { noteChange, state, update } from "./store.js";

/** @import { Outcome } from "./types.js" */

/**
 * @typedef {object} Action
 * @property {string} name As a line of a script.
 * @property {() => Promise<Outcome>} start
 */

/** A browser opens six connections to a server, and the refreshes need the others. */
const MOST_OPEN = 3;

/** @type {HTMLElement[]} */
const busyButtons = [];

/**
 * @param {string[]} words
 * @returns {Action}
 */
export function command(words) {
  const name = words.map((word) => (/^[^\s"']+$/.test(word) ? word : JSON.stringify(word)));
  return { name: name.join(" "), start: () => post("v1/script", { words }) };
}

/**
 * @param {string} line
 * @returns {Action}
 */
export const typedCommand = (line) => ({ name: line, start: () => post("v1/script", { line }) });

/**
 * Starts an action, unless it is under way or too many are.
 * @param {Action} action
 * @param {HTMLElement} button It shows as busy meanwhile.
 * @returns {Promise<Outcome> | null}
 */
export function perform(action, button) {
  if (state.pending.includes(action.name)) return null;
  if (state.pending.length < MOST_OPEN) return run(action, button);
  const remedy = state.lab ? "Play or step until one has ended." : "Wait until one has ended.";
  tell(action.name, `Not started: ${MOST_OPEN} commands are under way. ${remedy}`, false);
  return null;
}

/**
 * @param {Action} action
 * @param {HTMLElement} button
 */
async function run({ name, start }, button) {
  tell("", "");
  busyButtons.push(button);
  button.setAttribute("aria-busy", "true");
  update({ pending: [...state.pending, name] });
  const outcome = await start().catch((error) => failure(name, error));
  busyButtons.splice(busyButtons.indexOf(button), 1);
  button.setAttribute("aria-busy", `${busyButtons.includes(button)}`);
  update({ pending: state.pending.filter((other) => other !== name) });
  // A trace's text is a whole table, which the page has a better place for.
  const brief = outcome.result && "hops" in outcome.result ? "" : outcome.text.trim();
  tell(outcome.command, brief || (outcome.ok ? "Done." : "Failed."), outcome.ok);
  noteChange();
  return outcome;
}

/**
 * @param {string} name
 * @param {unknown} error
 * @returns {Outcome}
 */
function failure(name, error) {
  const unknown = error instanceof ApiError && error.status === 0;
  const text = reasonOf(error) + (unknown ? ", so the outcome is unknown" : "");
  return { command: name, ok: false, text, result: null };
}
