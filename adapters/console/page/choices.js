// What the operator has chosen on this page. None of it changes a result.

import { store } from "./store.js";

export const choices = {
  view: "live",
  /** The live view's overlay: "rf", "dce" or "none". */
  overlay: "rf",
  /** The contrast view's layers: "both", "map" or "picture". */
  layers: "both",
  /** The contrast map, without its "dce.". Until one is chosen, it depends on whether there is a model. */
  parameter: undefined,
  threshold: 0,
  /** The names of the pictures that are shown upside down. */
  flipped: JSON.parse(localStorage.getItem("flipped")) ?? [],
  /** The name of the target that the controls act on. Only selection.js changes it. */
  selected: undefined,
  /** The world point whose curve is shown. Without one, the selected target's is. */
  curvePoint: undefined,
  /** The outline, as world points, of the region whose mean curve is shown in place of a point's. */
  region: undefined,
  /** The outline so far, while a region is being drawn. */
  drawn: undefined,
  /** { name, position_mm } while a target is being dragged. */
  dragged: undefined,
};

export const changes = new EventTarget();

export function choose(changed) {
  Object.assign(choices, changed);
  changes.dispatchEvent(new Event("change"));
}

export function flip(picture) {
  const others = choices.flipped.filter((name) => name !== picture);
  choose({ flipped: choices.flipped.includes(picture) ? others : [...others, picture] });
  localStorage.setItem("flipped", JSON.stringify(choices.flipped));
}

export const hasContrastModel = () => Boolean(store.health?.streams.dce?.model);

export function shownParameter() {
  return choices.parameter ?? (hasContrastModel() ? "malignancy" : "pt");
}
