// Chooses the picture and the overlay that the present view shows.

import { choices, shownParameter } from "./choices.js";
import { liesIn } from "./geometry.js";
import { hasStream, store } from "./store.js";

/** The stream whose picture is shown. In the live view, contrast stands in while there is no RF picture. */
function pictureStream() {
  const standsIn = !hasStream("rf") || (!store.maps.has("rf.bmode") && store.maps.has("dce.picture"));
  return choices.view === "contrast" || standsIn ? "dce" : "rf";
}

/** "rf", "dce" or "none". */
export function overlayStream() {
  if (choices.view === "contrast") return choices.layers === "picture" ? "none" : "dce";
  return choices.overlay === "rf" ? pictureStream() : choices.overlay;
}

function overlayNames() {
  const stream = overlayStream();
  const parameter = choices.view === "contrast" ? shownParameter() : "malignancy";
  return stream === "none" ? [] : [`${stream}.${parameter}`, `${stream}.confidence`];
}

export function wantedMaps() {
  if (choices.view === "health") return [];
  if (choices.view === "contrast") return ["dce.picture", ...overlayNames()];
  return ["rf.bmode", ...(store.maps.has("rf.bmode") ? [] : ["dce.picture"]), ...overlayNames()];
}

/**
 * `frame` is the map whose plane fills the screen: the picture or, in the contrast view, the overlay alone.
 * An overlay that was measured in another plane is left out, and `elsewhere` says so.
 */
export function currentLayers() {
  const stream = pictureStream();
  const mapAlone = choices.view === "contrast" && choices.layers === "map";
  const picture = mapAlone ? undefined : store.maps.get(stream === "rf" ? "rf.bmode" : "dce.picture");
  const [map, confidence] = overlayNames().map((name) => store.maps.get(name));
  const frame = picture ?? (choices.view === "contrast" ? map : undefined);
  const elsewhere = Boolean(map && picture && !liesIn(map, picture));
  return { stream, frame, picture, overlay: frame && !elsewhere ? map : undefined, confidence, elsewhere };
}
