// The page of a testnet, whose peers are real processes.

import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { launch, visit } from "./support/browser.js";
import {
  agree,
  eventually,
  hasState,
  idle,
  lists,
  openTab,
  PEER_NAMES,
  peerCell,
  press,
  request,
  says,
  settled,
  texts,
  tick,
} from "./support/page.js";
import { newTestnet } from "./support/servers.js";

const browser = await launch();
after(() => browser.close());

const testnet = newTestnet();
after(() => testnet.down());
before(() => testnet.up("--peers", "5", "--memory"));

async function open(t) {
  const page = await visit(t, browser, (await testnet.ui(t)).url);
  await settled(page);
  return page;
}

test("has no controls of time, and records its requests", async (t) => {
  const page = await open(t);
  await says(page, "#about", /Testnet · 5 peers/);
  assert(await page.locator("#play").isHidden());
  await request(page, "Put", { key: "greeting", value: "hello", via: "p1" });
  await request(page, "Get", { key: "greeting" });
  await lists(page, "#answer pre", ["hello"]);
  await request(page, "Trace", { key: "greeting", via: "p2" });
  await says(page, "#answer", /from p2.*The owner is p\d/);
  await openTab(page, "Script");
  await says(page, "#commands .done code", /^put.*\nget.*\ntrace/);
});

test("shows a split's sides, what each serves and the remedy, and heals it", async (t) => {
  const page = await open(t);
  for (const key of "abcdefgh") await testnet.command("put", key, "v");
  await says(page, "#keys-note", /^[89] keys/);
  await tick(page, "p0", "p1");
  await press(page, "Split");
  await says(page, "#verdict", /Split into 2 sides/);
  await says(page, "#details", /blocked.*Heal.*\(p0, p1\) serves/s);
  await says(page, "#legend", /side A.*side B/);
  // Five voters decide each range, so only the side of three can serve any.
  await eventually(async () => {
    const owners = await texts(page, "#keys td:nth-child(3)");
    assert(owners.some((owner) => owner !== "blocked"));
    for (const owner of owners) assert.match(owner, /^(p[234], side [AB]|blocked)$/);
  });
  await press(page, "Heal");
  await settled(page);
});

test("lists a restarted memory peer once", async (t) => {
  const page = await open(t);
  await peerCell(page, "p3").click();
  await agree(page, "Kill");
  await hasState(page, "p3", /killed/);
  await idle(page);
  await press(page, "Restart");
  await hasState(page, "p3", /^up/);
  await lists(page, PEER_NAMES, ["p0", "p1", "p2", "p3", "p4"]);
  await says(page, "#peer", /Successors/);
  await idle(page);
});

test("adds a peer, and has it leave", async (t) => {
  const page = await open(t);
  await press(page, "Add");
  await says(page, "#outcome", /^add .*p5/s);
  await tick(page, "p5");
  await agree(page, "Leave");
  await says(page, "#outcome:not(.bad)", /^leave p5/);
  await says(page, "#about", /5 peers/);
});
