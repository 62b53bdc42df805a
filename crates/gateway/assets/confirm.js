// Asks before something that cannot be taken back.

import { find, onPress } from "./dom.js";

const dialog = find("confirm", HTMLDialogElement);
const yes = find("confirm-yes", HTMLButtonElement);

onPress(yes, () => dialog.close("yes"));
onPress(find("confirm-no", HTMLButtonElement), () => dialog.close());

/**
 * @param {string} verb
 * @param {string} question
 * @param {string} consequence
 * @returns {Promise<boolean>}
 */
export function confirmed(verb, question, consequence) {
  find("confirm-question", HTMLElement).textContent = question;
  find("confirm-consequence", HTMLElement).textContent = consequence;
  yes.textContent = verb;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true });
  });
}
