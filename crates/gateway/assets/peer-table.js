// The table of peers: a page at a time, with a filter, sorting, and one tab stop.

import { colourOf } from "./colours.js";
import { dataAt, find, make, setEnabled, setText } from "./dom.js";
import { whole } from "./format.js";
import { COLUMNS, NAME, stateOf } from "./peer-columns.js";
import { inNameOrder, runs } from "./ring.js";
import { state, update, watch } from "./store.js";

/** @import { Ring } from "./ring.js" */
/** @import { Peer } from "./types.js" */

const PAGE = 50;
const HEADER = -1;
const grid = find("peers", HTMLTableElement);
const filter = find("filter", HTMLInputElement);
const earlier = find("earlier", HTMLButtonElement);
const later = find("later", HTMLButtonElement);
const headings = COLUMNS.map((column) => make("th", column.figures ? "number" : "", column.title));
const tickAll = checkbox("Tick all that the filter lets through");
const header = make("tr", "", make("th", "tick", tickAll), ...headings);
grid.createTHead().append(header);
const body = grid.createTBody();

let sorting = { column: NAME, direction: 1 };
/** @type {Peer[]} */
let listed = [];
let page = 0;
/** Where the arrow keys are: a place in `listed`, or a cell of the header. */
const cursor = { row: 0, cell: 1 };

/** @param {string} label */
function checkbox(label) {
  return Object.assign(make("input"), { type: "checkbox", tabIndex: -1, ariaLabel: label });
}

/**
 * @param {Ring} ring
 * @param {boolean} keepOrder So that no row moves from under the pointer or the cursor.
 */
function relist(ring, keepOrder) {
  const wanted = filter.value.trim().toLowerCase();
  const matches = (/** @type {Peer} */ peer) =>
    `${peer.name} ${stateOf(peer, ring)} ${peer.zone ?? ""}`.toLowerCase().includes(wanted);
  const places = new Map(keepOrder ? listed.map((peer, index) => [peer.name, index]) : []);
  const place = (/** @type {Peer} */ peer) => places.get(peer.name) ?? places.size;
  const { column, direction } = sorting;
  listed = (wanted ? ring.peers.filter(matches) : ring.peers).toSorted(
    (a, b) => place(a) - place(b) || direction * column.order(a, b, ring) || inNameOrder(a, b),
  );
  page = Math.max(0, Math.min(page, Math.ceil(listed.length / PAGE) - 1));
  cursor.row = Math.min(cursor.row, Math.max(0, listed.length - 1));
}

/** @param {number} index */
function addRow(index) {
  const cells = COLUMNS.map((column) => make("td", column.figures ? "number" : ""));
  const row = make("tr", "", make("td", "tick", checkbox("")), ...cells);
  row.id = `peer-row-${index}`;
  return body.appendChild(row);
}

/**
 * @param {HTMLTableRowElement} row
 * @param {Peer} peer
 * @param {Ring} ring
 * @param {boolean} ticked
 */
function fillRow(row, peer, ring, ticked) {
  row.dataset.peer = peer.id;
  row.classList.toggle("down", !runs(peer));
  row.classList.toggle("left", peer.state === "left");
  row.ariaSelected = `${peer === state.inspected}`;
  row.style.setProperty("--colour", colourOf(peer));
  const box = row.querySelector("input");
  if (box) Object.assign(box, { checked: ticked, ariaLabel: `Tick ${peer.name}` });
  for (const [index, column] of COLUMNS.entries()) {
    const [cell, text] = [row.cells[index + 1], column.text(peer, ring)];
    if (cell && cell.textContent !== text) Object.assign(cell, { textContent: text, title: text });
  }
}

