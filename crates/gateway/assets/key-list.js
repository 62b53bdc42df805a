// The stored keys with their ids and owners, and the keys that are asked for most.

import { get, query } from "./api.js";
import { dataAt, enterPresses, find, make, onPress, setChildren, setText, table } from "./dom.js";
import { count, reasonOf, sideName, some } from "./format.js";
import { isPaused, Refresher, whileTimePasses } from "./refresher.js";
import { fillInKey } from "./request-panel.js";
import { state, update, watch } from "./store.js";

/** @import { Ring } from "./ring.js" */
/** @import { Key, Listing } from "./types.js" */

/** A listing reads the whole ring, so one with more copies than this is listed only on demand. */
const FEW_COPIES = 3000;
const prefix = find("prefix", HTMLInputElement);
const listButton = find("list", HTMLButtonElement);
const note = find("keys-note", HTMLElement);
const list = find("keys", HTMLElement);

let listed = { at: "", more: false };
let failure = "";

/** Why the list is not kept up to date, or null if it is. */
function obstacle() {
  const { ring, outage } = state;
  if (!ring || outage) return "";
  if (ring.blocked) return "A listing may miss the keys of blocked ranges.";
  const copies = ring.peers.reduce((sum, peer) => sum + peer.keys, 0);
  return copies < FEW_COPIES ? null : "List reads the whole ring, so it waits for you.";
}

const listsItself = () => obstacle() === null;

function summary() {
  if (failure) return `The keys cannot be listed: ${failure}`;
  if (!listed.at) return obstacle() ?? "";
  const number = count(state.keys.length, "key");
  const found = listed.more ? `${number} of more, which a prefix narrows` : number;
  return listsItself() ? `${found}.` : `${found}, as of ${listed.at}. ${obstacle()}`;
}

async function refresh() {
  try {
    /** @type {Listing} */
    const { keys, more } = await get(`v1/overview/keys?${query({ prefix: prefix.value })}`);
    [listed, failure] = [{ at: new Date().toLocaleTimeString(), more }, ""];
    update({ keys: keys.toSorted((a, b) => (a.id < b.id ? -1 : 1)) });
  } catch (error) {
    failure = reasonOf(error);
    render();
  }
  listButton.setAttribute("aria-busy", "false");
}

/** @param {Key} key */
function nameOf({ key, key_base64 }) {
  if (key === undefined) return make("span", "hint", `base64 ${key_base64}`);
  const link = make("button", "link", key || "(the empty key)");
  link.dataset.key = key;
  link.title = key;
  // The form takes any key, so two hundred tab stops would only be in the way.
  link.tabIndex = -1;
  return link;
}

/**
 * @param {Ring} ring
 * @param {Key} key
 */
function ownerOf(ring, key) {
  const owner = ring.ownerOf(ring.rangeAt(key.id));
  if (!owner) return make("span", "bad", "blocked");
  const side = ring.sides > 1 && owner.side !== null ? `, side ${sideName(owner.side)}` : "";
  return owner.name + side;
}

function render() {
  const { ring, keys } = state;
  if (!ring) return;
  const rows = keys.map((key) => [nameOf(key), ring.ids.text(key.id), ownerOf(ring, key)]);
  setChildren(list, rows.length ? [table(["Key", "Id", "Owner"], rows)] : []);
  setText(note, summary());
  list.classList.toggle("dimmed", failure !== "");
  const hot = ring.hot.map(({ key, key_id, rate, peers }) => [
    key === null ? ring.ids.keyText(key_id) : nameOf({ key, id: key_id }),
    some(peers.map((id) => ring.nameOf(id))),
    rate.toFixed(1),
  ]);
  const none = make("p", "hint", "No key is asked for often.");
  const busiest = hot.length ? table(["Key", "Served by", ">Req/s"], hot) : none;
  setChildren(find("hot", HTMLElement), [busiest]);
}

export function startKeyList() {
  const refresher = new Refresher(refresh, () => (listsItself() ? whileTimePasses(2000) : null));
  const refreshIfCheap = () => listsItself() && refresher.soon();
  watch(["changes"], refreshIfCheap);
  // Only the next overview tells whether a step has ended what stood in the way.
  watch(["ring"], () => isPaused() && refreshIfCheap());
  watch(["ring", "keys"], render);
  prefix.addEventListener("input", refreshIfCheap);
  enterPresses(prefix, listButton);
  onPress(listButton, () => {
    listButton.setAttribute("aria-busy", "true");
    refresher.now();
  });
  for (const holder of [list, find("hot", HTMLElement)]) {
    holder.addEventListener("click", (event) => {
      const key = dataAt(event, "key");
      if (key !== null) fillInKey(key);
    });
  }
}
