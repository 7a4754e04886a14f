// Which target the controls act on.
//
// The operator selects a target, and it stays selected through a drag, a new list and a reload of the page.
// The page changes the selection only when the target goes, or the probe has plainly gone to another, and it
// always says so.

import { reasonToConfirm, isFarFromPlane, targetsInPlane } from "./probe-plane.js";
import { choices, choose } from "./choices.js";
import { inform, warn, withdraw } from "./messages.js";
import { caseKey, store, targetNamed } from "./store.js";

/** The probe must stay on a target for this long, so that sweeping past one does not select it. */
const DWELL_MS = 700;
/** A click that comes this soon after the page has changed the selection was meant for the old one. */
export const REACTION_MS = 1000;

/**
 * The selection, as { case, id, name, selectedIn, isDefault }. `selectedIn` is where the picture lay when the
 * target was selected. `isDefault` marks the first target of a case, which nobody has chosen.
 */
let selection = JSON.parse(sessionStorage.getItem("selection")) ?? {};
/** The name of the target that this page has just added, which is selected once the service confirms it. */
let pendingName;
/** The target that the probe has come to, as { name, since }, until it has stayed for DWELL_MS. */
let candidate;
let changedByPageAt = -Infinity;

const followedProbe = (name) => `${name} is now selected, since the probe came to its plane.`;

function save(next) {
  selection = next;
  sessionStorage.setItem("selection", JSON.stringify(selection));
}

function setSelection(target, isDefault = false) {
  const { name, shape, index_to_world } = store.lastPicture ?? {};
  const selectedIn = name && { name, shape, index_to_world };
  save({ case: caseKey(), id: target.id, name: target.name, selectedIn, isDefault });
  choices.selected = target.name;
}

export function select(name) {
  const target = targetNamed(name);
  if (!target) return;
  if (name !== choices.selected) withdraw(followedProbe(choices.selected));
  setSelection(target);
  choose({ curvePoint: undefined, region: undefined });
}

export function selectNext(step) {
  const { targets } = store.scene;
  const at = targets.findIndex((target) => target.name === choices.selected);
  select(targets.at(at < 0 ? Math.min(step, 0) : (at + step) % targets.length)?.name);
}

export function selectWhenAdded(name) {
  pendingName = name;
}

export const hasJustChanged = () => performance.now() - changedByPageAt < REACTION_MS;

/** Returns why the operator should confirm that a core is at the selected target, if there is a reason. */
export function reasonToConfirmSelection() {
  const target = targetNamed(choices.selected);
  return target ? reasonToConfirm(target, selection.selectedIn) : "No target is selected.";
}

/** Brings the selection up to date with the case, the target list and the probe's position. */
export function updateSelection() {
  const { targets } = store.scene;
  if (selection.case !== caseKey()) {
    [selection, pendingName, choices.selected] = [{ case: caseKey() }, undefined, undefined];
  }
  if (targetNamed(pendingName)) {
    select(pendingName);
    pendingName = undefined;
  }
  if (selection.name === undefined && targets.length)
    setSelection(targetsInPlane(store.lastPicture)[0] ?? targets[0], true);
  const target = targets.find(({ id }) => id && id === selection.id) ?? targetNamed(selection.name);
  followTargetList(target);
  followProbe(target);
}

function followTargetList(target) {
  const before = choices.selected;
  choices.selected = target?.name;
  if (!target) {
    if (before !== undefined) inform(`${before} has been removed. No target is selected.`);
    return;
  }
  const { id, name } = target;
  if (id !== selection.id) warn(`${name} is selected. It is a new target, with the name of the last one.`);
  else if (name !== selection.name) inform(`${selection.name} is now named ${name}.`);
  if (id !== selection.id || name !== selection.name) save({ ...selection, id, name });
  // The two streams' pictures have grids of their own, so a shift is measured within one stream.
  if (store.lastPicture && store.lastPicture.name !== selection.selectedIn?.name)
    setSelection(target, selection.isDefault);
}

function followProbe(selected) {
  const aloneIn = (picture) => {
    const inPlane = targetsInPlane(picture);
    return inPlane.length === 1 ? inPlane[0] : undefined;
  };
  const alone = aloneIn(store.lastPicture);
  // If it was alone in the plane then too, the operator chose another on purpose.
  const isNew = alone && (selection.isDefault || alone !== aloneIn(selection.selectedIn));
  if (!isNew || !selected || !isFarFromPlane(selected)) {
    candidate = undefined;
    return;
  }
  if (candidate?.name !== alone.name) candidate = { name: alone.name, since: performance.now() };
  if (performance.now() - candidate.since < DWELL_MS) return;
  setSelection(alone);
  changedByPageAt = performance.now();
  warn(followedProbe(alone.name));
}
