// The bar at the foot of the window: what is under way, and how the last action ended.

import { find, make, setText } from "./dom.js";
import { state, watch } from "./store.js";

const pending = find("pending", HTMLElement);
const outcome = find("outcome", HTMLElement);

/**
 * @param {string} command What was asked for. It may be empty.
 * @param {string} text
 * @param {boolean} ok
 */
export function tell(command, text, ok = true) {
  outcome.className = ok ? "" : "bad";
  outcome.replaceChildren(...(command ? [make("code", "", command), " "] : []), text);
  outcome.scrollTop = 0;
}

function renderPending() {
  const doing = state.lab && !state.lab.playing ? "waiting: play or step" : "running…";
  setText(pending, state.pending.length ? `${doing} · ${state.pending.join(" · ")}` : "");
}

export function startNotice() {
  watch(["pending", "lab"], renderPending);
}
