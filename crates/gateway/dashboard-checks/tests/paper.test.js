// The ring of the Chord paper, in the lab.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { after, test } from "node:test";
import { fileURLToPath } from "node:url";
import { launch, visit } from "./support/browser.js";
import {
  agree,
  ask,
  drawnHops,
  eventually,
  hasRows,
  hasState,
  idle,
  isPainted,
  lists,
  openTab,
  PEER_NAMES,
  peerCell,
  play,
  press,
  request,
  runLine,
  says,
  settled,
  step,
  texts,
  tick,
} from "./support/page.js";
import { PAPER, startLab } from "./support/servers.js";

const browser = await launch();
after(() => browser.close());

const NAMES = ["N1", "N8", "N14", "N21", "N32", "N38", "N42", "N48", "N51", "N56"];
const example = (name) =>
  fileURLToPath(new URL(`../../../../examples/scripts/${name}.script`, import.meta.url));

async function open(t, flags = PAPER) {
  const page = await visit(t, browser, (await startLab(t, flags)).url);
  await lists(page, PEER_NAMES, NAMES);
  return page;
}

test("shows the ring, and a peer's neighbours and fingers as the paper does", async (t) => {
  const page = await open(t);
  await settled(page);
  await lists(page, "#marks text.peer", NAMES);
  assert(await isPainted(page, "#bands"));

  await page.click('#marks text:text-is("N8")');
  await hasRows(page, "#fingers", [
    "N8+1 → N14 9",
    "N8+2 → N14 10",
    "N8+4 → N14 12",
    "N8+8 → N21 16",
    "N8+16 → N32 24",
    "N8+32 → N42 40",
  ]);
  await lists(page, "#peer dd", ["8 · up", "N1", "N14"]);
  await eventually(async () => assert.equal(await page.locator("#marks .finger").count(), 3));
});

test("traces a lookup, clears it, and drops it when the next fails", async (t) => {
  const page = await open(t);
  await play(page);
  const traced = async () => {
    await request(page, "Trace", { id: "54", via: "N8" });
    await lists(page, "#answer td:nth-child(2)", ["N42", "N51", "N56"]);
    await lists(page, "#answer td:nth-child(3)", ["finger +32", "finger +8", "successor 1"]);
    await says(page, "#answer", /K54 from N8.*The owner is N56/);
    await eventually(async () => {
      const hops = (await drawnHops(page)).map((ends) => ends.map((at) => Math.round(64 * at)));
      assert.deepEqual(hops.map(String), ["8,42", "42,51", "51,56"]);
    });
  };
  const cleared = async () => {
    await lists(page, "#answer td", []);
    await lists(page, "#marks .hop", []);
  };
  await traced();
  await press(page, "Clear");
  await cleared();

  await traced();
  await request(page, "Trace", { id: "64" });
  await says(page, "#answer", /not an id of this ring, which takes 0 to 63/);
  await cleared();

  await tick(page, "N21");
  await agree(page, "Kill");
  await hasState(page, "N21", /killed/);
  await traced();
  await request(page, "Trace", { id: "54", via: "N21" });
  await says(page, "#outcome.bad", /N21/);
  await cleared();
});

test("puts, gets and deletes, and lists keys with their ids and owners", async (t) => {
  const page = await open(t);
  await play(page);
  await request(page, "Put", { id: "24", value: "--two words" });
  await says(page, "#keys tbody tr", /^K24\S*24N32$/);
  await lists(page, "#marks text.key", ["K24"]);

  await page.click("#keys button");
  await press(page, "Get");
  await lists(page, "#answer pre", ["--two words"]);
  await press(page, "Delete");
  await lists(page, "#keys tbody tr", []);
  await request(page, "Get", { id: "24" });
  await says(page, "#answer .bad", /./);
});

