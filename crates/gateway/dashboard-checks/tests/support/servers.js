// Starts the binary that CHORDIAL names, and ends whatever it started.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { promisify } from "node:util";

assert(process.env.CHORDIAL, "set CHORDIAL to the path of the chordial binary");
const BINARY = resolve(process.env.INIT_CWD ?? ".", process.env.CHORDIAL);

// A server that is killed cannot remove its own temporary files.
const TMPDIR = mkdtempSync(join(tmpdir(), "chordial-"));
process.on("exit", () => rmSync(TMPDIR, { recursive: true, force: true }));

// CHORDIAL_JOIN and its like would aim the commands at somebody's own ring, or their collector.
const inherited = Object.entries(process.env).filter(([name]) => !/^(CHORDIAL|OTEL)/.test(name));
const env = { ...Object.fromEntries(inherited), TMPDIR };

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
  return { url, stop, freeze: () => child.kill("SIGSTOP"), thaw: () => child.kill("SIGCONT") };
}

export const startLab = (t, flags = PAPER) => serve(t, "lab", ...flags);

/** A testnet in a folder of its own. Call `down` even if `up` has failed. */
export function newTestnet() {
  const where = ["--testnet", join(mkdtempSync(join(TMPDIR, "net-")), "net")];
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
    down: () => command("testnet", "down"),
  };
}
