// Draws the ring. Places are in turns: 0 is the top, and 1 is once round clockwise.

const OWNERS = 318;
const INNER = 262;
const STRIP = 380;

export const turns = (id) => parseInt(id.slice(0, 12), 16) / 2 ** 48;

/** The same name always gets the same colour, and p0, p1, ... get hues far apart. */
export function colour(name) {
  const number = [...name].reduce((sum, character) => (sum * 10 + character.codePointAt(0)) % 9973, 0);
  return `oklch(${0.62 + 0.06 * (number % 3)} 0.13 ${(number * 137.508) % 360})`;
}

const point = (at, radius) => [radius * Math.sin(2 * Math.PI * at), -radius * Math.cos(2 * Math.PI * at)].map((n) => n.toFixed(2));
const apart = (a, b) => Math.min(Math.abs(a - b), 1 - Math.abs(a - b));

function arc([first, last], radius) {
  const [from, to] = [turns(first), turns(last)];
  // Too short to see, and a browser would draw a square for it.
  if (to - from < 0.00005) return "";
  const curve = (end) => `A${radius} ${radius} 0 0 1 ${point(end, radius)}`;
  return `M${point(from, radius)}${curve((from + to) / 2)}${curve(to)}`;
}

/** Bends towards the centre, so that even the shortest hop can be seen. */
function chord(from, to) {
  const depth = INNER * (0.8 - 1.2 * apart(from, to));
  const spread = apart(from, to) < 0.02 ? 0.015 * Math.sign(Math.sin(2 * Math.PI * (to - from))) : 0;
  return `M${point(from, INNER)}C${point(from - spread, depth)} ${point(to + spread, depth)} ${point(to, INNER)}`;
}

const tick = (at, outer = OWNERS + 18) => `M${point(at, INNER)}L${point(at, outer)}`;

function element(name, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", name);
  Object.entries(attributes).forEach(([key, value]) => node.setAttribute(key, value));
  node.textContent = text;
  return node;
}

const path = (d, kind, width, more = {}) => element("path", { d, class: kind, "stroke-width": width, ...more });

function label(at, radius, kind, text) {
  const [x, y] = point(at, radius);
  return element("text", { x, y, class: kind }, text);
}

export class RingView {
  #layers = {};
  #last = null;
  #stops = [];
  /** Where a place falls on the magnified strip, if the trace needs one. */
  #magnify = null;

  constructor(svg, onChoose) {
    const head = element("marker", { id: "head", viewBox: "0 0 10 10", refX: 9, refY: 5, markerWidth: 5, markerHeight: 5, orient: "auto" });
    head.append(element("path", { d: "M0 0L10 5L0 10z" }));
    svg.append(head);
    for (const name of ["bands", "moves", "centre", "tables", "trace"]) {
      this.#layers[name] = svg.appendChild(element("g", {}));
    }
    this.#layers.bands.addEventListener("click", (event) => event.target.dataset.peer && onChoose(event.target.dataset.peer, event.shiftKey));
  }

  /** One path for each peer and band, so that 200 peers are as quick to draw as 3. */
  show({ peers, ranges }, chosen) {
    const bands = new Map();
    const step = 30 / Math.max(2, ...ranges.map(({ replicas }) => replicas.length - 1));
    for (const { range, replicas } of ranges) {
      replicas.forEach((id, rank) => {
        const key = `${id} ${rank}`;
        bands.set(key, (bands.get(key) ?? "") + arc(range, rank ? OWNERS - 12 - step * rank : OWNERS));
      });
    }
    const names = new Map(peers.map((peer) => [peer.id, peer.name]));
    const shapes = [...bands].map(([key, d]) => {
      const [id, rank] = key.split(" ");
      const band = path(d, chosen.size && !chosen.has(id) ? "band dim" : "band", rank > 0 ? step - 4 : 34, { "data-peer": id });
      band.style.setProperty("--mark", colour(names.get(id)));
      band.append(element("title", {}, names.get(id)));
      return band;
    });
    const blocked = ranges.filter((range) => range.blocked).map(({ range }) => arc(range, OWNERS + 24));
    const positions = peers.flatMap((peer) => peer.positions.map((id) => [turns(id), peer.name]));
    const labels = positions.length <= 32 && !this.#stops.length ? positions.map(([at, name]) => label(at, OWNERS + 44, "quiet", name)) : [];
    this.#layers.bands.replaceChildren(...shapes, path(blocked.join(""), "blocked", 6), ...labels);
    this.#showMoves(ranges);

    const live = peers.filter((peer) => peer.state !== "missing").length;
    const centre = [element("text", { y: -14, class: "headline" }, `${live} peers`), element("text", { y: 22, class: "quiet" }, `${ranges.length} ranges`)];
    this.#layers.centre.replaceChildren(...(this.#stops.length ? [] : centre));
  }

