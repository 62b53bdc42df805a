// The script that the server records: its commands so far, a box for one more, and saving it.

import { perform, typedCommand } from "./actions.js";
import { get } from "./api.js";
import { enterPresses, find, followingLatest, make, onPress, setChildren } from "./dom.js";
import { reasonOf } from "./format.js";
import { tell } from "./notice.js";
import { Refresher, whileTimePasses } from "./refresher.js";
import { clearAnswer, showAnswer } from "./request-panel.js";
import { state, update, watch } from "./store.js";

/** @import { Script, ScriptLine } from "./types.js" */

const line = find("line", HTMLInputElement);
const runButton = find("run", HTMLButtonElement);
const list = find("commands", HTMLElement);
const tab = find("script-tab", HTMLElement);

let isFirst = true;
/** What the script has last shown. Each is shown once, so that the user can look elsewhere. */
const shown = { peer: "", trace: "" };

/** @param {ScriptLine[]} lines */
function showInspected(lines) {
  const last = lines.findLast((entry) => entry.state === "done" && /^inspect /.test(entry.command));
  const name = last?.command.split(/\s+/)[1] ?? "";
  const inspected = state.ring?.named(name);
  if (!inspected || name === shown.peer) return;
  shown.peer = name;
  update({ inspected });
}

/** @param {ScriptLine[]} lines */
function showTraced(lines) {
  const last = lines.findLast((entry) => entry.trace);
  const trace = last ? JSON.stringify(last.trace) : "";
  if (trace === shown.trace) return;
  if (last?.trace) showAnswer({ command: last.command, ok: true, text: "", result: last.trace });
  // The lab has gone back to before it.
  else if (JSON.stringify(state.trace) === shown.trace) clearAnswer();
  shown.trace = trace;
}

async function refresh() {
  if (!state.ring?.scripted) return;
  /** @type {Script | null} */
  const script = await get("v1/script").catch(() => null);
  // The header tells of a server that fails.
  if (!script) return;
  const items = script.commands.map((entry) => {
    const head = make("div", "", make("code", "", entry.command), make("span", "tag", entry.state));
    return make("li", entry.state, head, ...(entry.text ? [make("pre", "", entry.text)] : []));
  });
  followingLatest(list, () => setChildren(list, items));
  showInspected(script.commands);
  showTraced(script.commands);
  // Otherwise nothing would show that the lab was started with a script.
  const isUnderWay = script.commands.some((entry) => ["ahead", "running"].includes(entry.state));
  if (isFirst && isUnderWay && !state.pending.length) tab.click();
  isFirst = false;
}

async function runLine() {
  const typed = line.value.trim();
  const started = typed ? perform(typedCommand(typed), runButton) : null;
  if (!started) return;
  line.value = "";
  const tracing = /^trace\b/.test(typed);
  if (tracing) update({ trace: null });
  const outcome = await started;
  if (tracing) showAnswer(outcome);
  // A line that failed comes back, to be mended.
  if (!outcome.ok && !line.value) line.value = typed;
}

async function save() {
  try {
    /** @type {Script} */
    const { text } = await get("v1/script");
    const href = URL.createObjectURL(new Blob([text], { type: "text/plain" }));
    Object.assign(make("a"), { href, download: "chordial.script" }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  } catch (error) {
    tell("", `The script was not saved: ${reasonOf(error)}`, false);
  }
}

export function startScriptPanel() {
  const refresher = new Refresher(refresh, () =>
    state.ring?.scripted ? whileTimePasses(1500) : null,
  );
  watch(["changes", "pending"], () => refresher.soon());
  onPress(runButton, runLine);
  onPress(find("save", HTMLButtonElement), save);
  enterPresses(line, runButton);
}
