// The row of marks at the foot of the page.

import { markBolus, markCore, nextCase } from "./actions.js";
import { choices, selectNext } from "./choices.js";
import { byId, setText, show } from "./dom.js";
import facts from "./facts.js";
import { conditionOf, hasStream, store } from "./store.js";
import { clock } from "./words.js";

byId("mark-bolus").addEventListener("click", markBolus);
byId("mark-core").addEventListener("click", markCore);
byId("next-target").addEventListener("click", () => selectNext(1));
byId("next-case").addEventListener("click", nextCase);

export function drawControls() {
  const enable = (id, possible) => byId(id).toggleAttribute("disabled", !(store.live && possible));
  enable("mark-bolus", hasStream("dce"));
  enable("mark-core", choices.selected);
  enable("next-target", store.scene.targets.length > 1);
  enable("next-case", true);

  const progress = conditionOf("dce")?.progress;
  setText(byId("bolus-clock"), progress > 0 && progress < 1 ? clock(progress * facts.bolus_s) : "");
  setText(byId("core-label"), choices.selected ? `Core at ${choices.selected}` : "Core");
  // A pedal is a keyboard, and types into whichever window has the focus.
  show(byId("unfocused"), !document.hasFocus());
}
