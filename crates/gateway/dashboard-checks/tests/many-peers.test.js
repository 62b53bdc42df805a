// Rings that are larger than the paper's, with hex ids and many positions.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { launch, visit } from "./support/browser.js";
import {
  eventually,
  isPainted,
  lists,
  PEER_NAMES,
  peerCell,
  press,
  says,
  texts,
} from "./support/page.js";
import { startLab } from "./support/servers.js";

const browser = await launch();
after(() => browser.close());

const open = async (t, peers) => visit(t, browser, (await startLab(t, ["--peers", peers])).url);
const column = async (page, nth) =>
  (await texts(page, `#peers tbody td:nth-child(${nth})`)).map(Number.parseFloat);
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);

test("gives sixteen peers sixteen colours, and explains their shares", async (t) => {
  const page = await open(t, "16");
  await says(page, "#page", /of 16/);
  const colours = await page.$$eval(PEER_NAMES, (cells) =>
    cells.map((cell) => getComputedStyle(cell, "::before").backgroundColor),
  );
  assert.equal(new Set(colours).size, 16);
  assert(Math.abs(sum(await column(page, 4)) - 100) < 1);
  assert(Math.abs(sum(await column(page, 5)) - 300) < 1);
  await says(page, "#shares", /copies too, and adds up to 300%/);
});

test("opens the owner of a range that is clicked on the ring", async (t) => {
  const page = await open(t, "16");
  await eventually(async () => assert(await isPainted(page, "#bands")));
  const { x, y, width, height } = await page.locator("#stage").boundingBox();
  for (let down = 0; down < height / 2 && !(await page.textContent("#pointed")); down += 5) {
    await page.mouse.move(x + width / 2 + 20, y + down);
  }
  const [, owner] = /owner (\S+)/.exec(await page.textContent("#pointed"));
  await page.mouse.down();
  await page.mouse.up();
  await lists(page, "#peer-title", [`Peer ${owner}`]);
});

test("pages, filters and sorts the peers, and looks into any position", async (t) => {
  const page = await open(t, "120");
  await says(page, "#page", /1–50 of 120/);
  await press(page, "Next page");
  await says(page, PEER_NAMES, /^p50\n/);

  await page.click('#peers th:text-is("Owns")');
  await says(page, "#page", /^1–50/);
  const owned = await column(page, 4);
  assert.deepEqual(
    owned,
    owned.toSorted((a, b) => b - a),
  );

  await page.fill("#filter", "p119");
  await lists(page, PEER_NAMES, ["p119"]);
  await peerCell(page, "p119").click();
  await page.selectOption("#position", { index: 3 });
  const position = (await texts(page, "#position option"))[3];
  await says(page, "#peer dd", new RegExp(`^${position} `));
});
