// Tabs with one tab stop between them, and arrow keys.

import { find, showLatest } from "./dom.js";

const bar = find("tabs", HTMLElement);
const tabs = [...bar.querySelectorAll("button")];

/** @param {HTMLButtonElement} chosen */
function open(chosen) {
  for (const tab of tabs) {
    tab.setAttribute("aria-selected", `${tab === chosen}`);
    tab.tabIndex = tab === chosen ? 0 : -1;
    find(tab.getAttribute("aria-controls") ?? "", HTMLElement).hidden = tab !== chosen;
  }
  for (const log of document.querySelectorAll(".log")) showLatest(log);
}

export function startTabs() {
  for (const tab of tabs) {
    tab.addEventListener("click", () => open(tab));
    tab.addEventListener("keydown", (event) => {
      const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (!step) return;
      event.preventDefault();
      const offered = tabs.filter((other) => other.offsetParent !== null);
      const next = offered.at((offered.indexOf(tab) + step) % offered.length);
      next?.focus();
      next?.click();
    });
  }
}
