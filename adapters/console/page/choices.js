// What the operator has chosen on this page. None of it changes a result.

import { hasStream, store, targetNamed } from "./store.js";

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
  /** The name of the target that the controls act on. */
  selected: undefined,
  /** The world point whose curve is shown. Without one, the selected target's is. */
  spot: undefined,
  /** { name, position_mm } while a target is being dragged. */
  dragged: undefined,
};

export const changes = new EventTarget();

export function choose(changed) {
  Object.assign(choices, changed);
  changes.dispatchEvent(new Event("change"));
}

export const select = (name) => choose({ selected: name, spot: undefined });

export function selectNext(step) {
  const { targets } = store.scene;
  const at = targets.findIndex((target) => target.name === choices.selected);
  select(targets.at((at + step) % targets.length)?.name);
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

/** The target that this page has just added, which is selected once the service confirms it. */
let awaited;
let caseSeen;
let aloneInPlane;

export function selectWhenAdded(name) {
  awaited = name;
}

/** Keeps the choices true after an update. */
export function followService() {
  const { scene, grades, perfusions } = store;
  if (scene.case !== caseSeen)
    Object.assign(choices, { selected: undefined, spot: undefined, dragged: undefined });
  caseSeen = scene.case;

  // With a hand on the probe, the target that it has just come to is the one that a pedal means.
  const readings = [...(hasStream("rf") ? grades : perfusions).values()];
  const inPlane = readings.filter((reading) => reading.status !== "out_of_plane");
  if (inPlane.length === 1 && inPlane[0].target !== aloneInPlane) choices.selected = inPlane[0].target;
  aloneInPlane = inPlane.length === 1 ? inPlane[0].target : undefined;

  if (targetNamed(awaited)) [choices.selected, awaited] = [awaited, undefined];
  if (!targetNamed(choices.selected)) choices.selected = scene.targets[0]?.name;
}
