// Repeats a fetch, one at a time, and rests for three times as long as the last one took.

import { state, watch } from "./store.js";

const REST = 3;

export class Refresher {
  #work;
  #interval;
  #timer = 0;
  #running = false;
  #wanted = false;
  #ended = Number.NEGATIVE_INFINITY;
  #took = Number.POSITIVE_INFINITY;
  #rested = 0;

  /**
   * @param {() => Promise<void>} work It reports its own failures.
   * @param {() => number | null} interval In milliseconds, or null to wait for `soon`.
   */
  constructor(work, interval) {
    this.#work = work;
    this.#interval = interval;
    watch(["token", "ring", "lab", "outage"], () => this.#plan());
    document.addEventListener("visibilitychange", () => this.#plan());
  }

  /** Refreshes as soon as the rest is over. */
  soon() {
    this.#wanted = true;
    this.#plan();
  }

  /** Skips the rest, for something that the user has just asked for. */
  now() {
    this.#rested = 0;
    this.soon();
  }

  #plan() {
    clearTimeout(this.#timer);
    if (this.#running || !state.token || (document.hidden && state.ring)) return;
    const interval = this.#wanted ? 0 : this.#interval();
    if (interval === null) return;
    const due = Math.max(this.#ended + interval, this.#rested);
    this.#timer = window.setTimeout(() => this.#run(), Math.max(0, due - performance.now()));
  }

  async #run() {
    const began = performance.now();
    this.#running = true;
    this.#wanted = false;
    try {
      await this.#work();
    } finally {
      this.#ended = performance.now();
      // One stall, as when a laptop sleeps, must not stop the page for three times as long.
      this.#took = Math.min(this.#ended - began, Math.max(2000, 4 * this.#took));
      this.#rested = this.#ended + REST * this.#took;
      this.#running = false;
      this.#plan();
    }
  }
}

export const isPaused = () => state.ring?.kind === "lab" && !state.lab?.playing;

/**
 * An interval for what changes only while time passes.
 * @param {number} ms
 */
export const whileTimePasses = (ms) => (isPaused() ? null : ms);
