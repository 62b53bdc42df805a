// One overview of the ring, with the questions that the page asks of it.

import { hashOf, Ids, POINTS, pointOf } from "./ids.js";

/** @import { HexId, Overview, Peer, PeerState, Point, Range } from "./types.js" */

/** @type {PeerState[]} */
const RUNNING = ["up", "joining", "leaving", "stopping", "sick"];
const byNumber = new Intl.Collator("en", { numeric: true });

/** @param {Peer} peer */
export const runs = (peer) => RUNNING.includes(peer.state);

/**
 * Puts p2 before p10.
 * @param {Peer} a
 * @param {Peer} b
 */
export const inNameOrder = (a, b) => byNumber.compare(a.name, b.name);

export class Ring {
  #all;
  #byId;
  #byName;

  /**
   * @param {Overview} overview
   * @param {Ring | null} earlier It knows where a peer sat that no other has missed yet.
   */
  constructor(overview, earlier) {
    for (const peer of overview.peers) {
      if (!runs(peer) && !peer.positions.length && peer.state !== "left") {
        peer.positions = earlier?.named(peer.name)?.positions ?? [];
      }
    }
    this.kind = overview.kind;
    this.ids = new Ids(overview.bits);
    this.textbook = overview.textbook;
    this.replicas = overview.replicas;
    this.settled = overview.settled;
    this.problems = overview.problems;
    this.sides = overview.sides;
    this.ranges = overview.ranges;
    this.hot = overview.hot;
    /** Without earlier lives, which only ranges may name. */
    this.peers = overview.peers.filter((peer) => peer.state !== "replaced");
    this.#all = overview.peers;
    this.#byId = new Map(overview.peers.map((peer) => [peer.id, peer]));
    this.#byName = new Map(this.peers.map((peer) => [peer.name, peer]));
    /** The fraction of the ring that no side can serve. */
    this.blocked = this.ranges.length ? this.servedBy(null) : 1;
  }

  /** Whether actions are lines of a script, and peers can be disturbed. */
  get scripted() {
    return this.kind !== "node";
  }

  /** @param {string} id */
  peer(id) {
    return this.#byId.get(id);
  }

  /** @param {string} name */
  named(name) {
    return this.#byName.get(name);
  }

  /** @param {string} id */
  nameOf(id) {
    return this.#byId.get(id)?.name ?? id.slice(-6);
  }

  /**
   * A peer as it is now. One that has restarted may have a new id.
   * @param {Peer} earlier
   */
  follow(earlier) {
    const same = this.#byId.get(earlier.id);
    return same && same.state !== "replaced" ? same : this.named(earlier.name);
  }

  /**
   * The position that stands for a whole peer. The first of many is near the top for every peer.
   * @param {string} name
   */
  seatOf(name) {
    const positions = this.named(name)?.positions ?? [];
    return positions[Math.floor(hashOf(name) * positions.length)];
  }

  /** @param {number | null} side */
  servedBy(side) {
    let points = 0;
    for (const range of this.ranges) if (range[3] === side) points += range[1] - range[0] + 1;
    return points / POINTS;
  }

  /** @param {HexId | Point} id */
  rangeAt(id) {
    const point = pointOf(id);
    let [low, high] = [0, this.ranges.length - 1];
    while (low < high) {
      const middle = (low + high) >> 1;
      if ((this.ranges[middle]?.[1] ?? 0) < point) low = middle + 1;
      else high = middle;
    }
    return this.ranges[low];
  }

  /**
   * A blocked range has no owner, and on a split ring only one side has it.
   * @param {Range | undefined} range
   */
  ownerOf(range) {
    if (!range || range[3] === null) return undefined;
    const replicas = range[2].map((index) => this.#all[index]);
    return replicas.find((peer) => peer?.side === range[3]) ?? replicas[0];
  }

  /**
   * The owner, if there is one, comes first.
   * @param {Range} range
   */
  replicasOf(range) {
    const owner = this.ownerOf(range);
    const others = range[2].flatMap((index) => this.#all[index] ?? []).filter((p) => p !== owner);
    return owner ? [owner, ...others] : others;
  }

  /** @param {Peer} peer */
  rangesOf(peer) {
    const index = this.#all.indexOf(peer);
    return this.ranges.filter((range) => range[2].includes(index));
  }
}
