// Keeps the page in step with the API. Whatever comes from the ring goes in as text, never as HTML.

import { RingView, colour, turns } from "./ring.js";

const HOP_DELAY = 550;
const $ = (selector) => document.querySelector(selector);
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const view = new RingView($("#ring"), choose);

let ring = null;
let inspection = null;
let tracesStarted = 0;
const chosen = new Set();
/** Every peer seen so far: one that was killed stays listed, so that it can be restarted. */
const rows = new Map();

async function api(path, options = {}) {
  const headers = { Authorization: `Bearer ${sessionStorage.token ?? ""}`, "Content-Type": "application/json" };
  const response = await fetch(path, { ...options, headers });
  $("#login").hidden = response.status !== 401;
  if (!response.ok) throw new Error(await response.json().then((body) => body.error, () => response.statusText));
  return response.status === 204 ? null : response.json();
}

async function reporting(work) {
  $("#message").textContent = "";
  await work().catch((error) => ($("#message").textContent = error.message));
}

const nameOf = (id) => rows.get(id)?.name ?? id.slice(-6);
const names = (ids) => ids.map(nameOf).join(", ");

function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(bytes || 1) / 10));
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

function addRow(table, texts) {
  const row = table.tBodies[0].insertRow();
  texts.forEach((text, column) => Object.assign(row.insertCell(), { textContent: text, className: table.tHead.rows[0].cells[column].className }));
  return row;
}

/** Rows are updated in place, so that keyboard focus survives a refresh. */
function peerRow({ id, name }) {
  if (!rows.has(id)) {
    const row = addRow($("#peers"), Array(6).fill(""));
    const button = Object.assign(document.createElement("button"), { textContent: name, onclick: (event) => choose(id, event.shiftKey) });
    row.cells[0].append(button);
    row.cells[2].className = "share";
    row.style.setProperty("--colour", colour(name));
    rows.set(id, { name, row, button });
  }
  return rows.get(id).row;
}

function render() {
  const fullest = Math.max(...ring.peers.map((peer) => peer.share));
  ring.peers.forEach(peerRow);
  for (const [id, { row, button }] of rows) {
    const peer = ring.peers.find((other) => other.id === id);
    const state = peer?.transfers.length ? `${peer.state}, sending` : (peer?.state ?? "gone");
    const figures = peer ? [`${(100 * peer.share).toFixed(1)}%`, peer.keys.toLocaleString(), size(peer.bytes), peer.request_rate.toFixed(0)] : Array(4).fill("");
    [state, ...figures].forEach((text, column) => (row.cells[column + 1].textContent = text));
    row.classList.toggle("absent", state === "missing" || state === "gone");
    row.style.setProperty("--fill", `${(100 * (peer?.share ?? 0)) / fullest}%`);
    button.setAttribute("aria-pressed", chosen.has(id));
  }
  view.show(ring, chosen);

  const missing = ring.peers.filter((peer) => peer.state === "missing").map((peer) => peer.id);
  $("#status").textContent = (ring.settled ? "Settled" : "Not settled") + (missing.length ? `; missing: ${names(missing)}` : "");
  $("#status").className = ring.settled ? "settled" : "";
  $("#problems").replaceChildren(...ring.problems.map((textContent) => Object.assign(document.createElement("li"), { textContent })));
  $("#controls").hidden = !ring.controls;
  document.querySelectorAll("[data-needs-peer]").forEach((button) => (button.disabled = !chosen.size));
  $("#hot-section").hidden = !ring.hot.length;
  $("#hot").tBodies[0].replaceChildren();
  ring.hot.slice(0, 5).forEach((hot) => addRow($("#hot"), [hot.key ?? "(no value)", names(hot.peers), hot.rate.toFixed(1)]));
  $("#main").hidden = false;
}

function renderTables() {
  const positions = inspection?.positions ?? [];
  const labels = positions.map(({ position }) => position.slice(0, 8));
  if (String([...$("#position").options].map((option) => option.text)) !== String(labels)) {
    $("#position").replaceChildren(...labels.map((label) => new Option(label)));
  }
  const tables = positions[$("#position").selectedIndex];
  $("#chosen").hidden = !tables;
  view.showTables(positions, tables);
  if (!tables) return;
  const reach = (finger) => `${finger.reach < 0 ? "−" : "+"}1/${Math.round(1 / Math.abs(finger.reach))} ${nameOf(finger.peer)}`;
  $("#chosen-name").textContent = inspection.name;
  $("#successors").textContent = names(tables.successors.map((entry) => entry.peer)) || "none";
  $("#fingers").textContent = tables.fingers.map(reach).join(", ") || "none needed: its lists show the whole ring";
}

async function inspect() {
  const id = [...chosen].at(-1);
  const found = id && (await api(`v1/peers/${id}`).catch(() => null));
  if (id !== [...chosen].at(-1)) return;
  inspection = found;
  renderTables();
}

function choose(id, several) {
  const wasChosen = chosen.delete(id);
  if (!several) chosen.clear();
  if (!wasChosen) chosen.add(id);
  render();
  inspect();
}

async function trace() {
  const turn = ++tracesStarted;
  const via = chosen.size ? `?via=${[...chosen].at(-1)}` : "";
  const { key_id, start, hops, owner, replicas } = await api(`v1/trace/${encodeURIComponent($("#key").value)}${via}`);
  const positions = ring.peers.find((peer) => peer.id === start)?.positions ?? [];
  const stops = hops.map((hop) => turns(hop.position));
  view.startTrace(turns(key_id), RingView.nearest(positions, stops[0] ?? turns(key_id)), nameOf(start), stops);
  render();
  $("#hops").tBodies[0].replaceChildren();
  $("#hops").hidden = !hops.length;
  $("#verdict").textContent = `From ${nameOf(start)}…`;
  for (const [index, hop] of hops.entries()) {
    view.addHop(turns(hop.position), hop.name);
    const detour = hop.timeouts.length ? `, after no answer from ${names(hop.timeouts)}` : "";
    addRow($("#hops"), [index + 1, hop.name, hop.by + detour, `${(100 * hop.left).toFixed(3)}%`, `${hop.ms.toFixed(2)} ms`]);
    await pause(HOP_DELAY);
    if (turn !== tracesStarted) return;
  }
  $("#verdict").textContent = `From ${nameOf(start)} to the owner, ${nameOf(owner)}. Replicas: ${names(replicas) || "no answer"}.`;
}

function onSubmit(form, work) {
  $(form).addEventListener("submit", (event) => {
    event.preventDefault();
    reporting(work);
  });
}

onSubmit("#trace", trace);
onSubmit("#login", async () => (sessionStorage.token = $("#token").value.trim()));
$("#position").addEventListener("change", renderTables);
$("#controls").addEventListener("click", ({ target: { dataset } }) => {
  if (dataset.action) reporting(() => api(`v1/testnet/${dataset.action}`, { method: "POST", body: JSON.stringify([...chosen]) }));
});

// The token comes in the fragment, which is never sent, and is taken out of the address at once.
if (location.hash) {
  sessionStorage.token = location.hash.slice(1);
  history.replaceState(null, "", location.pathname);
}

for (;;) {
  const asked = performance.now();
  if (!document.hidden || !ring) {
    try {
      ring = await api("v1/ring");
      render();
      await inspect();
    } catch (error) {
      Object.assign($("#status"), { className: "", textContent: $("#login").hidden ? error.message : "Needs the token" });
    }
  }
  // Each refresh asks every peer, so a large ring is asked less often.
  await pause(Math.max(500, 3 * (performance.now() - asked)));
}
