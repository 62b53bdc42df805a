// The page that any peer serves on its HTTP port.

import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { launch, visit } from "./support/browser.js";
import { drawnHops, eventually, lists, peerCell, request, says, settled } from "./support/page.js";
import { newTestnet } from "./support/servers.js";

const browser = await launch();
after(() => browser.close());

const testnet = newTestnet();
after(() => testnet.down());
before(() => testnet.up("--peers", "3", "--memory"));

async function open(t, options) {
  const page = await visit(t, browser, await testnet.nodeUrl("p0"), options);
  await settled(page);
  return page;
}

const lookUp = async (key) => JSON.parse(await testnet.command("lookup", "--json", key));

test("looks into a peer, and offers nothing that disturbs one", async (t) => {
  const page = await open(t);
  for (const control of ["#add", "#kill", "#play", "#peers .tick"]) {
    assert(await page.locator(control).first().isHidden(), control);
  }
  await peerCell(page, "p1").click();
  await says(page, "#peer", /Predecessorsp\d.*Successorsp\d.*No fingers are needed/);
});

test("puts, gets, traces and deletes keys that a path would spoil", async (t) => {
  const page = await open(t, { proxied: true });
  for (const key of [".", "..", "", "a/b?c=d&e#f +%20é"]) {
    await request(page, "Put", { key, value: `value of ${key}` });
    assert.equal((await testnet.command("get", key)).trimEnd(), `value of ${key}`.trimEnd());
    await request(page, "Get", { key });
    await lists(page, "#answer pre", [`value of ${key}`]);
    await request(page, "Trace", { key });
    await says(page, "#answer", new RegExp(`^${(await lookUp(key)).key_id.slice(0, 8)} from`));
    await request(page, "Delete", { key });
    await request(page, "Get", { key });
    await says(page, "#answer", /has no value/);
  }
});

test("draws each hop from the position that it left", async (t) => {
  const page = await open(t);
  let hops = [];
  // A lookup has no hops if it starts at the owner.
  for (const via of ["p0", "p1"]) {
    if (hops.length) break;
    const answered = page.waitForResponse(/v1\/trace/);
    await request(page, "Trace", { id: "c0ffee", via });
    ({ hops } = await (await answered).json());
  }
  const turns = (id) => Number.parseInt(id.slice(0, 8), 16) / 2 ** 32;
  await eventually(async () => {
    const [[from, to]] = await drawnHops(page);
    assert(Math.abs(from - turns(hops[0].from)) < 1e-4);
    assert(Math.abs(to - turns(hops[0].position)) < 1e-4);
  });
});

test("shows markup in keys and values as text", async (t) => {
  const page = await open(t);
  const markup = "<b>bold</b>";
  await request(page, "Put", { key: markup, value: markup });
  await request(page, "Get", { key: markup });
  await lists(page, "#answer pre", [markup]);
  await lists(page, "#keys button", [markup]);
  assert.equal(await page.locator("b").count(), 0);
});
