// What a user does on the page, and waits for what it shows.

import assert from "node:assert/strict";
import { setTimeout as pause } from "node:timers/promises";
import { PATIENCE } from "./browser.js";

/** Repeats a check until it passes, and fails with its last complaint. */
export async function eventually(check) {
  const deadline = Date.now() + PATIENCE;
  for (;;) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline) throw error;
      await pause(25);
    }
  }
}

export const texts = (page, selector) => page.locator(selector).allTextContents();

export const says = (page, selector, pattern) =>
  eventually(async () => assert.match((await texts(page, selector)).join("\n"), pattern));

export const lists = (page, selector, expected) =>
  eventually(async () => assert.deepEqual(await texts(page, selector), expected));

/** Each row of a table as its cells, with spaces between. */
export const rows = (page, selector) =>
  page.$$eval(`${selector} tbody tr`, (all) =>
    all.map((row) => [...row.cells].map((cell) => cell.textContent).join(" ")),
  );

export const hasRows = (page, selector, expected) =>
  eventually(async () => assert.deepEqual(await rows(page, selector), expected));

export const PEER_NAMES = "#peers tbody td:nth-child(2)";
export const peerCell = (page, name) => page.locator(`${PEER_NAMES}:text-is("${name}")`);
export const hasState = (page, name, pattern) =>
  says(page, `${PEER_NAMES}:text-is("${name}") + td`, pattern);

export const press = (page, name) =>
  page.locator("main").getByRole("button", { name, exact: true }).click();
export const openTab = (page, name) => page.getByRole("tab", { name }).click();
export const idle = (page) => lists(page, "#pending", [""]);
export const settled = (page) => says(page, "#verdict", /^Settled$/);

export async function play(page, speed = "5") {
  await page.selectOption("#speed", speed);
  await press(page, "Play");
  await says(page, "#play", /Pause/);
}

/** Does something that moves the lab by a message, and returns the new caption. */
export async function step(page, act) {
  const before = await page.textContent("#caption");
  await act();
  await eventually(async () => assert.notEqual(await page.textContent("#caption"), before));
  return page.textContent("#caption");
}

export async function tick(page, ...names) {
  for (const name of names) await page.getByLabel(`Tick ${name}`, { exact: true }).check();
}

export async function agree(page, verb) {
  await press(page, verb);
  await page.getByRole("dialog").getByRole("button", { name: verb }).click();
}

/** Makes a request, and does not wait for its answer. */
export async function ask(page, verb, { key, id, value = "", via = "" }) {
  await page.selectOption("#by", id === undefined ? "key" : "id");
  await page.fill("#subject", id ?? key);
  await page.fill("#value", value);
  await page.fill("#via", via);
  await press(page, verb);
}

export async function request(page, verb, fields) {
  await ask(page, verb, fields);
  await idle(page);
}

/** Types a line of a script, and waits for its end. */
export async function runLine(page, line) {
  await openTab(page, "Script");
  await page.fill("#line", line);
  await press(page, "Run");
  await idle(page);
}

/** Where each visible control is with the page scrolled to its top, since the ring is sticky. */
export const controlBoxes = (page) =>
  page.$$eval("main :is(button:not(.link), input, select):not(table *)", (controls) => {
    scrollTo(0, 0);
    return controls.map((control) => {
      const { x, y, width, height } = control.getBoundingClientRect();
      return width ? `${control.id} ${x} ${y} ${width} ${height}` : "";
    });
  });

/** Where the hops on the ring begin and end, in turns. */
export const drawnHops = (page) =>
  page.$$eval("#marks > .arrow.hop .shaft", (shafts) =>
    shafts.map((shaft) =>
      [0, shaft.getTotalLength()].map((length) => {
        const { x, y } = shaft.getPointAtLength(length);
        return (Math.atan2(x, -y) / (2 * Math.PI) + 1) % 1;
      }),
    ),
  );

export const isPainted = (page, canvas) =>
  page.$eval(canvas, (element) =>
    element.getContext("2d").getImageData(0, 0, element.width, element.height).data.some(Boolean),
  );
