// The buttons that disturb peers.

import { command, perform } from "./actions.js";
import { confirmed } from "./confirm.js";
import { enterPresses, find, onPress, setEnabled, setText } from "./dom.js";
import { reasonOf, some } from "./format.js";
import { tell } from "./notice.js";
import { runs } from "./ring.js";
import { state, update, watch } from "./store.js";

/** @import { Peer } from "./types.js" */

/**
 * @typedef {object} Disturbance
 * @property {string} verb
 * @property {(peer: Peer) => boolean} suits
 * @property {{question: string, consequence: string}} [ask] The question's "%" is the peers.
 */

/** @type {Disturbance[]} */
const DISTURBANCES = [
  {
    verb: "leave",
    suits: runs,
    ask: {
      question: "Have % leave?",
      consequence: "A peer that leaves hands its ranges over, and exits for good.",
    },
  },
  {
    verb: "kill",
    suits: (peer) => runs(peer) || peer.state === "paused" || peer.state === "missing",
    ask: {
      question: "Kill %?",
      consequence: "A peer that is killed stops at once, and hands nothing over.",
    },
  },
  { verb: "restart", suits: () => true },
  { verb: "split", suits: runs },
];

const addButton = find("add", HTMLButtonElement);
const addCount = find("add-count", HTMLInputElement);
const addId = find("add-id", HTMLInputElement);
const healButton = find("heal", HTMLButtonElement);
const forgetButton = find("forget", HTMLButtonElement);

/** The ticked peers, or else the one that is being looked into. */
const chosen = () => (state.ticked.length || !state.inspected ? state.ticked : [state.inspected]);

/**
 * @param {Disturbance} disturbance
 * @param {HTMLElement} button
 */
async function disturb({ verb, suits, ask }, button) {
  const names = chosen()
    .filter(suits)
    .map((peer) => peer.name);
  const question = ask?.question.replace("%", () => some(names, 12)) ?? "";
  if (ask && !(await confirmed(button.textContent ?? verb, question, ask.consequence))) return;
  // A tick that stayed would draw its peer into the next action too.
  if (perform(command([verb, ...names]), button)) update({ ticked: [] });
}

function add() {
  try {
    const number = addCount.value.trim() || "1";
    if (!/^[1-9]\d*$/.test(number)) throw new Error(`“${number}” is not a number of peers.`);
    const id = addId.value.trim() && state.ring?.ids.parse(addId.value);
    const words = ["add", ...(number === "1" ? [] : [number]), ...(id ? ["--id", id] : [])];
    if (perform(command(words), addButton)) addId.value = "";
  } catch (error) {
    tell("", reasonOf(error), false);
  }
}

async function forget() {
  const consequence = "Blocked ranges serve again. Keys that only those peers held are lost.";
  if (await confirmed("Forget", "Give up all missing peers for good?", consequence)) {
    perform(command(["forget", "--missing", "--yes"]), forgetButton);
  }
}

function render() {
  const { ring } = state;
  if (!ring) return;
  const peers = chosen();
  for (const { verb, suits } of DISTURBANCES) {
    setEnabled(find(verb, HTMLButtonElement), peers.some(suits));
  }
  setEnabled(
    forgetButton,
    ring.peers.some((peer) => !runs(peer) && peer.state !== "left"),
  );
  healButton.classList.toggle("primary", ring.sides > 1);
  addId.placeholder = ring.ids.numbered ? "any id" : "any hex id";
  const names = peers.map((peer) => peer.name);
  setText(find("chosen", HTMLElement), names.length ? `Chosen: ${some(names, 3)}` : "None chosen");
}

export function startPeerActions() {
  for (const disturbance of DISTURBANCES) {
    const button = find(disturbance.verb, HTMLButtonElement);
    onPress(button, () => disturb(disturbance, button));
  }
  onPress(addButton, add);
  onPress(healButton, () => perform(command(["heal"]), healButton));
  onPress(forgetButton, forget);
  enterPresses(addCount, addButton);
  enterPresses(addId, addButton);
  watch(["ring", "ticked", "inspected"], render);
}
