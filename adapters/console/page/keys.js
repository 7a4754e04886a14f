// Keyboard shortcuts, which are also what a foot pedal sends.

import { markBolus, markCore, nextCase } from "./actions.js";
import { choose, selectNext } from "./choices.js";
import { agree, decline } from "./question.js";

// Agreeing takes a key of its own, so that no second slip on the same pedal can do it.
const KEYS = {
  i: markBolus,
  c: markCore,
  t: () => selectNext(1),
  T: () => selectNext(-1),
  n: nextCase,
  y: agree,
  1: () => choose({ view: "live" }),
  2: () => choose({ view: "contrast" }),
  3: () => choose({ view: "health" }),
};

addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase(); // Caps Lock changes nothing
  const action = (event.shiftKey && KEYS[key.toUpperCase()]) || KEYS[key];
  if (!action || event.repeat || event.ctrlKey || event.altKey || event.metaKey) return;
  event.preventDefault();
  if (action !== agree) decline();
  action();
});
