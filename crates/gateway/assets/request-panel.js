// The form for puts, gets, deletes and traces, and the answer to the last of them.

import { perform } from "./actions.js";
import { enterPresses, find, make, onPress, setChildren, table } from "./dom.js";
import { count, percent, reasonOf } from "./format.js";
import { tell } from "./notice.js";
import { actionFor } from "./requests.js";
import { runs } from "./ring.js";
import { state, update, watch } from "./store.js";

/** @import { Request, Verb } from "./requests.js" */
/** @import { Ring } from "./ring.js" */
/** @import { Outcome, Trace } from "./types.js" */

/** @type {Verb[]} */
const VERBS = ["put", "get", "delete", "trace"];
const MOST_SUGGESTED = 100;
const by = find("by", HTMLSelectElement);
const subject = find("subject", HTMLInputElement);
const value = find("value", HTMLInputElement);
const via = find("via", HTMLInputElement);
const answer = find("answer", HTMLElement);
const firstHint = answer.textContent ?? "";

/** Tells the latest request from those that it has overtaken. */
let turn = 0;

/**
 * @param {Ring} ring
 * @param {Verb} verb
 * @returns {Request}
 */
function readForm(ring, verb) {
  const name = via.value.trim();
  const peer = ring.named(name);
  if (name && !peer) throw new Error(`No peer is named “${name}”.`);
  const what = by.value === "id" ? { id: ring.ids.parse(subject.value) } : { key: subject.value };
  return { verb, ...what, value: value.value, via: peer };
}

/**
 * Names a finger as the paper and the finger table do: "+32" for "+1/2".
 * @param {Ring} ring
 * @param {string} by
 */
function choiceOf({ ids, textbook }, by) {
  if (!ids.numbered || !textbook) return by;
  return by.replace(/([+-])1\/([\d.]+)$/, (_, sign, parts) => ids.offset(1 / Number(sign + parts)));
}

/**
 * @param {Ring} ring
 * @param {Trace} trace
 */
function describeTrace(ring, { key_id, start, owner, replicas, hops }) {
  const names = (/** @type {string[]} */ ids) => ids.map((id) => ring.nameOf(id)).join(", ");
  const route = `${ring.ids.keyText(key_id)} from ${names([start])}: ${count(hops.length, "hop")}.`;
  const silence = replicas.length ? "" : ", but the range did not answer";
  const end = replicas.includes(owner)
    ? `The owner is ${names([owner])}.`
    : `The lookup ended at ${names([owner])}${silence}.`;
  const copies = replicas.some((id) => id !== owner) ? ` Replicas: ${names(replicas)}.` : "";
  const rows = hops.map((hop, index) => [
    `${index + 1}`,
    hop.name,
    choiceOf(ring, hop.by) +
      (hop.timeouts.length ? `, after no answer from ${names(hop.timeouts)}` : ""),
    percent(hop.left),
    hop.ms.toFixed(hop.ms < 10 ? 2 : 0),
  ]);
  const summary = make("p", replicas.length ? "" : "bad", `${route} ${end}${copies}`);
  if (!rows.length) return [summary];
  return [summary, table(["Hop", "To", "Chosen by", ">Ring left", ">ms"], rows)];
}

/** @param {Outcome} outcome */
export function showAnswer({ command, ok, text, result }) {
  const trace = result && "hops" in result ? /** @type {Trace} */ (result) : null;
  update({ trace });
  if (trace && state.ring) {
    answer.replaceChildren(...describeTrace(state.ring, trace));
    return;
  }
  const found = result && "value" in result ? `${result.value}` : null;
  const body = make("pre", ok ? "" : "bad", found === "" ? "(the empty value)" : (found ?? text));
  answer.replaceChildren(...(command ? [make("code", "", command)] : []), body);
}

export function clearAnswer(hint = firstHint) {
  turn++;
  update({ trace: null });
  answer.replaceChildren(make("p", "hint", hint));
}

/**
 * @param {Verb} verb
 * @param {HTMLElement} button
 */
async function submit(verb, button) {
  if (!state.ring) return;
  try {
    const action = actionFor(state.ring, readForm(state.ring, verb));
    const started = perform(action, button);
    if (!started) return;
    clearAnswer(`Waiting for ${action.name}`);
    const mine = turn;
    const outcome = await started;
    if (mine === turn) showAnswer(outcome);
  } catch (error) {
    clearAnswer("");
    showAnswer({ command: "", ok: false, text: reasonOf(error), result: null });
    tell("", reasonOf(error), false);
  }
}

function renderForm() {
  if (!state.ring) return;
  subject.placeholder = by.value === "id" ? state.ring.ids.hint : "the empty key";
  const suggested = state.ring.peers.filter(runs).slice(0, MOST_SUGGESTED);
  setChildren(
    find("peer-names", HTMLDataListElement),
    suggested.map((peer) => new Option(peer.name)),
  );
}

/** @param {string} key */
export function fillInKey(key) {
  by.value = "key";
  subject.value = key;
  renderForm();
  find("get", HTMLButtonElement).focus();
}

export function startRequestPanel() {
  for (const verb of VERBS) {
    const button = find(verb, HTMLButtonElement);
    onPress(button, () => submit(verb, button));
  }
  onPress(find("clear", HTMLButtonElement), () => clearAnswer());
  enterPresses(subject, find("trace", HTMLButtonElement));
  enterPresses(via, find("trace", HTMLButtonElement));
  enterPresses(value, find("put", HTMLButtonElement));
  by.addEventListener("change", renderForm);
  watch(["ring"], renderForm);
}
