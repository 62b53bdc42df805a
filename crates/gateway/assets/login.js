// Gets the token from the address, from this tab's storage, or from the user.

import { find } from "./dom.js";
import { state, update, watch } from "./store.js";

const STORED = `chordial token ${location.pathname}`;
const QUOTES_AND_SPACES = /[\s\p{Cf}\p{Pi}\p{Pf}"'`„‚]/gu;
const form = find("login", HTMLFormElement);
const field = find("token", HTMLInputElement);
const complaint = find("login-error", HTMLElement);

/**
 * Drops what comes along with a pasted token: quotes, spaces, or the rest of the address.
 * @param {string} pasted
 */
const cleaned = (pasted) => pasted.replace(/^.*#/, "").replace(QUOTES_AND_SPACES, "");

/** @param {string} pasted */
function offer(pasted) {
  const token = cleaned(pasted);
  // `fetch` throws on much else in a header.
  if (/^[!-~]+$/.test(token)) {
    complaint.textContent = "";
    update({ token });
  } else {
    complaint.textContent = "That is not a token: it has only plain letters and digits.";
  }
}

/** The fragment is never sent, and is taken out of the address at once. */
function takeFragment() {
  const fragment = location.hash.slice(1);
  if (!fragment) return;
  history.replaceState(null, "", location.pathname + location.search);
  offer(new URLSearchParams(`token=${fragment.replaceAll("+", "%2B")}`).get("token") ?? "");
}

/**
 * A browser may refuse storage, and the page then asks again after a reload.
 * @template T
 * @param {(storage: Storage) => T} use
 */
function withStorage(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}

function onToken() {
  const { token } = state;
  withStorage((storage) => (token ? storage.setItem(STORED, token) : storage.removeItem(STORED)));
  if (token) return;
  complaint.textContent = "The server does not accept that token.";
  ask();
}

function ask() {
  document.body.dataset.view = "login";
  field.select();
  field.focus();
}

export function startLogin() {
  watch(["token"], onToken);
  watch(["ring", "outage"], () => {
    if (state.token) document.body.dataset.view = state.ring ? "ring" : "waiting";
  });
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    offer(field.value);
  });
  addEventListener("hashchange", takeFragment);
  if (location.hash) takeFragment();
  else update({ token: withStorage((storage) => storage.getItem(STORED)) });
  if (!state.token) ask();
}
