// The header: what kind of ring this is, whether it is well, and what to do if it is not.

import { find, make, setChildren, setText } from "./dom.js";
import { count, percent, sideName, some } from "./format.js";
import { runs } from "./ring.js";
import { state, watch } from "./store.js";

/** @import { Ring } from "./ring.js" */
/** @typedef {{level: "good" | "warn" | "bad", verdict: string, details: string[]}} Health */

const KINDS = { node: "Live ring", testnet: "Testnet", lab: "Lab" };
const about = find("about", HTMLElement);
const verdict = find("verdict", HTMLElement);
const details = find("details", HTMLElement);

/** @param {Ring} ring */
function describe(ring) {
  return [
    KINDS[ring.kind],
    count(ring.peers.filter(runs).length, "peer"),
    count(ring.replicas, "copy", "copies"),
    ...(ring.ids.numbered ? [`${ring.ids.bits}-bit ids`] : []),
    ...(ring.textbook ? ["textbook"] : []),
  ].join(" · ");
}

/** @param {Ring} ring */
function splitDetails(ring) {
  const sides = Array.from({ length: ring.sides }, (_, side) => {
    const names = ring.peers.filter((peer) => peer.side === side).map((peer) => peer.name);
    return `Side ${sideName(side)} (${some(names, 4)}) serves ${percent(ring.servedBy(side))}.`;
  });
  const blocked = ring.blocked ? `, and ${percent(ring.blocked)} on every side` : "";
  const remedy = ring.scripted ? "Heal joins them again." : "Mend the network between them.";
  return [`Each range is blocked on all sides but one${blocked}. ${remedy}`, sides.join(" ")];
}

/**
 * @param {Ring} ring
 * @returns {Health}
 */
function healthOf(ring) {
  const down = ring.peers.filter((peer) => !runs(peer) && peer.state !== "left");
  const absent = down.length ? [`Down: ${some(down.map((peer) => peer.name))}.`] : [];
  if (ring.scripted && !ring.peers.some(runs)) {
    const remedy = "Tick some in the table, and press Restart.";
    return { level: "bad", verdict: "No peer is running", details: [...absent, remedy] };
  }
  if (!ring.ranges.length) {
    return { level: "bad", verdict: "No peer answers", details: [...absent, ...ring.problems] };
  }
  if (ring.sides > 1) {
    const lines = [...splitDetails(ring), ...absent, ...ring.problems];
    return { level: "bad", verdict: `Split into ${ring.sides} sides`, details: lines };
  }
  if (ring.blocked) {
    const forget = ring.scripted ? "Forget" : "“chordial forget”";
    const remedy = `If it stays so, restart them. ${forget} gives them up, and may lose keys.`;
    const lines = [...absent.map((line) => `${line} ${remedy}`), ...ring.problems];
    return { level: "bad", verdict: `${percent(ring.blocked)} blocked`, details: lines };
  }
  const lines = [...absent, ...ring.problems];
  if (!ring.settled) return { level: "warn", verdict: "Not settled", details: lines };
  return { level: "good", verdict: "Settled", details: lines };
}

/** @returns {Health | null} */
function health() {
  const { ring, outage } = state;
  if (!outage) return ring && healthOf(ring);
  const since = `No news since ${outage.since.toLocaleTimeString()}: ${outage.reason}.`;
  const old = ring ? "What is dimmed is from before then. " : "";
  return {
    level: "bad",
    verdict: "Out of touch",
    details: [since, `${old}The page keeps trying.`],
  };
}

function render() {
  document.body.classList.toggle("old", state.outage !== null);
  if (state.ring) {
    document.body.dataset.kind = state.ring.kind;
    setText(about, describe(state.ring));
  }
  const now = health();
  if (!now) return;
  verdict.className = now.level;
  setText(verdict, now.verdict);
  setChildren(
    details,
    now.details.map((line) => make("li", "", line)),
  );
}

export function startHealth() {
  watch(["ring", "outage"], render);
}
