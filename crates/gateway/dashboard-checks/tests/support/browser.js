// Opens pages in the Chromium that is on PATH.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { chromium } from "playwright-core";
import { ASSETS, startProxy } from "./proxy.js";

export const PATIENCE = 60_000;

export function launch() {
  const executablePath = ["chromium", "chromium-browser", "google-chrome"]
    .flatMap((name) => process.env.PATH.split(delimiter).map((folder) => join(folder, name)))
    .find(existsSync);
  assert(executablePath, "the browser tests need chromium on PATH");
  const args = ["--disable-gpu", "--disable-quic", "--disable-background-networking"];
  return chromium.launch({ executablePath, args });
}

/**
 * Opens an address for the length of a test, which fails if the page throws or breaks its
 * content security policy.
 */
export async function visit(t, browser, url, { proxied = false, ...options } = {}) {
  const proxy = proxied || ASSETS ? await startProxy(url) : null;
  const faults = [];
  let context;
  t.after(async () => {
    proxy?.stop();
    await context?.close();
    assert.deepEqual([...faults, ...(proxy?.strays ?? [])], []);
  });
  context = await browser.newContext({ viewport: { width: 1400, height: 860 }, ...options });
  context.setDefaultTimeout(PATIENCE);
  const page = await context.newPage();
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("console", (message) => {
    if (message.text().includes("Content Security Policy")) faults.push(message.text());
  });
  await page.goto(proxy?.url ?? url);
  return page;
}
