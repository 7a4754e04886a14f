// The contrast view's bolus timer, choice of map and confidence threshold.

import { choices, choose, hasContrastModel, shownParameter } from "./choices.js";
import { byId, element, segments, setText } from "./dom.js";
import facts from "./facts.js";
import { conditionOf } from "./store.js";
import { MAPS, clock, mapTitle, statusWords, unitOf } from "./words.js";

const FROM_THE_MODEL = ["malignancy", "confidence"];

for (const [value, [symbol]] of Object.entries(MAPS)) {
  const unit = element("small", {}, unitOf(value));
  byId("parameters").append(element("button", { value, title: mapTitle(value) }, symbol, unit));
}
const showParameter = segments("parameters", (parameter) => choose({ parameter }));
const slider = byId("threshold");
slider.addEventListener("input", () => choose({ threshold: slider.valueAsNumber }));

export function drawContrast() {
  showParameter(shownParameter(), (parameter) => hasContrastModel() || !FROM_THE_MODEL.includes(parameter));
  slider.toggleAttribute("disabled", !hasContrastModel());
  setText(byId("threshold-value"), hasContrastModel() ? choices.threshold.toFixed(2) : "No model");

  const condition = conditionOf("dce");
  const progress = condition?.progress ?? 0;
  const { headline, reason } = bolusWords(condition);
  setText(byId("bolus-time"), progress ? clock(progress * facts.bolus_s) : "");
  setText(byId("bolus-state"), headline);
  setText(byId("bolus-reason"), reason);
  byId("bolus-progress").value = progress;
}

function bolusWords(condition) {
  if (!condition) return { headline: "", reason: "" };
  const isComplete = ["ok", "no_model"].includes(condition.status);
  return isComplete ? { headline: "Bolus complete", reason: "" } : statusWords(condition, "dce");
}
