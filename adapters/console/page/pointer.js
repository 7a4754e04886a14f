// The mouse or a finger on the picture. A click adds or selects a target, and a drag moves one.
// In the contrast view a click shows that pixel's curve.

import { addTarget, moveTarget } from "./actions.js";
import { choices, choose, select } from "./choices.js";
import { byId } from "./dom.js";
import { isInPlane } from "./geometry.js";
import { onScreen } from "./stage.js";

/** How near to a target a press must be, and how far it must travel to be a drag. */
const [REACH_PX, SLIP_PX] = [24, 8];

const canvas = byId("picture");
const placeOf = (event) => ({ x: event.offsetX, y: event.offsetY });
const distance = (a, b) => Math.hypot(a.x - b.x, a.y - b.y);
let press;

function markerAt(place) {
  const near = onScreen?.markers.filter(
    (marker) => distance(marker, place) < REACH_PX || marker.covers?.(place),
  );
  return near?.sort((a, b) => distance(a, place) - distance(b, place))[0];
}

canvas.addEventListener("pointerdown", (event) => {
  if (event.button !== 0 || !event.isPrimary || !onScreen?.view.holds(placeOf(event))) return;
  canvas.setPointerCapture(event.pointerId);
  press = { ...placeOf(event), marker: choices.view === "live" ? markerAt(placeOf(event)) : undefined };
  if (press.marker) select(press.marker.name);
});

canvas.addEventListener("pointermove", (event) => {
  const place = placeOf(event);
  canvas.classList.toggle("over-target", choices.view === "live" && Boolean(markerAt(place)));
  if (!press || !event.isPrimary) return;
  press.moved ||= distance(press, place) > SLIP_PX;
  const { marker } = press;
  // Dragging a target that lies in another plane would pull it into this one.
  if (!press.moved || !marker || !isInPlane(marker.away_mm)) return;
  const to = { x: marker.x + place.x - press.x, y: marker.y + place.y - press.y };
  choose({
    dragged: onScreen?.view.holds(to)
      ? { name: marker.name, position_mm: onScreen.view.toWorld(to) }
      : undefined,
  });
});

canvas.addEventListener("pointerup", (event) => {
  if (!press || !onScreen || !event.isPrimary) return;
  if (choices.dragged) moveTarget(choices.dragged);
  if (press.moved || press.marker) return;
  const point = onScreen.view.toWorld(press);
  if (choices.view === "contrast") choose({ spot: point });
  else addTarget(point);
});

canvas.addEventListener("lostpointercapture", () => {
  press = undefined;
  choose({ dragged: undefined });
});
