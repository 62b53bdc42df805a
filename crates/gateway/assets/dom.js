// Builds and finds elements. Strings always go in as text, never as HTML.

/** @typedef {Node | string} Child */

/**
 * @template {Element} T
 * @param {string} id
 * @param {new () => T} type
 * @returns {T}
 */
export function find(id, type) {
  const found = document.getElementById(id);
  if (!(found instanceof type)) throw new Error(`the page has no ${type.name} #${id}`);
  return found;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {Child[]} children
 */
export function make(tag, className = "", ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Record<string, string | number>} attributes
 * @param {Child[]} children
 */
export function shape(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, `${value}`);
  element.append(...children);
  return element;
}

/**
 * A table in which a heading that starts with ">" makes its column one of figures.
 * @param {string[]} headings
 * @param {Child[][]} rows
 */
export function table(headings, rows) {
  const kinds = headings.map((heading) => (heading.startsWith(">") ? "number" : ""));
  const head = headings.map((heading, i) => make("th", kinds[i], heading.replace(/^>/, "")));
  const body = rows.map((row) => make("tr", "", ...row.map((c, i) => make("td", kinds[i], c))));
  return make("table", "", make("thead", "", make("tr", "", ...head)), make("tbody", "", ...body));
}

/**
 * Leaves equal text alone, so that a selection survives and a screen reader does not repeat it.
 * @param {Element} element
 * @param {string} text
 */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/**
 * Leaves equal children alone, so that a refresh takes neither the focus nor a click.
 * @param {Element} element
 * @param {Node[]} children
 */
export function setChildren(element, children) {
  const old = [...element.childNodes];
  for (const [index, child] of children.entries()) {
    const present = old[index];
    if (!present) element.append(child);
    else if (!present.isEqualNode(child)) present.replaceWith(child);
  }
  for (const spare of old.slice(children.length)) spare.remove();
}

/**
 * Unlike `disabled`, this lets a button keep the focus.
 * @param {HTMLElement} button
 * @param {boolean} enabled
 */
export function setEnabled(button, enabled) {
  button.setAttribute("aria-disabled", `${!enabled}`);
}

/**
 * Acts once for a double click or a held key.
 * @param {HTMLElement} button
 * @param {() => unknown} action
 */
export function onPress(button, action) {
  button.addEventListener("keydown", (event) => {
    if (event.repeat && event.key === "Enter") event.preventDefault();
  });
  button.addEventListener("click", (event) => {
    if (event.detail < 2 && button.getAttribute("aria-disabled") !== "true") action();
  });
}

/**
 * Makes Enter in a field press a button.
 * @param {HTMLInputElement} field
 * @param {HTMLElement} button
 */
export function enterPresses(field, button) {
  field.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.isComposing) return;
    event.preventDefault();
    if (!event.repeat) button.click();
  });
}

/**
 * The `data-` value of the nearest element that has it, from where an event happened.
 * @param {Event} event
 * @param {string} name
 */
export function dataAt(event, name) {
  const holder = event.target instanceof Element ? event.target.closest(`[data-${name}]`) : null;
  return holder?.getAttribute(`data-${name}`) ?? null;
}

/**
 * How far the latest entry of a log is below the edge. A script's lines that are ahead follow it.
 * @param {Element} log
 */
function latestBelow(log) {
  const latest = [...log.children].findLast((entry) => !entry.matches(".ahead"));
  return latest ? latest.getBoundingClientRect().bottom - log.getBoundingClientRect().bottom : 0;
}

/** @param {Element} log */
export function showLatest(log) {
  log.scrollTop += latestBelow(log);
}

/**
 * Changes a log, and keeps its latest entry in view unless the reader has scrolled back from it.
 * @param {Element} log
 * @param {() => void} change
 */
export function followingLatest(log, change) {
  const follows = latestBelow(log) < 24;
  change();
  if (follows && latestBelow(log) > 0) showLatest(log);
}
