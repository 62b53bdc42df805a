// Starts the binary that CHORDIAL names, and ends whatever it started.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { promisify } from "node:util";

assert(process.env.CHORDIAL, "set CHORDIAL to the path of the chordial binary");
const BINARY = resolve(process.env.INIT_CWD ?? ".", process.env.CHORDIAL);
// CHORDIAL_JOIN and its like would aim the commands at somebody's own ring.
const env = Object.fromEntries(
  Object.entries(process.env).filter(([name]) => !name.startsWith("CHORDIAL")),
);

export const PAPER =
  "--bits 6 --ids 1,8,14,21,32,38,42,48,51,56 --textbook --successors 1 --replicas 1".split(" ");

const run = async (...words) => (await promisify(execFile)(BINARY, words, { env })).stdout;

/** Runs a command that prints an address and serves it, for the length of a test. */
export async function serve(t, ...words) {
  const child = spawn(BINARY, words, { env, stdio: ["ignore", "pipe", "pipe"] });
  const ended = once(child, "close");
  let complaints = "";
  child.stderr.on("data", (text) => {
    complaints += text;
  });
  const stop = () => {
    child.kill("SIGKILL");
    // A testnet's peers may outlive it with its pipes open.
    child.stdout.destroy();
    child.stderr.destroy();
    return ended;
  };
  t.after(stop);
  const printed = once(createInterface(child.stdout), "line");
  const [url] = await Promise.race([printed, ended.then(() => [null])]);
  assert(url, `chordial ${words.join(" ")} ended: ${complaints}`);
  return { url, stop };
}

export const startLab = (t, flags = PAPER) => serve(t, "lab", ...flags);

/** A testnet in a folder of its own. Call `down` even if `up` has failed. */
export async function newTestnet() {
  const parent = await mkdtemp(join(tmpdir(), "chordial-dashboard-"));
  const where = ["--testnet", join(parent, "net")];
  const command = (...words) => run(...words, ...where);
  return {
    command,
    up: (...flags) => command("testnet", "up", ...flags),
    ui: (t) => serve(t, "testnet", "ui", ...where),
    async nodeUrl(name) {
      const { peers, token } = JSON.parse(await command("testnet", "status", "--json"));
      const { http } = peers.find((peer) => peer.name === name);
      return `${new URL(http.includes("://") ? http : `http://${http}`).origin}/#${token}`;
    },
    async down() {
      await command("testnet", "down").catch(() => {});
      await rm(parent, { recursive: true, force: true });
    },
  };
}
