// Asks for a line of text. A pedal types letters too, so the shortcuts are off for as long as this is open.

import { refuseInReview } from "./commands.js";
import { byId, setText } from "./dom.js";
import facts from "./facts.js";
import { warn } from "./messages.js";

/** A field that was left open closes, so that the pedal works again. */
const IDLE_MS = 20_000;

const [dialog, field] = [byId("entry"), byId("entry-text")];
field.maxLength = facts.max_name_characters;
let act, timer;

export const isTyping = () => dialog.open;

/** `onEnter` gets the text, unless it is left as it was. */
export function askForText({ title, detail, text, onEnter }) {
  if (facts.review) return refuseInReview();
  act = (typed) => typed !== text && onEnter(typed);
  setText(byId("entry-title"), title);
  setText(byId("entry-detail"), detail);
  field.value = text;
  dialog.showModal();
  field.select();
  restartTimer();
}

/** Closes the field, if it is open. `why` is for a cause other than the operator. */
export function cancelEntry(why) {
  if (!dialog.open) return;
  dialog.close();
  if (why) warn(`Not done: ${why}`);
}

function restartTimer() {
  clearTimeout(timer);
  timer = setTimeout(() => cancelEntry("the text was not saved in time."), IDLE_MS);
}

function save() {
  dialog.close();
  act(field.value.trim());
}

field.addEventListener("input", restartTimer);
field.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.isComposing || event.repeat) return;
  event.preventDefault(); // or it would press the button that gets the focus back
  save();
});
byId("entry-save").addEventListener("click", save);
byId("entry-cancel").addEventListener("click", () => cancelEntry());
