// Keyboard shortcuts, which are also what a foot pedal sends.

import { markBolus, markCore, markGuideCore, nextCase, undoLastCore } from "./actions.js";
import { choose } from "./choices.js";
import { isTyping } from "./entry.js";
import { decline, handleQuestionKey } from "./question.js";
import { selectNext } from "./selection.js";
import { acceptFirstSuggestion } from "./suggestions.js";

const KEYS = {
  i: markBolus,
  c: markCore,
  s: () => markGuideCore(),
  a: acceptFirstSuggestion,
  u: undoLastCore,
  t: () => selectNext(1),
  T: () => selectNext(-1),
  n: nextCase,
  y: () => {}, // it only agrees to a question, so that no second slip on another pedal can
  1: () => choose({ view: "live" }),
  2: () => choose({ view: "contrast" }),
  3: () => choose({ view: "health" }),
  4: () => choose({ view: "cores" }),
};

/** The Latin letter or digit that the key types or, in a layout where it types none, has on a US keyboard. */
function keyOf({ key, code, shiftKey }) {
  const typed = /^[a-z\d]$/i.test(key) ? key : (/^(?:Key|Digit)(.)$/.exec(code)?.[1] ?? "");
  return shiftKey && typed.toUpperCase() in KEYS ? typed.toUpperCase() : typed.toLowerCase();
}

addEventListener("keydown", (event) => {
  const key = keyOf(event);
  if (isTyping() || !(key in KEYS) || event.ctrlKey || event.altKey || event.metaKey) return;
  event.preventDefault();
  if (handleQuestionKey(key)) return;
  decline();
  KEYS[key]();
});
