// The row of marks at the foot of the page.

import { markBolus, markCore, nextCase, undoLastCore } from "./actions.js";
import { bolusClock, bolusUnderWay } from "./bolus.js";
import { choices } from "./choices.js";
import { byId, setText, show } from "./dom.js";
import { selectNext } from "./selection.js";
import { hasStream, store, taggedName } from "./store.js";

byId("mark-bolus").addEventListener("click", markBolus);
byId("mark-core").addEventListener("click", markCore);
byId("undo-core").addEventListener("click", undoLastCore);
byId("next-target").addEventListener("click", () => selectNext(1));
byId("next-case").addEventListener("click", nextCase);

export function drawControls() {
  const enable = (id, possible) => byId(id).toggleAttribute("disabled", !(store.live && possible));
  enable("mark-bolus", hasStream("dce"));
  enable("mark-core", store.scene.targets.length || store.guide);
  enable("undo-core", store.cores.length);
  enable(
    "next-target",
    store.scene.targets.some((target) => target.name !== choices.selected),
  );
  enable("next-case", true);

  setText(byId("bolus-clock"), bolusClock(bolusUnderWay()));
  const unselected = store.guide && !store.scene.targets.length ? "Core, no target" : "Core…";
  setText(byId("core-label"), choices.selected ? `Core at ${taggedName(choices.selected)}` : unselected);
  // A pedal is a keyboard, and types into whichever window has the focus.
  show(byId("unfocused"), !document.hasFocus());
}
