// The mouse or a finger on the picture. A click on a target selects it, and one on a suggestion makes it a
// target. In the live view, a click on tissue adds a target and a drag moves one. In the contrast view, a
// click on tissue shows that pixel's curve, and a drag outlines a region for its mean curve.

import { addTarget, moveTarget } from "./actions.js";
import { choices, choose } from "./choices.js";
import { byId } from "./dom.js";
import facts from "./facts.js";
import { isInPlane } from "./geometry.js";
import { warn } from "./messages.js";
import { select } from "./selection.js";
import { onScreen } from "./stage.js";
import { acceptSuggestion } from "./suggestions.js";

/** How near to a target a press must be, and how far it must move to become a drag. */
const MOUSE = { hit_radius_px: 24, drag_threshold_px: 12 };
const FINGER = { hit_radius_px: 32, drag_threshold_px: 28 };

const canvas = byId("picture");
const placeOf = (event) => ({ x: event.offsetX, y: event.offsetY });
const distance = (a, b) => Math.hypot(a.x - b.x, a.y - b.y);
const limitsOf = (event) => (event.pointerType === "mouse" ? MOUSE : FINGER);

/** The present press as { x, y, marker, isDrag, path }, until its release. */
let press;
/** A press on no target that has just been released, as { point, suggestion }. Its click is not debounced yet. */
let tapped;

/** Makes the release of the present press do nothing. */
export function cancelPress() {
  press = tapped = choices.dragged = choices.drawn = undefined;
}

function markerAt(event) {
  const place = placeOf(event);
  const near = onScreen?.markers.filter(
    (marker) => distance(marker, place) < limitsOf(event).hit_radius_px || marker.covers?.(place),
  );
  const nearest = near?.sort((a, b) => distance(a, place) - distance(b, place))[0];
  return nearest ?? onScreen?.markers.find((marker) => marker.labelCovers(place));
}

canvas.addEventListener("pointerdown", (event) => {
  cancelPress(); // a second finger is a hand resting on the screen
  if (event.button !== 0 || !event.isPrimary || !onScreen) return;
  canvas.setPointerCapture(event.pointerId);
  press = { ...placeOf(event), marker: markerAt(event), path: [onScreen.view.toWorld(placeOf(event))] };
  if (press.marker?.name) select(press.marker.name);
});

canvas.addEventListener("pointermove", (event) => {
  canvas.classList.toggle("over-target", Boolean(markerAt(event)));
  if (!press || !event.isPrimary) return;
  const { marker } = press;
  const place = placeOf(event);
  press.isDrag ||= distance(press, place) > limitsOf(event).drag_threshold_px;
  if (choices.view === "contrast") return extendOutline(place);
  // Dragging a target that lies in another plane would pull it into this one.
  if (!press.isDrag || !marker?.name || !isInPlane(marker.away_mm)) return;
  const to = { x: marker.x + place.x - press.x, y: marker.y + place.y - press.y };
  const isOnPicture = onScreen?.view.contains(to);
  choose({
    dragged: isOnPicture ? { name: marker.name, position_mm: onScreen.view.toWorld(to) } : undefined,
  });
});

function extendOutline(place) {
  if (!onScreen) return;
  press.path.push(onScreen.view.toWorld(place));
  const step = Math.ceil(press.path.length / facts.max_region_corners);
  if (press.isDrag) choose({ drawn: press.path.filter((_, i) => i % step === 0) });
}

canvas.addEventListener("pointerup", (event) => {
  if (!press || !onScreen || !event.isPrimary) return;
  const { dragged, drawn } = choices;
  if (drawn?.length >= 3) choose({ region: drawn, curvePoint: undefined });
  else if (dragged && onScreen.showsTissueAt(dragged.position_mm)) moveTarget(dragged);
  else if (dragged) warn(`${dragged.name} was not moved: that place is outside the scanned area.`);
  else if (!press.isDrag && !press.marker?.name)
    tapped = { point: onScreen.view.toWorld(press), suggestion: press.marker?.suggestion };
});

canvas.addEventListener("click", () => {
  const { point, suggestion } = tapped ?? {};
  tapped = undefined;
  if (suggestion) return acceptSuggestion(suggestion);
  if (!point || !onScreen?.showsTissueAt(point)) return;
  if (choices.view === "contrast") choose({ curvePoint: point, region: undefined });
  else addTarget(point);
});

canvas.addEventListener("lostpointercapture", () => {
  press = undefined;
  choose({ dragged: undefined, drawn: undefined });
});
