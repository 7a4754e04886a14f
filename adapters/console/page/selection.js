// Which target the controls act on.
//
// The operator selects a target, and it stays selected through a drag, a new list and a reload of the page.
// The page changes the selection only when the target goes, or the probe has plainly gone to another, and it
// always says so.

import { doubtAbout, isFarFromPlane, targetsInPlane } from "./aim.js";
import { choices, choose } from "./choices.js";
import { say, warn } from "./messages.js";
import { caseKey, store, targetNamed } from "./store.js";

/** The probe must stay on a target for this long, so that sweeping past one does not select it. */
const DWELL_MS = 700;
/** A click that comes this soon after the page has changed the selection was meant for the old one. */
const REACTION_MS = 1000;

/**
 * { case, id, name, chosenIn, isDefault }. `chosenIn` is where the picture lay when the target was selected.
 * `isDefault` marks the first target of a case, which nobody has chosen.
 */
let held = JSON.parse(sessionStorage.getItem("selection")) ?? {};
/** The name of the target that this page has just added, which is selected once the service confirms it. */
let awaited;
/** { name, since } of the target that the probe has come to. */
let reached;
let changedByPageAt = -Infinity;

function remember(selection) {
  held = selection;
  sessionStorage.setItem("selection", JSON.stringify(held));
}

function hold(target, isDefault = false) {
  const { name, shape, index_to_world } = store.lastPicture ?? {};
  const chosenIn = name && { name, shape, index_to_world };
  remember({ case: caseKey(), id: target.id, name: target.name, chosenIn, isDefault });
  choices.selected = target.name;
}

export function select(name) {
  const target = targetNamed(name);
  if (!target) return;
  hold(target);
  choose({ spot: undefined });
}

export function selectNext(step) {
  const { targets } = store.scene;
  const at = targets.findIndex((target) => target.name === choices.selected);
  select(targets.at(at < 0 ? Math.min(step, 0) : (at + step) % targets.length)?.name);
}

export function selectWhenAdded(name) {
  awaited = name;
}

export const hasJustChanged = () => performance.now() - changedByPageAt < REACTION_MS;

/** Why a core should not be put down to the selected target unasked, if there is a reason. */
export function doubtAboutSelection() {
  const target = targetNamed(choices.selected);
  return target ? doubtAbout(target, held.chosenIn) : "No target is selected.";
}

/** Keeps the selection true after an update. */
export function followService() {
  const { targets } = store.scene;
  if (held.case !== caseKey()) {
    [held, awaited, choices.selected] = [{ case: caseKey() }, undefined, undefined];
  }
  if (targetNamed(awaited)) {
    select(awaited);
    awaited = undefined;
  }
  if (held.name === undefined && targets.length)
    hold(targetsInPlane(store.lastPicture)[0] ?? targets[0], true);
  const target = targets.find(({ id }) => id && id === held.id) ?? targetNamed(held.name);
  followList(target);
  followProbe(target);
}

function followList(target) {
  const before = choices.selected;
  choices.selected = target?.name;
  if (!target) {
    if (before !== undefined) say(`${before} has been removed. No target is selected.`);
    return;
  }
  const { id, name } = target;
  if (id !== held.id) warn(`${name} is selected. It is a new target, with the name of the last one.`);
  else if (name !== held.name) say(`${held.name} is now named ${name}.`);
  if (id !== held.id || name !== held.name) remember({ ...held, id, name });
  // The two streams' pictures have grids of their own, so a shift is measured within one stream.
  if (store.lastPicture && store.lastPicture.name !== held.chosenIn?.name) hold(target, held.isDefault);
}

function followProbe(selected) {
  const aloneIn = (picture) => {
    const inPlane = targetsInPlane(picture);
    return inPlane.length === 1 ? inPlane[0] : undefined;
  };
  const alone = aloneIn(store.lastPicture);
  // If it was alone in the plane then too, the operator chose another on purpose.
  const isNew = alone && (held.isDefault || alone !== aloneIn(held.chosenIn));
  if (!isNew || !selected || !isFarFromPlane(selected)) {
    reached = undefined;
    return;
  }
  if (reached?.name !== alone.name) reached = { name: alone.name, since: performance.now() };
  if (performance.now() - reached.since < DWELL_MS) return;
  hold(alone);
  changedByPageAt = performance.now();
  warn(`${alone.name} is now selected: the probe has come to its plane.`);
}
