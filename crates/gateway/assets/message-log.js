// The lab's messages in words: the last one under the ring, and a list with its filters.

import { find, followingLatest, make, setChildren } from "./dom.js";
import { seconds } from "./format.js";
import { order } from "./lab.js";
import { tell } from "./notice.js";
import { state, watch } from "./store.js";

/** @import { Delivery, Topic } from "./types.js" */

/** While the lab plays, a longer list would cost frames, and nobody could read it. */
const LISTED_WHILE_PLAYING = 12;
const caption = find("caption", HTMLElement);
const list = find("messages", HTMLElement);
const boxes = [...find("topics", HTMLElement).querySelectorAll("input")];
const peersField = find("shown-peers", HTMLInputElement);
const hint = [...caption.childNodes];

/** @type {WeakMap<Delivery, HTMLElement>} */
const items = new WeakMap();
/** Choices that the server has yet to confirm, which a poll must not undo. */
let unconfirmed = 0;

/** @param {Delivery} message */
function describe({ from, to, kind, topic, at, lost, says, changed }) {
  const route = make("strong", `topic ${topic}`, `${from} → ${to}`);
  const fate = lost ? [make("span", "bad", "lost")] : [];
  return [
    make("div", "", route, make("code", "", kind), ...fate, make("span", "tag", seconds(at))),
    make("p", "says", says),
    ...changed.map((change) => make("p", "changed", change)),
  ];
}

/** @param {Delivery} message */
function itemFor(message) {
  const item = items.get(message) ?? make("li", "", ...describe(message));
  items.set(message, item);
  return item;
}

function render() {
  const { lab } = state;
  if (!lab) return;
  const last = lab.log.at(-1);
  caption.ariaLive = lab.playing ? "off" : "polite";
  setChildren(caption, last ? describe(last) : hint);
  if (unconfirmed === 0) {
    for (const box of boxes) box.checked = lab.show.topics.some((topic) => topic === box.value);
    if (document.activeElement !== peersField) peersField.value = lab.show.peers.join(" ");
  }
  if (list.closest("[hidden]")) return;
  const shown = lab.log.slice(lab.playing ? -LISTED_WHILE_PLAYING : 0).map(itemFor);
  if (shown.length === list.children.length && shown.at(-1) === list.lastChild) return;
  followingLatest(list, () => list.replaceChildren(...shown));
}

async function choose() {
  const topics = boxes.filter((box) => box.checked).map((box) => /** @type {Topic} */ (box.value));
  const peers = peersField.value.split(/[\s,]+/).filter(Boolean);
  const stranger = peers.find((name) => name !== "client" && !state.ring?.named(name));
  if (stranger) return tell("", `No peer is named “${stranger}”.`, false);
  unconfirmed++;
  await order({ show: { topics, peers } });
  unconfirmed--;
}

export function startMessageLog() {
  watch(["lab"], render);
  find("messages-tab", HTMLElement).addEventListener("click", render);
  for (const field of [...boxes, peersField]) field.addEventListener("change", choose);
}