test("steps through a put message by message, and back", async (t) => {
  const page = await open(t);
  await says(page, "#pace", /paused/);
  await ask(page, "Put", { key: "greeting", value: "hello", via: "N8" });
  await says(page, "#pending", /waiting: play or step.*greeting/);
  assert.equal(await page.getAttribute("#put", "aria-busy"), "true");
  await openTab(page, "Script");
  await says(page, "#commands .running", /greeting/);
  await openTab(page, "Messages");

  const first = await step(page, () => press(page, "Step →"));
  await says(page, "#caption .says", /\w+ \w+/);
  await eventually(async () => assert(await isPainted(page, "#flights")));
  const second = await step(page, () => page.keyboard.press("ArrowRight"));
  const logged = await texts(page, "#messages li");
  assert.deepEqual(logged.slice(-2), [first, second]);

  assert.equal(await step(page, () => page.keyboard.press("ArrowLeft")), first);
  await lists(page, "#messages li", logged.slice(0, -1));
  assert.equal(await step(page, () => page.keyboard.press(".")), second);

  await play(page);
  await idle(page);
  await openTab(page, "Keys");
  await says(page, "#keys", /greeting/);
  await page.keyboard.press("p");
  await says(page, "#pace", /paused/);
});

test("lets three commands wait in a paused lab, and refuses a fourth", async (t) => {
  const page = await open(t);
  for (const key of ["a", "b", "b", "c"]) await ask(page, "Put", { key, value: "v" });
  await says(page, "#pending", /^[^·]*(· put -- [abc] v ?){3}$/);
  await ask(page, "Put", { key: "d", value: "v" });
  await says(page, "#outcome", /Not started/);
  await play(page);
  await idle(page);
  await eventually(async () =>
    assert.deepEqual((await texts(page, "#keys button")).sort(), ["a", "b", "c"]),
  );
});

test("shows only the chosen topics and peers", async (t) => {
  const page = await open(t);
  await openTab(page, "Messages");
  await says(page, "#pace", /paused/);
  for (const topic of ["lookups", "requests", "ring", "copies", "pings"]) {
    await page.getByRole("checkbox", { name: topic }).setChecked(topic === "ring");
  }
  await page.fill("#shown-peers", "N32");
  await page.keyboard.press("Enter");
  await play(page);
  await eventually(async () => {
    const routes = await texts(page, "#messages .topic.ring");
    assert(routes.length > 5);
    assert.equal((await texts(page, "#messages li")).length, routes.length);
    for (const route of routes) assert.match(route, /N32/);
  });
});

test("adds a peer at an id, has it leave, and saves the script", async (t) => {
  const page = await open(t);
  await play(page);
  await request(page, "Put", { id: "24", value: "v" });
  await page.fill("#add-id", "26");
  await press(page, "Add");
  await says(page, "#outcome", /add --id 26.*N26/s);
  await says(page, "#keys tbody tr", /N26$/);

  await peerCell(page, "N26").click();
  await agree(page, "Leave");
  await says(page, "#outcome", /leave N26/);
  await says(page, "#keys tbody tr", /N32$/);

  await openTab(page, "Script");
  await page.fill("#line", "no such command");
  await press(page, "Run");
  await says(page, "#outcome.bad", /no such command \S/);
  await page.fill("#line", "trace --id 54 --via N8");
  await page.keyboard.press("Enter");
  await says(page, "#answer", /The owner is N56/);
  await says(page, "#commands .done", /trace/);

  const [download] = await Promise.all([page.waitForEvent("download"), press(page, "Save")]);
  assert.equal(download.suggestedFilename(), "chordial.script");
  assert.match(await readFile(await download.path(), "utf8"), /put .*add --id 26.*leave N26/s);
});

test("marks a stale finger in words, and a blocked range with its remedy", async (t) => {
  const page = await open(t);
  await peerCell(page, "N8").click();
  await tick(page, "N42");
  await agree(page, "Kill");
  await hasState(page, "N42", /killed/);
  await says(page, "#fingers .stale", /N42 \(stale: should be N48\)/);
  await lists(page, "#marks text.down", ["N42"]);

  await play(page);
  await says(page, "#verdict", /blocked/);
  await says(page, "#details", /N42.*restart/);
  await peerCell(page, "N42").click();
  await says(page, "#peer", /does not answer/);
  await press(page, "Restart");
  await settled(page);
});

