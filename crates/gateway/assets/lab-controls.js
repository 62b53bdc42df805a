// Play, pause, step and speed, by button and by key.

import { find, setEnabled, setText } from "./dom.js";
import { seconds } from "./format.js";
import { order } from "./lab.js";
import { state, watch } from "./store.js";

const SPEEDS = [0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100];
const playButton = find("play", HTMLButtonElement);
const backButton = find("back", HTMLButtonElement);
const paceNote = find("pace", HTMLElement);
const speedPicker = find("speed", HTMLSelectElement);

const playOrPause = () => order({ play: !state.lab?.playing });
const forward = () => order({ step: "forward" });
const back = () => state.lab?.can_go_back && order({ step: "back" });

/** @param {number | undefined} speed */
const setSpeed = (speed) => speed && order({ speed });
const faster = () => setSpeed(SPEEDS.find((speed) => speed > (state.lab?.speed ?? 0)));
const slower = () => setSpeed(SPEEDS.findLast((speed) => speed < (state.lab?.speed ?? 0)));

/** @type {Record<string, () => unknown>} */
const SHORTCUTS = {
  " ": playOrPause,
  p: playOrPause,
  ArrowRight: forward,
  ".": forward,
  ArrowLeft: back,
  ",": back,
  "+": faster,
  "=": faster,
  "-": slower,
};

/** @param {KeyboardEvent} event */
function onKey(event) {
  const { target, key } = event;
  const shortcut = SHORTCUTS[key];
  if (!shortcut || !state.lab || !(target instanceof Element) || event.defaultPrevented) return;
  if (event.altKey || event.ctrlKey || event.metaKey) return;
  if (target.closest("input:not([type=checkbox]), select, dialog")) return;
  if (key === " " && target.closest("button, input")) return;
  event.preventDefault();
  if (!event.repeat || shortcut !== playOrPause) shortcut();
}

/** @param {number} speed */
function showSpeed(speed) {
  const speeds = [...new Set([...SPEEDS, speed])].sort((a, b) => a - b);
  speedPicker.replaceChildren(...speeds.map((offered) => new Option(`${offered}×`, `${offered}`)));
  speedPicker.value = `${speed}`;
}

export function startLabControls() {
  let shownSpeed = 0;
  watch(["lab", "working"], () => {
    const { lab, working } = state;
    if (!lab) return;
    setText(playButton, lab.playing ? "Pause" : "Play");
    setEnabled(backButton, lab.can_go_back);
    if (shownSpeed !== lab.speed) showSpeed(lab.speed);
    shownSpeed = lab.speed;
    const lags = lab.playing && lab.actual_speed > 0 && lab.actual_speed < 0.8 * lab.speed;
    const pace = lags ? `only ${Number(lab.actual_speed.toPrecision(2))}×` : "";
    const doing = working ? `${working}…` : lab.playing ? pace : "paused";
    setText(find("clock", HTMLElement), seconds(lab.now));
    setText(paceNote, doing);
    paceNote.classList.toggle("warn", working !== null);
  });
  playButton.addEventListener("click", playOrPause);
  backButton.addEventListener("click", back);
  find("forward", HTMLButtonElement).addEventListener("click", forward);
  speedPicker.addEventListener("change", () => setSpeed(Number(speedPicker.value)));
  addEventListener("keydown", onKey);
}
