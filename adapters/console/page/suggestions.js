// The suspicious regions of the overlay on screen that have no target yet, and making a target of one.

import { addTarget } from "./actions.js";
import { byId, setText, show } from "./dom.js";
import { distanceBetween, isInPlane, planeOf } from "./geometry.js";
import { currentLayers } from "./layers.js";
import { warn } from "./messages.js";
import { REACTION_MS } from "./selection.js";
import { store } from "./store.js";

/** More than these would crowd the picture. The next appears when one becomes a target. */
const MOST_SHOWN = 3;
/** A region's centre wanders by less than this from one map to the next. */
const SAME_REGION_MM = 3;

const button = byId("accept");
button.addEventListener("click", acceptFirstSuggestion);

/** The first suggestion as last drawn, and when it took the place of another region. */
let first;
let replacedAt = -Infinity;
/** The last suggestion that was accepted, as { position_mm, at }. Its target may not have come back yet. */
let accepted;

const isSameRegion = (a, b) => a.position_mm && distanceBetween(a.position_mm, b.position_mm) < SAME_REGION_MM;

/** Returns the suggestions to show, best first. The service ties one to a new target only with its next map. */
export function shownSuggestions() {
  const { frame, overlay } = currentLayers();
  const source = overlay && `${overlay.name.split(".")[0]}.malignancy`;
  return (store.suggestions.get(source)?.suggestions ?? [])
    .filter((each) => !each.target && !store.scene.targets.some((target) => isSameRegion(target, each)))
    .filter(({ position_mm }) => isInPlane(planeOf(frame).fromWorld(position_mm)[2]))
    .slice(0, MOST_SHOWN);
}

export function drawSuggestionButton() {
  const [now] = shownSuggestions();
  if (first && now && !isSameRegion(first, now)) replacedAt = performance.now();
  first = now;
  show(button, now);
  if (now) setText(byId("accept-detail"), `${now.score.toFixed(2)}, ${now.area_mm2.toFixed(0)} mm²`);
}

export function acceptSuggestion({ position_mm }) {
  const isRepeat = accepted && performance.now() - accepted.at < REACTION_MS;
  if (isRepeat && isSameRegion(accepted, { position_mm })) return;
  accepted = { position_mm, at: performance.now() };
  addTarget(position_mm);
}

export function acceptFirstSuggestion() {
  if (!first || !button.checkVisibility()) return warn("Not done: no target is suggested in this picture.");
  if (performance.now() - replacedAt < REACTION_MS) return warn("Not done: the suggestion has just changed.");
  acceptSuggestion(first);
}