test("gives up a missing peer after a question, and serves its range again", async (t) => {
  const page = await open(t);
  await play(page);
  await tick(page, "N42");
  await agree(page, "Kill");
  await eventually(async () => {
    await runLine(page, "ring");
    assert.match(await page.textContent("#outcome"), /N42 .*missing/);
  });
  await agree(page, "Forget");
  await settled(page);
  await request(page, "Put", { id: "40", value: "v" });
  await says(page, "#keys tbody tr", /N48$/);
});

test("narrows the keys to a prefix, and lists those that are asked for", async (t) => {
  const page = await open(t);
  // So slowly that the requests are still recent at the end.
  await play(page, "0.02");
  for (const key of ["apple", "apple", "pear"]) await request(page, "Put", { key, value: "v" });
  await says(page, "#keys-note", /^2 keys/);
  await page.fill("#prefix", "pe");
  await lists(page, "#keys button", ["pear"]);
  await openTab(page, "Hot");
  await page.click('#hot button:text-is("apple")');
  assert.equal(await page.inputValue("#subject"), "apple");
});

test("shows a ring whose peers are all killed as dead, and restarts it", async (t) => {
  const page = await open(t);
  await play(page);
  await request(page, "Put", { id: "24", value: "kept" });
  await says(page, "#keys tbody tr", /N32$/);
  await tick(page, "all that the filter lets through");
  await agree(page, "Kill");
  await says(page, "#verdict.bad", /No peer is running/);
  await says(page, "#details", /Restart/);
  await lists(
    page,
    `${PEER_NAMES} + td`,
    NAMES.map(() => "killed"),
  );
  await eventually(async () => {
    assert.deepEqual((await texts(page, "#marks text.down")).sort(), NAMES.toSorted());
  });
  await says(page, "#keys-note", /may miss the keys of blocked ranges/);
  assert(await isPainted(page, "#bands"));
  await request(page, "Get", { id: "24" });
  await says(page, "#answer .bad", /\w/);

  await tick(page, "all that the filter lets through");
  await press(page, "Restart");
  await settled(page);
  await request(page, "Get", { id: "24" });
  await lists(page, "#answer pre", ["kept"]);
});

test("plays a script, and shows what is ahead and what each line came to", async (t) => {
  const page = await open(t, [example("join")]);
  await page.locator("#commands .running").waitFor();
  await lists(page, "#commands .running code", ["put --id 10 ten"]);
  await says(page, "#commands .ahead code", /add --id 26.*leave N26$/s);

  await play(page);
  await says(page, "#commands .done", /leave N26/);
  await lists(page, "#commands li:not(.done)", []);
  await says(page, "#commands pre", /N32 → N26: ids 22\.\.26, 1 key: K24/);
  await hasState(page, "N26", /left/);
  await lists(page, "#marks text.key", ["K10", "K24", "K30", "K38", "K54"]);
});

test("shows the peer that a script inspects, and the lookup that it traces", async (t) => {
  const page = await open(t, [example("lookup")]);
  await page.locator("#commands .running").waitFor();
  await says(page, "#fingers", /N8\+32→ N42/);
  await play(page);
  await says(page, "#commands .done", /trace.*owner/s);
  await lists(page, "#answer td:nth-child(2)", ["N42", "N51", "N56"]);
});

test("says what each message of a join has changed", async (t) => {
  const page = await open(t);
  await peerCell(page, "N21").click();
  await page.fill("#add-id", "26");
  await press(page, "Add");
  await hasState(page, "N26", /joining/);
  const change = "The successor of N21 is now N26.";
  for (let steps = 0; !(await texts(page, "#caption .changed")).includes(change); steps++) {
    assert(steps < 100, "N21 never hears of N26");
    await step(page, () => page.keyboard.press("."));
  }
  await lists(page, "#peer dd.successor", ["N26"]);
  await step(page, () => press(page, "← Back"));
  await lists(page, "#peer dd.successor", ["N32 (stale)"]);
});
