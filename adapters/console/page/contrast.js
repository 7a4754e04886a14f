// The contrast view's bolus timer, choice of map and confidence threshold.

import { bolusClock, bolusWords, newestBolus } from "./bolus.js";
import { choices, choose, hasContrastModel, shownParameter } from "./choices.js";
import { byId, element, buttonGroup, setText } from "./dom.js";
import { streamHealth } from "./store.js";
import { MAPS, mapTitle, unitOf } from "./words.js";

const FROM_THE_MODEL = ["malignancy", "confidence"];

for (const [value, [symbol]] of Object.entries(MAPS)) {
  const unit = element("small", {}, unitOf(value));
  byId("parameters").append(element("button", { value, title: mapTitle(value) }, symbol, unit));
}
const showParameter = buttonGroup("parameters", (parameter) => choose({ parameter }));
const slider = byId("threshold");
slider.addEventListener("input", () => choose({ threshold: slider.valueAsNumber }));

export function drawContrast() {
  showParameter(shownParameter(), (parameter) => hasContrastModel() || !FROM_THE_MODEL.includes(parameter));
  slider.toggleAttribute("disabled", !hasContrastModel());
  setText(byId("threshold-value"), hasContrastModel() ? choices.threshold.toFixed(2) : "No model");

  const bolus = newestBolus();
  const { headline, reason } = bolusWords();
  const since = bolus?.marked ? "injection" : "arrival";
  setText(byId("bolus-time"), bolusClock(bolus));
  setText(byId("bolus-origin"), bolusClock(bolus) && `Bolus ${bolus.number}, from ${since}`);
  setText(byId("bolus-state"), headline);
  setText(byId("bolus-reason"), reason);
  byId("bolus-progress").value = bolus?.state === "complete" ? 1 : (streamHealth("dce")?.progress ?? 0);
  byId("bolus").classList.toggle("failed", ["interrupted", "never_arrived"].includes(bolus?.state));
}
