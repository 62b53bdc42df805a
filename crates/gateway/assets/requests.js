// Puts, gets, deletes and traces: as lines of the script, or through a node's own HTTP API.

import { command } from "./actions.js";
import { ApiError, call, query } from "./api.js";
import { count, size } from "./format.js";

/** @import { Action } from "./actions.js" */
/** @import { Ring } from "./ring.js" */
/** @import { Outcome, Peer } from "./types.js" */

/** @typedef {"put" | "get" | "delete" | "trace"} Verb */
/** @typedef {{verb: Verb, key?: string, id?: string, value: string, via?: Peer}} Request */

/** @param {Request} request */
function wordsOf({ verb, key, id, value, via }) {
  const operands = [...(key === undefined ? [] : [key]), ...(verb === "put" ? [value] : [])];
  return [
    verb,
    ...(via ? ["--via", via.name] : []),
    ...(id === undefined ? [] : ["--id", id]),
    ...(operands.length ? ["--", ...operands] : []),
  ];
}

/** @param {ArrayBuffer} bytes */
function readable(bytes) {
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch {
    return null;
  }
}

/**
 * The key goes in the query, since a browser rewrites "." and ".." in a path.
 * @param {Request} request
 * @returns {Promise<Omit<Outcome, "command">>}
 */
async function askNode({ verb, key, id, value, via }) {
  if (verb === "trace") {
    const response = await call(`v1/trace/?${query({ key, id, via: via?.id })}`);
    return { ok: true, text: "", result: await response.json() };
  }
  const path = `v1/keys/?${query({ key })}`;
  if (verb !== "get") {
    const options = verb === "put" ? { method: "PUT", body: value } : { method: "DELETE" };
    const result = await (await call(path, options)).json();
    const done = verb === "put" ? "stored" : "deleted";
    return { ok: true, text: `${done} on ${count(result.copies, "peer")}`, result };
  }
  try {
    const bytes = await (await call(path)).arrayBuffer();
    const text = readable(bytes);
    if (text !== null) return { ok: true, text, result: { value: text } };
    return { ok: true, text: `${size(bytes.byteLength)} that are not text`, result: null };
  } catch (error) {
    if (!(error instanceof ApiError) || error.status !== 404) throw error;
    return { ok: false, text: "the key has no value", result: null };
  }
}

/**
 * @param {Ring} ring
 * @param {Request} request
 * @returns {Action}
 */
export function actionFor(ring, request) {
  const line = command(wordsOf(request));
  if (ring.scripted) return line;
  if (request.verb !== "trace" && request.id !== undefined) {
    throw new Error("On a live ring only a trace takes an id. Give a key.");
  }
  if (request.verb !== "trace" && request.via) {
    throw new Error("On a live ring only a trace can start at another peer. Empty “from”.");
  }
  return { ...line, start: async () => ({ command: line.name, ...(await askNode(request)) }) };
}
