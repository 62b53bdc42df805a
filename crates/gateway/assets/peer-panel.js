// One peer from the inside: its id, its neighbours, its finger table and its ranges.

import { get } from "./api.js";
import { find, make, onPress, setChildren, setEnabled, setText, table } from "./dom.js";
import { reasonOf, whole } from "./format.js";
import { stateOf } from "./peer-columns.js";
import { Refresher, whileTimePasses } from "./refresher.js";
import { runs } from "./ring.js";
import { state, update, watch } from "./store.js";

/** @import { Ring } from "./ring.js" */
/** @import { Entry, Finger, Inspection, Peer, Tables } from "./types.js" */

const picker = find("position", HTMLSelectElement);
const closeButton = find("close-peer", HTMLButtonElement);
const content = find("peer", HTMLElement);

/** @type {Inspection | null} */
let inspection = null;
let failure = "";

async function refresh() {
  const peer = state.inspected;
  if (!peer) return;
  /** @type {Inspection | null} */
  let found = null;
  let reason = "";
  try {
    found = await get(`v1/peers/${encodeURIComponent(peer.id)}`);
  } catch (error) {
    reason = reasonOf(error);
  }
  if (peer.id !== state.inspected?.id) return;
  [inspection, failure] = [found, reason];
  render();
}

/** @param {Entry[]} entries */
function neighbours(entries) {
  const items = entries.map(({ name, stale }) =>
    stale ? make("span", "stale", `${name} (stale)`) : name,
  );
  return items.length ? items.flatMap((item, index) => (index ? [", ", item] : [item])) : ["none"];
}

/** @param {Finger} finger */
function fingerEntry({ name, stale, should_be }) {
  if (!stale) return `→ ${name}`;
  const better = should_be ? `: should be ${should_be.name}` : "";
  return make("span", "stale", `→ ${name} (stale${better})`);
}

/**
 * @param {Ring} ring
 * @param {Peer} peer
 * @param {Tables} tables
 */
function fingerTable(ring, peer, { fingers }) {
  if (!fingers.length) {
    const why = ring.textbook ? "yet" : "are needed while its lists show the whole ring";
    return make("p", "hint", `No fingers ${why}.`);
  }
  const rows = fingers.map((finger) => [
    peer.name + ring.ids.offset(finger.reach),
    fingerEntry(finger),
    ring.ids.text(finger.target),
  ]);
  return Object.assign(table(["Finger", "Points at", ">Target id"], rows), { id: "fingers" });
}

/**
 * @param {Ring} ring
 * @param {Inspection} inspected
 */
function rangeTable(ring, { ranges }) {
  const rows = ranges.map(({ range, role, replicas, keys }) => [
    range.map((id) => ring.ids.text(id)).join("–"),
    role,
    replicas.map((id) => ring.nameOf(id)).join(", "),
    whole(keys),
  ]);
  return Object.assign(table(["Range", "Role", "Replicas", ">Keys"], rows), { id: "ranges" });
}

/**
 * @param {Ring} ring
 * @param {Peer} peer
 * @param {Tables} tables
 */
function facts(ring, peer, tables) {
  const zone = peer.zone ? `, in zone ${peer.zone}` : "";
  /** @type {[string, string, ...(Node | string)[]][]} */
  const lines = [
    ["Id", "", `${ring.ids.text(tables.position)} · ${stateOf(peer, ring)}${zone}`],
    ["Predecessors", "predecessor", ...neighbours(tables.predecessors)],
    ["Successors", "successor", ...neighbours(tables.successors)],
  ];
  const relayed = inspection?.relayed.map((link) => `${link.name} through ${link.through_name}`);
  if (relayed?.length) lines.push(["Relayed links", "", relayed.join(", ")]);
  const items = lines.flatMap(([term, kind, ...text]) => [
    make("dt", kind, term),
    make("dd", kind, ...text),
  ]);
  return make("dl", "", ...items);
}

/** @param {Peer | null} peer */
function excuse(peer) {
  if (!peer) return "Click a peer, in the table or on the ring, to see its neighbours and fingers.";
  if (inspection) return `${peer.name} has no position yet.`;
  if (!runs(peer)) return `${peer.name} does not answer. Its state is “${peer.state}”.`;
  return failure ? `${peer.name} does not answer: ${failure}` : `Asking ${peer.name}…`;
}

function render() {
  const { ring, inspected: peer } = state;
  if (!ring) return;
  const positions = inspection?.positions ?? [];
  const picked = picker.value;
  const tables = positions.find(({ position }) => position === picked) ?? positions[0] ?? null;
  setChildren(
    picker,
    positions.map(({ position }) => new Option(ring.ids.text(position), position)),
  );
  if (picker.value !== tables?.position) picker.value = tables?.position ?? "";
  picker.parentElement?.classList.toggle("unseen", positions.length < 2);
  setEnabled(closeButton, peer !== null);
  setText(find("peer-title", HTMLElement), peer ? `Peer ${peer.name}` : "Peer");
  setChildren(
    content,
    peer && inspection && tables
      ? [facts(ring, peer, tables), fingerTable(ring, peer, tables), rangeTable(ring, inspection)]
      : [make("p", "hint", excuse(peer))],
  );
  update({ tables });
}

export function startPeerPanel() {
  const refresher = new Refresher(refresh, () => (state.inspected ? whileTimePasses(700) : null));
  /** @type {string | undefined} */
  let shownId;
  watch(["ring", "inspected"], () => {
    if (shownId !== state.inspected?.id) {
      [shownId, inspection, failure] = [state.inspected?.id, null, ""];
      refresher.now();
    }
    render();
  });
  watch(["changes"], () => refresher.soon());
  picker.addEventListener("change", render);
  onPress(closeButton, () => update({ inspected: null }));
}
