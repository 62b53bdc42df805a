// Keeps the ring up to date.

import { getVital } from "./outage.js";
import { Refresher, whileTimePasses } from "./refresher.js";
import { Ring } from "./ring.js";
import { state, update, watch } from "./store.js";

/** @import { Overview } from "./types.js" */

async function refresh() {
  /** @type {Overview | null} */
  const overview = await getVital("v1/overview");
  if (!overview) return;
  const ring = new Ring(overview, state.ring);
  update({
    ring,
    inspected: (state.inspected && ring.follow(state.inspected)) ?? null,
    ticked: state.ticked.flatMap((peer) => ring.follow(peer) ?? []),
  });
}

export function startOverview() {
  const refresher = new Refresher(refresh, () => (state.outage ? 1000 : whileTimePasses(700)));
  watch(["changes"], () => refresher.soon());
  watch(["token"], () => refresher.now());
}
