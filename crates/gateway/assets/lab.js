// Follows the lab's virtual time and messages, and sends it the user's orders.

import { post } from "./api.js";
import { reasonOf } from "./format.js";
import { tell } from "./notice.js";
import { getVital } from "./outage.js";
import { Refresher } from "./refresher.js";
import { noteChange, state, update, watch } from "./store.js";

/** @import { Lab, Shown } from "./types.js" */
/** @typedef {{play: boolean} | {speed: number} | {step: string} | {show: Shown}} Order */

const LOG_LENGTH = 200;
/** A held key must not leave a long queue of steps behind. */
const MOST_QUEUED = 8;
/** How far the page's clock may run ahead of the last answer, in real milliseconds. */
const LONGEST_GUESS = 400;
/** An order that takes longer than this, in milliseconds, shows as work. */
const MOMENT = 300;

let heardAt = 0;
let shownTime = 0;
let queue = Promise.resolve();
let queued = 0;
/** Rises when an order ends. A poll that crossed an order may be from before it. */
let ordersDone = 0;

/**
 * @param {Lab} lab
 * @param {number} after The log up to here is known already.
 */
function accept(lab, after) {
  const before = state.lab;
  const kept = before?.log.filter(({ seq }) => seq <= Math.min(after, lab.last_seq)) ?? [];
  heardAt = performance.now();
  if (!lab.playing || !before?.playing || lab.now < before.now) shownTime = lab.now;
  update({ lab: { ...lab, log: [...kept, ...lab.log].slice(-LOG_LENGTH) } });
  if (lab.revision !== before?.revision || lab.playing !== before.playing) noteChange();
}

async function poll() {
  if (state.ring?.kind !== "lab") return;
  const [after, began] = [state.lab?.last_seq ?? 0, ordersDone];
  /** @type {Lab | null} */
  const lab = await getVital(`v1/lab?after=${after}`);
  if (lab && began === ordersDone && queued === 0) accept(lab, after);
}

/** @param {Order} wish */
function workOf(wish) {
  if (!("step" in wish)) return "working";
  return wish.step === "back" ? "going back" : "stepping";
}

/**
 * Orders go one at a time, so that quick steps keep their order.
 * @param {Order} wish
 */
export function order(wish) {
  if ("step" in wish && queued >= MOST_QUEUED) return queue;
  queued++;
  queue = queue.then(async () => {
    const slow = setTimeout(() => update({ working: workOf(wish) }), MOMENT);
    try {
      accept(await post("v1/lab?after=0", wish), 0);
    } catch (error) {
      tell("", reasonOf(error), false);
    }
    clearTimeout(slow);
    queued--;
    ordersDone++;
    update({ working: null });
  });
  return queue;
}

/** Virtual time, carried on smoothly between polls. */
export function virtualNow() {
  const { lab } = state;
  if (!lab?.playing) return lab?.now ?? 0;
  const passed = Math.min(performance.now() - heardAt, LONGEST_GUESS);
  const speed = Math.min(lab.speed, lab.actual_speed || lab.speed);
  shownTime = Math.max(shownTime, lab.now + passed * speed);
  return shownTime;
}

function interval() {
  if (state.ring?.kind !== "lab") return null;
  if (state.outage) return 1000;
  return state.lab?.playing || state.pending.length || queued ? 100 : 500;
}

export function startLab() {
  const refresher = new Refresher(poll, interval);
  watch(["pending"], () => refresher.soon());
}