  #showMoves(ranges) {
    let index = 0;
    const moved = (this.#last ? ranges : []).filter(({ range, replicas }) => {
      while (index < this.#last.length - 1 && this.#last[index].range[1] < range[1]) index++;
      return String(this.#last[index]?.replicas) !== String(replicas);
    });
    this.#last = ranges;
    if (moved.length) {
      const flash = this.#layers.moves.appendChild(path(moved.map(({ range }) => arc(range, OWNERS + 24)).join(""), "moved", 6));
      flash.addEventListener("animationend", () => flash.remove());
    }
  }

  /** Marks all of a peer's `positions`, and draws the tables of `chosen`, one of them. */
  showTables(positions, chosen) {
    const chords = (entries) => entries.map((entry) => chord(turns(chosen.position), turns(entry.position))).join("");
    const marks = path(positions.map(({ position }) => tick(turns(position))).join(""), "", 1);
    const tables = chosen ? [path(chords(chosen.successors), "successor", 1.5), path(chords(chosen.fingers), "finger", 1.5)] : [];
    this.#layers.tables.replaceChildren(marks, ...tables);
  }

  /** A tuned lookup stays so close to its key that it is also drawn magnified, across the centre. */
  startTrace(key, start, name, hops) {
    this.#stops = [key];
    this.#layers.trace.replaceChildren(path(tick(key, OWNERS + 26), "key", 3), label(key, OWNERS + 42, "key", "key"));
    const offset = (at) => ((at - key + 1.5) % 1) - 0.5;
    const offsets = [key, start, ...hops].map(offset);
    const [left, width] = [Math.min(...offsets), Math.max(...offsets) - Math.min(...offsets)];
    this.#magnify = hops.length && width < 0.12 ? (at) => (STRIP * (offset(at) - left)) / width - STRIP / 2 : null;
    if (this.#magnify) {
      const x = this.#magnify(key);
      const scale = element("text", { y: 135, class: "quiet" }, `${(100 * width).toPrecision(2)}% of the ring, magnified`);
      const marks = [path(`M${-STRIP / 2 - 20} 0H${STRIP / 2 + 20}`, "quiet", 1), path(`M${x} -10V20`, "key", 3)];
      this.#layers.trace.append(...marks, element("text", { x, y: 32, class: "key" }, "key"), scale);
    }
    this.#stop(start, name);
  }

  addHop(to, name) {
    const from = this.#stops.at(-1);
    let d = chord(from, to);
    if (this.#magnify) {
      const [x1, x2] = [from, to].map(this.#magnify);
      const height = 60 + Math.abs(x2 - x1) / 4;
      d = `M${x1} 0C${x1} ${-height} ${x2} ${-height} ${x2} -4`;
    }
    this.#layers.trace.append(path(d, "hop drawn", 2.5, { pathLength: 1, "marker-end": "url(#head)" }));
    this.#stop(to, name);
  }

  /** The last hops land close together, so a name moves aside until it has room. */
  #stop(at, name) {
    if (this.#magnify) {
      const x = this.#magnify(at);
      const y = 32 + 22 * this.#stops.filter((other) => Math.abs(this.#magnify(other) - x) < 50).length;
      this.#layers.trace.prepend(path(tick(at), "hop", 1.5), path(`M${x} -4V${y - 12}`, "hop", 1));
      this.#layers.trace.append(element("text", { x, y, class: "hop" }, name));
    } else {
      const taken = [...this.#layers.trace.querySelectorAll("text")].map((text) => Number(text.dataset.at ?? this.#stops[0]));
      const away = Math.sign(Math.sin(2 * Math.PI * (at - this.#stops[0]))) || 1;
      let place = at;
      while (taken.length < 20 && taken.some((other) => apart(other, (place + 1) % 1) < 0.024)) place += 0.004 * away;
      const text = label(place, OWNERS + 50, "hop", name);
      text.dataset.at = (place + 1) % 1;
      this.#layers.trace.append(path(`${tick(at)}L${point(place, OWNERS + 32)}`, "hop", 1.5), text);
    }
    this.#stops.push(at);
  }

  /** Of a peer's `positions`, the one nearest to `at`. */
  static nearest(positions, at) {
    return positions.map(turns).sort((a, b) => apart(a, at) - apart(b, at))[0] ?? at;
  }
}
