// Calls the server. Paths are relative, so that a proxy may put a prefix before them.

import { state, update } from "./store.js";

export class ApiError extends Error {
  /**
   * @param {number} status 0 if there was no answer.
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * @param {string} path
 * @param {RequestInit} options
 * @param {string | null} token
 */
export async function call(path, options = {}, token = state.token) {
  const headers = { ...options.headers, Authorization: `Bearer ${token}` };
  const response = await fetch(path, { ...options, headers, cache: "no-store" }).catch(() => {
    throw new ApiError(0, "the server does not answer");
  });
  if (response.ok) return response;
  if (response.status === 401 && token === state.token) update({ token: null });
  // A proxy's error page is not JSON.
  const body = await response.json().catch(() => null);
  throw new ApiError(response.status, body?.error ?? `the server answers ${response.status}`);
}

/**
 * @template T
 * @param {string} path
 * @returns {Promise<T>}
 */
export async function get(path) {
  // The lab may work on an order for any time, and answers nothing meanwhile.
  const signal = state.lab ? null : AbortSignal.timeout(120_000);
  return (await call(path, { signal })).json();
}

/**
 * It has no time limit, since a command in a paused lab waits for the user.
 * @template T
 * @param {string} path
 * @param {object} body
 * @returns {Promise<T>}
 */
export async function post(path, body) {
  const headers = { "Content-Type": "application/json" };
  return (await call(path, { method: "POST", headers, body: JSON.stringify(body) })).json();
}

/**
 * @param {Record<string, string | undefined>} fields
 * @returns {string} Those that are set, as a query.
 */
export function query(fields) {
  return Object.entries(fields)
    .flatMap(([name, value]) => (value === undefined ? [] : `${name}=${encodeURIComponent(value)}`))
    .join("&");
}
