// Notices when the server fails or falls silent, so that an old ring never passes for a live one.

import { get } from "./api.js";
import { reasonOf } from "./format.js";
import { state, update, watch } from "./store.js";

const PATIENCE = 10_000;

/** @type {Map<string, {since: Date, reason: string}>} */
const failing = new Map();
/** @type {Map<string, Date>} */
const lastAnswers = new Map();

/** The lab answers nothing while it works on an order, so silence counts only from its end. */
let workEnded = Number.NEGATIVE_INFINITY;
watch(["working"], () => {
  workEnded = performance.now();
});
const silenceIsExcused = () => state.working !== null || performance.now() - workEnded < PATIENCE;

/**
 * @param {string} source
 * @param {string | null} reason Null for an answer.
 */
function report(source, reason) {
  if (reason === null) {
    failing.delete(source);
    lastAnswers.set(source, new Date());
  } else if (failing.get(source)?.reason !== reason) {
    const since = failing.get(source)?.since ?? lastAnswers.get(source) ?? new Date();
    failing.set(source, { since, reason });
  }
  update({ outage: [...failing.values()][0] ?? null });
}

/**
 * Fetches something that the page is out of date without.
 * @template T
 * @param {string} path
 * @returns {Promise<T | null>} Null if it failed.
 */
export async function getVital(path) {
  const source = path.replace(/\?.*/, "");
  const overdue = setInterval(() => {
    if (!silenceIsExcused()) report(source, "the server is slow to answer");
  }, PATIENCE);
  try {
    /** @type {T} */
    const answer = await get(path);
    report(source, null);
    return answer;
  } catch (error) {
    if (state.token) report(source, reasonOf(error));
    return null;
  } finally {
    clearInterval(overdue);
  }
}
