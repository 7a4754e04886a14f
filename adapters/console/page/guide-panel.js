// What the RF shows on the needle guide, which is what a core with no target gets.

import { markGuideCore } from "./actions.js";
import { byId, setAttribute, setText, show } from "./dom.js";
import { flagWords, headlineOf } from "./findings.js";
import { store } from "./store.js";
import { GRADES } from "./words.js";

byId("mark-guide-core").addEventListener("click", () => markGuideCore());

export function drawGuidePanel() {
  show(byId("guide"), store.guide);
  if (!store.guide) return;
  const { grade } = store.guide;
  const { headline, progress, tone } = headlineOf(grade, "rf");
  const percent = grade.status === "filling" ? ` ${Math.floor(100 * progress)}%` : "";
  const symbol = grade.grade ? `${GRADES[grade.grade].symbol} ` : "";
  const count = store.cores.filter(({ target }) => target.source === "guide").length;
  setAttribute(byId("guide"), "data-tone", tone ?? "");
  setText(byId("guide-title"), `Needle guide${count ? `: ${count} ${count === 1 ? "core" : "cores"}` : ""}`);
  setText(byId("guide-headline"), symbol + headline + percent);
  setText(byId("guide-flags"), [grade.simulated && "Simulated", ...flagWords(grade)].filter(Boolean).join(", "));
}
