// Paints the lab's messages where they are at a moment of virtual time.

import { along } from "./geometry.js";

/** @import { Curve, Geometry } from "./geometry.js" */
/** @import { Ring } from "./ring.js" */
/** @import { Lab, Message } from "./types.js" */

/** With more in flight than this, their names and ways would hide the ring. */
const MOST_NAMED = 8;
const MOST_WITH_WAYS = 40;
const TAIL = 0.06;
const LINE = 13;
/** A message may take less than a frame, so its way fades over so many real milliseconds. */
const AFTERGLOW = 700;

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Curve} curve
 */
function strokeCurve(context, [a, b, c, d]) {
  context.beginPath();
  context.moveTo(...a);
  context.bezierCurveTo(...b, ...c, ...d);
  context.stroke();
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Curve} curve
 * @param {number} t How far along it is.
 * @param {number} radius
 */
function fillComet(context, curve, t, radius) {
  const [x, y] = along(curve, t);
  const [tailX, tailY] = along(curve, Math.max(0, t - TAIL));
  const backwards = Math.atan2(tailY - y, tailX - x);
  context.beginPath();
  context.arc(x, y, radius, backwards + 1.2, backwards - 1.2);
  context.lineTo(tailX, tailY);
  context.fill();
}

/**
 * @param {HTMLCanvasElement} canvas
 * @param {{geometry: Geometry, ring: Ring, colour: (name: string) => string}} view
 * @param {Lab} lab
 * @param {number} now
 */
export function drawMessages(canvas, { geometry, ring, colour }, lab, now) {
  const context = geometry.prepare(canvas);
  const placeOf = (/** @type {string} */ name, /** @type {number | null} */ point) =>
    point === null ? null : ring.ids.place(ring.seatOf(name) ?? point);
  const wayOf = (/** @type {Message} */ message) =>
    geometry.chord(
      placeOf(message.from, message.from_point),
      placeOf(message.to, message.to_point),
    );
  /** @type {{x: number, y: number, half: number}[]} */
  const written = [];
  /**
   * Leaves out a text that would cover an earlier one.
   * @param {string} text
   * @param {[number, number]} at
   */
  const write = (text, [x, y]) => {
    const half = context.measureText(text).width / 2;
    const covers = written.some(
      (other) => Math.abs(other.y - y) < LINE && Math.abs(other.x - x) < other.half + half,
    );
    if (covers) return;
    written.push({ x, y, half });
    Object.assign(context, { strokeStyle: colour("page"), lineWidth: 4 });
    context.strokeText(text, x, y);
    context.fillText(text, x, y);
  };
  Object.assign(context, { font: "12px system-ui", textAlign: "center", lineJoin: "round" });

  const glow = AFTERGLOW * Math.min(lab.speed, lab.actual_speed || lab.speed);
  const glowing = lab.playing
    ? lab.log.slice(-MOST_WITH_WAYS).filter((m) => now - m.at < glow)
    : [];
  for (const message of glowing) {
    const globalAlpha = 0.5 * (1 - (now - message.at) / glow);
    Object.assign(context, { strokeStyle: colour(message.topic), lineWidth: 1, globalAlpha });
    strokeCurve(context, wayOf(message));
  }
  context.globalAlpha = 1;

  const flying = lab.flying.filter((message) => message.arrives >= now);
  const last = lab.log.at(-1);
  const delivered = !lab.playing && last && now - last.at < 0.001 ? last : null;
  if (delivered) {
    const curve = wayOf(delivered);
    const tint = colour(delivered.lost ? "bad" : delivered.topic);
    Object.assign(context, { strokeStyle: tint, fillStyle: tint, lineWidth: 3 });
    context.setLineDash(delivered.lost ? [6, 6] : []);
    strokeCurve(context, curve);
    context.setLineDash([]);
    fillComet(context, curve, 1, 7);
    const [x, y] = along(curve, 0.5);
    write(delivered.lost ? `${delivered.kind}, lost` : delivered.kind, [x, y - 8]);
  }
  for (const message of flying) {
    const curve = wayOf(message);
    const t = Math.max(0, (now - message.sent) / (message.arrives - message.sent || 1));
    context.fillStyle = colour(message.topic);
    if (flying.length <= MOST_WITH_WAYS) {
      Object.assign(context, { strokeStyle: context.fillStyle, lineWidth: 1, globalAlpha: 0.3 });
      strokeCurve(context, curve);
      context.globalAlpha = 1;
    }
    fillComet(context, curve, t, flying.length <= MOST_WITH_WAYS ? 5 : 2.5);
    if (flying.length <= MOST_NAMED) {
      // A name stays clear of the bands, where messages begin and end.
      const [x, y] = along(curve, t);
      const inwards = Math.min(1, (geometry.inner - 36) / (Math.hypot(x, y) || 1));
      write(message.kind, [x * inwards, y * inwards - 10]);
    }
  }
  const messages = [...(delivered ? [delivered] : []), ...glowing, ...flying];
  if (messages.some((message) => message.from_point === null || message.to_point === null)) {
    context.fillStyle = colour("text");
    context.fillRect(-4, -4, 8, 8);
    write("client", [0, 20]);
  }
}
