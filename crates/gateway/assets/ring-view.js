// The drawing of the ring, in three layers, so that a frame repaints only the messages.

import { sideColour, theme } from "./colours.js";
import { dataAt, find, make, setChildren, setText } from "./dom.js";
import { drawBands } from "./draw-bands.js";
import { keyMarks, peerMarks, tableMarks } from "./draw-marks.js";
import { drawMessages } from "./draw-messages.js";
import { traceMarks } from "./draw-trace.js";
import { sideName } from "./format.js";
import { Geometry } from "./geometry.js";
import { virtualNow } from "./lab.js";
import { Labels } from "./labels.js";
import { state, update, watch } from "./store.js";

/** @import { Ring } from "./ring.js" */

const stage = find("stage", HTMLElement);
const marks = find("marks", SVGSVGElement);
const bandCanvas = find("bands", HTMLCanvasElement);
const messageCanvas = find("flights", HTMLCanvasElement);
const pointed = find("pointed", HTMLElement);

let geometry = new Geometry(0, 0, 1);
let colour = theme();
let size = { width: 0, height: 0 };
const due = { bands: false, marks: false, frame: false };

/** @param {Ring} ring */
function drawMarks(ring) {
  const { trace, tables, inspected, keys } = state;
  const scene = { ring, geometry, labels: new Labels(geometry) };
  const peers = peerMarks(scene, inspected);
  const hops = trace ? traceMarks(scene, trace) : [];
  const fingers = inspected && tables ? tableMarks(scene, inspected, tables) : [];
  const stored = keyMarks(scene, keys, trace && ring.ids.place(trace.key_id));
  const { width, height } = geometry;
  marks.setAttribute("viewBox", `${-width / 2} ${-height / 2} ${width} ${height}`);
  marks.classList.toggle("tracing", trace !== null);
  setChildren(marks, [...peers, ...fingers, ...stored, ...hops]);
}

/** @param {Ring} ring */
function drawLegend(ring) {
  const { tables, trace, keys } = state;
  /** @type {[shown: unknown, kind: string, text: string][]} */
  const entries = [
    [ring.blocked, "blocked", "blocked"],
    [keys.length, "key", "key"],
    [tables?.predecessors.length, "predecessor", "predecessor"],
    [tables?.successors.length, "successor", "successor"],
    [tables?.fingers.length, "finger", "finger"],
    [tables?.fingers.length, "target", "target id"],
    [tables?.fingers.some((finger) => finger.stale), "stale", "stale"],
    [trace, "hop", "hop"],
  ];
  const sides = Array.from({ length: ring.sides > 1 ? ring.sides : 0 }, (_, side) => {
    const entry = make("li", "side", `side ${sideName(side)} serves`);
    entry.style.setProperty("--mark", sideColour(side));
    return entry;
  });
  const shown = entries.flatMap(([used, kind, text]) => (used ? make("li", kind, text) : []));
  setChildren(find("legend", HTMLElement), [...sides, ...shown]);
  const bands =
    ring.replicas > 1
      ? "The wide band shows owners, and thin ones copies."
      : "The band shows owners.";
  setText(find("about-bands", HTMLElement), bands);
}

function frame() {
  due.frame = false;
  const { ring, lab, inspected, ticked } = state;
  if (!ring || !size.width) return;
  geometry = new Geometry(size.width, size.height, ring.replicas);
  if (due.bands) drawBands(bandCanvas, geometry, ring, inspected ? [inspected, ...ticked] : ticked);
  if (due.marks) {
    drawMarks(ring);
    drawLegend(ring);
  }
  due.bands = due.marks = false;
  if (lab) drawMessages(messageCanvas, { geometry, ring, colour }, lab, virtualNow());
  if (lab?.playing && !state.outage) redraw();
}

/** @param {("bands" | "marks")[]} layers Besides the messages. */
function redraw(...layers) {
  for (const layer of layers) due[layer] = true;
  if (!due.frame) requestAnimationFrame(frame);
  due.frame = true;
}

/** @param {MouseEvent} event */
function rangeUnder({ clientX, clientY }) {
  const { x, y, width, height } = stage.getBoundingClientRect();
  const place = geometry.placeOn([clientX - x - width / 2, clientY - y - height / 2]);
  return place === null ? undefined : state.ring?.rangeAt(state.ring.ids.pointAt(place));
}

/** @param {MouseEvent} event */
function onClick(event) {
  const { ring } = state;
  const id = dataAt(event, "peer");
  const range = rangeUnder(event);
  const peer = id ? ring?.peer(id) : range && ring?.replicasOf(range)[0];
  const inspected = peer && ring?.follow(peer);
  if (inspected) update({ inspected });
}

/** @param {MouseEvent} event */
function onMove(event) {
  const { ring } = state;
  const range = event.type === "pointermove" ? rangeUnder(event) : undefined;
  stage.classList.toggle("pointing", range !== undefined);
  if (!ring || !range) return setText(pointed, "");
  const names = ring.replicasOf(range).map((peer) => peer.name);
  const owner = ring.ownerOf(range);
  const lines = [
    `${ring.ids.text(range[0])}–${ring.ids.text(range[1])}`,
    owner ? `owner ${owner.name}` : "blocked",
    ...(names.length > (owner ? 1 : 0) ? [`replicas ${names.join(", ")}`] : []),
  ];
  setText(pointed, lines.join("\n"));
}

export function startRingView() {
  watch(["ring", "inspected", "ticked"], () => redraw("bands", "marks"));
  watch(["tables", "trace", "keys"], () => redraw("marks"));
  watch(["lab"], () => redraw());
  new ResizeObserver(() => {
    size = { width: stage.clientWidth, height: stage.clientHeight };
    redraw("bands", "marks");
  }).observe(stage);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
    colour = theme();
    redraw("bands");
  });
  stage.addEventListener("click", onClick);
  stage.addEventListener("pointermove", onMove);
  stage.addEventListener("pointerleave", onMove);
}
