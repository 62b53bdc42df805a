// The shapes that the server sends. Only the type checker reads this file.

/** @typedef {number} Point The top 32 bits of an id. */
/** @typedef {string} HexId 32 hex digits. */
/** @typedef {"node" | "testnet" | "lab"} Kind */

/**
 * @typedef {"up" | "joining" | "leaving" | "stopping" | "sick" | "missing" | "paused" | "stopped"
 *   | "killed" | "left" | "exited" | "replaced"} PeerState
 */

/**
 * @typedef {object} Peer
 * @property {string} id
 * @property {string} name
 * @property {string | null} zone
 * @property {PeerState} state "replaced" is an earlier life of a peer that still runs.
 * @property {number | null} side Null if it does not answer or has no place.
 * @property {number} owned The fraction of the ring that it owns.
 * @property {number} share The fraction of which it holds a copy.
 * @property {number} keys
 * @property {number} bytes
 * @property {number} request_rate
 * @property {boolean} sending
 * @property {boolean} hidden Some peers cannot dial it.
 * @property {Point[]} positions
 */

/**
 * Replicas are indices into the peers. The side can serve the range; null means that none can.
 * @typedef {[first: Point, last: Point, replicas: number[], side: number | null]} Range
 */

/**
 * @typedef {object} Overview
 * @property {Kind} kind
 * @property {number | null} bits Set on a numbered ring.
 * @property {boolean} textbook
 * @property {number} replicas
 * @property {boolean} settled
 * @property {string[]} problems
 * @property {number} sides
 * @property {Peer[]} peers
 * @property {Range[]} ranges In order, and never across zero.
 * @property {{key: string | null, key_id: HexId, rate: number, peers: string[]}[]} hot
 */

/** @typedef {{key?: string, key_base64?: string, id: HexId}} Key */
/** @typedef {{keys: Key[], more: boolean}} Listing */

/** @typedef {{peer: string, name: string, position: HexId}} Place */
/** @typedef {Place & {stale: boolean}} Entry */
/** @typedef {Entry & {reach: number, target: HexId, should_be: Place | null}} Finger */

/**
 * @typedef {object} Tables What a peer knows at one of its positions.
 * @property {HexId} position
 * @property {Entry[]} predecessors
 * @property {Entry[]} successors
 * @property {Finger[]} fingers
 */

/**
 * @typedef {object} Inspection
 * @property {string} peer
 * @property {string} name
 * @property {number} known_peers
 * @property {{name: string, through_name: string}[]} relayed
 * @property {Tables[]} positions
 * @property {{range: [HexId, HexId], role: string, replicas: string[], keys: number}[]} ranges
 */

/**
 * @typedef {object} Hop
 * @property {string} peer
 * @property {string} name
 * @property {HexId} from
 * @property {HexId} position
 * @property {string} by
 * @property {number} left
 * @property {number} ms
 * @property {string[]} timeouts
 */

/**
 * @typedef {object} Trace
 * @property {HexId} key_id
 * @property {string} start
 * @property {string} owner Without replicas, only where the lookup ended.
 * @property {string[]} replicas
 * @property {Hop[]} hops
 */

/** @typedef {{command: string, ok: boolean, text: string, result: object | null}} Outcome */

/**
 * @typedef {object} ScriptLine
 * @property {string} command
 * @property {"ahead" | "running" | "done" | "failed"} state
 * @property {string | null} text
 * @property {Trace | null} [trace] Only for a line of the script that the lab was started with.
 */

/**
 * @typedef {object} Script
 * @property {string} text
 * @property {ScriptLine[]} commands
 */

/** @typedef {"lookups" | "requests" | "ring" | "copies" | "pings"} Topic */

/**
 * @typedef {object} Message
 * @property {string} from
 * @property {string} to
 * @property {Point | null} from_point Null for the lab's own client.
 * @property {Point | null} to_point
 * @property {Topic} topic
 * @property {string} kind
 * @property {string} says
 */

/** @typedef {Message & {sent: number, arrives: number}} Flight */
/** @typedef {Message & {seq: number, at: number, changed: string[], lost: boolean}} Delivery */
/** @typedef {{topics: Topic[], peers: string[]}} Shown */

/**
 * @typedef {object} Lab
 * @property {number} now Virtual milliseconds.
 * @property {boolean} playing
 * @property {number} speed
 * @property {number} actual_speed
 * @property {boolean} can_go_back
 * @property {number} revision
 * @property {Shown} show
 * @property {Flight[]} flying
 * @property {Delivery[]} log
 * @property {number} last_seq
 */

export {};