function render() {
  const { ring } = state;
  if (!ring) return;
  const ticked = new Set(state.ticked);
  const first = page * PAGE;
  const shown = listed.slice(first, first + PAGE);
  for (const [index, peer] of shown.entries()) {
    fillRow(body.rows[index] ?? addRow(index), peer, ring, ticked.has(peer));
  }
  while (body.rows.length > shown.length) body.deleteRow(-1);
  tickAll.checked = listed.length > 0 && listed.every((peer) => ticked.has(peer));
  tickAll.indeterminate = !tickAll.checked && ticked.size > 0;
  const descending = sorting.column.figures === sorting.direction > 0;
  for (const [index, heading] of headings.entries()) {
    const sorted = COLUMNS[index] === sorting.column;
    heading.ariaSort = sorted ? (descending ? "descending" : "ascending") : null;
  }
  const span = `${whole(first + 1)}–${whole(first + shown.length)} of ${whole(listed.length)}`;
  setText(find("page", HTMLElement), listed.length ? span : "none");
  setEnabled(earlier, page > 0);
  setEnabled(later, first + PAGE < listed.length);
  const held = 100 * Math.min(ring.replicas, ring.peers.length);
  const holds = held > 100 ? `counts its copies too, and adds up to ${held}%` : "is the same here";
  setText(find("shares", HTMLElement), `Owns is a peer's part of the ring. Holds ${holds}.`);
  renderCursor();
}

const underCursor = () =>
  cursor.row === HEADER ? header.cells[cursor.cell] : body.rows[cursor.row - page * PAGE];

function renderCursor() {
  grid.querySelector(".cursor")?.classList.remove("cursor");
  underCursor()?.classList.add("cursor");
  grid.setAttribute("aria-activedescendant", underCursor()?.id ?? "");
}

/** @param {number} to */
function turnTo(to) {
  if (to < 0 || (to > 0 && to * PAGE >= listed.length)) return;
  page = to;
  if (cursor.row !== HEADER) cursor.row = to * PAGE;
  grid.parentElement?.scrollTo({ top: 0 });
  render();
}

function startOver() {
  if (state.ring) relist(state.ring, false);
  turnTo(0);
}

/** @param {number} cell */
function pressHeader(cell) {
  const column = COLUMNS[cell - 1];
  if (column) {
    sorting = { column, direction: column === sorting.column ? -sorting.direction : 1 };
    startOver();
  } else {
    const ticked = new Set(state.ticked);
    update({ ticked: listed.every((peer) => ticked.has(peer)) ? [] : [...listed] });
  }
}

/** @param {Peer} peer */
function toggle(peer) {
  const others = state.ticked.filter((other) => other !== peer);
  update({ ticked: others.length < state.ticked.length ? others : [...others, peer] });
}

/** @param {MouseEvent} event */
function onClick(event) {
  const cell = event.target instanceof Element ? event.target.closest("td, th") : null;
  if (!(cell instanceof HTMLTableCellElement)) return;
  grid.focus({ preventScroll: true });
  cursor.row = listed.findIndex((peer) => peer.id === dataAt(event, "peer"));
  cursor.cell = cell.cellIndex;
  const peer = listed[cursor.row];
  if (!peer) pressHeader(cell.cellIndex);
  else if (cell.cellIndex === 0) toggle(peer);
  else update({ inspected: peer });
  renderCursor();
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  if (event.altKey || event.ctrlKey || event.metaKey) return;
  const { key } = event;
  const peer = listed[cursor.row];
  const rows = { ArrowUp: -1, ArrowDown: 1, PageUp: -10, PageDown: 10 }[key];
  const row = rows ? cursor.row + rows : { Home: 0, End: listed.length - 1 }[key];
  const cells = { ArrowLeft: -1, ArrowRight: 1 }[key];
  if (row !== undefined) {
    cursor.row = Math.max(HEADER, Math.min(row, listed.length - 1));
    page = Math.floor(Math.max(0, cursor.row) / PAGE);
  } else if (cells && !peer) {
    cursor.cell = Math.max(
      state.ring?.scripted ? 0 : 1,
      Math.min(cursor.cell + cells, COLUMNS.length),
    );
  } else if (key !== " " && key !== "Enter") return;
  else if (!peer) pressHeader(cursor.cell);
  else if (key === " " && state.ring?.scripted) toggle(peer);
  else update({ inspected: peer });
  event.preventDefault();
  render();
  underCursor()?.scrollIntoView({ block: "nearest", inline: "nearest" });
}

export function startPeerTable() {
  for (const cell of header.cells) cell.id = `peer-heading-${cell.cellIndex}`;
  watch(["ring"], () => state.ring && relist(state.ring, grid.matches(":hover, :focus-visible")));
  watch(["ring", "ticked", "inspected"], render);
  grid.addEventListener("click", onClick);
  grid.addEventListener("keydown", onKey);
  filter.addEventListener("input", startOver);
  earlier.addEventListener("click", () => turnTo(page - 1));
  later.addEventListener("click", () => turnTo(page + 1));
}
