// How the page takes a pointer, a keyboard, a narrow window and a wrong token.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { launch, visit } from "./support/browser.js";
import {
  controlBoxes,
  eventually,
  hasState,
  idle,
  lists,
  openTab,
  PEER_NAMES,
  peerCell,
  play,
  press,
  request,
  says,
  settled,
  texts,
  tick,
} from "./support/page.js";
import { startLab } from "./support/servers.js";

const browser = await launch();
after(() => browser.close());

async function open(t, options) {
  const lab = await startLab(t);
  const page = await visit(t, browser, lab.url, options);
  await settled(page);
  await says(page, "#pace", /paused/);
  return { lab, page };
}

for (const width of [390, 1000, 1400]) {
  test(`moves no control, and shows errors, at ${width} pixels`, async (t) => {
    const { page } = await open(t, { viewport: { width, height: 800 } });
    const before = await controlBoxes(page);
    await play(page);
    await peerCell(page, "N8").dblclick();
    await says(page, "#fingers", /N42/);
    await request(page, "Put", { key: "long ".repeat(40), value: "v" });
    await request(page, "Trace", { id: "54", via: "N8" });
    await tick(page, "N1", "N14", "N21");
    await press(page, "Split");
    await says(page, "#verdict", /Split/);
    await idle(page);
    await request(page, "Get", { key: "k", via: "nobody" });
    await says(page, "#outcome.bad", /No peer is named “nobody”/);

    assert.deepEqual(await controlBoxes(page), before);
    const { x, y, ...size } = await page.locator("#outcome").boundingBox();
    assert(x >= 0 && y >= 0 && x + size.width <= width && y + size.height <= 800);
    assert(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
  });
}

test("acts once on a double click, and asks before it kills", async (t) => {
  const { page } = await open(t);
  await play(page, "100");
  await peerCell(page, "N8").dblclick();
  await page.dblclick("#kill");
  await says(page, "dialog[open]", /Kill N8\?/);
  await page.getByRole("button", { name: "Cancel" }).click();
  await press(page, "Leave");
  await page.keyboard.press("Escape");
  await page.dblclick("#add", { delay: 100 });
  await idle(page);
  await openTab(page, "Script");
  await lists(page, "#commands code", ["add"]);
  await eventually(async () => assert.equal((await texts(page, PEER_NAMES)).length, 11));
});

test("kills two peers by keyboard, with one tab stop for the table", async (t) => {
  const { page } = await open(t);
  const keys = async (...names) => {
    for (const name of names) await page.keyboard.press(name);
  };
  const focused = () => page.evaluate(() => document.activeElement.id);
  const stops = [];
  while (stops.at(-1) !== "close-peer" && stops.length < 30) {
    await keys("Tab");
    stops.push(await focused());
  }
  assert(stops.indexOf("kill") < 15, `${stops}`);
  assert.deepEqual(stops.slice(-3), ["forget", "peers", "close-peer"]);

  await keys("Shift+Tab", "ArrowDown", "Enter");
  await says(page, "#peer-title", /N8/);
  await keys("Home", "ArrowUp", "Enter");
  await says(page, PEER_NAMES, /^N56\nN51\n/);
  await keys("ArrowDown", "Space", "End", "Space");
  await says(page, "#chosen", /N56, N1$/);
  while ((await focused()) !== "kill") await keys("Shift+Tab");
  await keys("Enter", "Tab", "Enter");
  await hasState(page, "N56", /killed/);
  await hasState(page, "N1", /killed/);
  await says(page, "#pace", /paused/);
});

test("says since when a dead server has been silent, and dims the ring", async (t) => {
  const { lab, page } = await open(t);
  await lab.stop();
  await says(page, "#verdict", /Out of touch/);
  await says(page, "#details", /No news since \d/);
  assert(Number(await page.$eval("#stage", (stage) => getComputedStyle(stage).opacity)) < 1);
  await press(page, "Heal");
  await says(page, "#outcome.bad", /server/);
});

test("says that a lab is working on an order, and calls only other silence an outage", async (t) => {
  const { lab, page } = await open(t);
  await page.clock.install();
  await page.reload();
  await says(page, "#pace", /paused/);

  lab.freeze();
  await press(page, "Step →");
  await says(page, "#pace", /stepping…/);
  await page.clock.runFor(30_000);
  assert.equal(await page.textContent("#verdict"), "Settled");
  lab.thaw();
  await says(page, "#pace", /paused/);

  lab.freeze();
  await eventually(async () => {
    await page.clock.runFor(30_000);
    assert.match(await page.textContent("#details"), /slow to answer/);
  });
  lab.thaw();
  await eventually(async () => {
    await page.clock.runFor(1000);
    assert.equal(await page.textContent("#verdict"), "Settled");
  });
});

test("comes back to life when the network does", async (t) => {
  const { page } = await open(t);
  await page.context().setOffline(true);
  await says(page, "#verdict", /Out of touch/);
  await page.context().setOffline(false);
  await settled(page);
});

test("takes the token out of the address, and keeps it for a reload", async (t) => {
  const { page } = await open(t);
  assert(!page.url().includes("#"));
  await page.reload();
  await settled(page);
});

test("answers a wrong token, and takes one that was pasted with curly quotes", async (t) => {
  const [address, token] = (await startLab(t)).url.split("#");
  const page = await visit(t, browser, address);
  const offer = async (text) => {
    await page.fill("#token", text);
    await page.keyboard.press("Enter");
  };
  await offer("wrong");
  await says(page, "#login-error", /does not accept/);
  await offer("пароль");
  await says(page, "#login-error", /not a token/);
  await offer(` “${token}” `);
  await page.locator("#stage").waitFor();
  assert(await page.locator("#login").isHidden());
});

test("works behind a proxy with a path prefix", async (t) => {
  const { page } = await open(t, { proxied: true });
  assert.match(page.url(), /\/behind\/a\/proxy\/$/);
  await play(page);
  await peerCell(page, "N8").click();
  await says(page, "#fingers", /N42/);
  await request(page, "Put", { key: "greeting", value: "hello" });
  await says(page, "#keys", /greeting/);
  await openTab(page, "Script");
  await says(page, "#commands .done", /greeting/);
});

test("changes the speed by key", async (t) => {
  const { page } = await open(t);
  await page.keyboard.press("+");
  await lists(page, "#speed :checked", ["0.05×"]);
  await page.keyboard.press("-");
  await lists(page, "#speed :checked", ["0.02×"]);
});
