// Chooses the picture and the overlay that the present view shows.

import { choices, shownParameter } from "./choices.js";
import { isUntracked, liesIn } from "./geometry.js";
import { hasStream, store } from "./store.js";

/** Returns the stream whose picture is shown. The live view falls back on contrast when there is no RF. */
export function pictureStream() {
  const isFallback = !hasStream("rf") || (!store.maps.has("rf.bmode") && store.maps.has("dce.picture"));
  return choices.view === "contrast" || isFallback ? "dce" : "rf";
}

/** Returns the stream whose map is overlaid: "rf", "dce" or "none". */
export function overlayStream() {
  if (choices.view === "contrast") return choices.layers === "picture" ? "none" : "dce";
  return choices.overlay === "rf" ? pictureStream() : choices.overlay;
}

function overlayNames() {
  const stream = overlayStream();
  const parameter = choices.view === "contrast" ? shownParameter() : "malignancy";
  return stream === "none" ? [] : [`${stream}.${parameter}`, `${stream}.confidence`];
}

/** Names the maps to pull. Every view needs a picture, if only to know which target a core can be at. */
export function wantedMaps() {
  const showsContrast = choices.view === "contrast" || (choices.view === "live" && choices.overlay === "dce");
  const needsContrast = showsContrast || !store.maps.has("rf.bmode");
  const overlays = ["live", "contrast"].includes(choices.view) ? overlayNames() : [];
  return ["rf.bmode", ...(needsContrast ? ["dce.picture"] : []), ...overlays];
}

/** Returns why a map must not be drawn over this picture, if there is a reason. */
function reasonToHide(map, picture) {
  if (!liesIn(map, picture)) return "The map was measured in another plane, so it is hidden.";
  // Untracked, only the contrast stream can tell that the probe has left the bolus's plane.
  if (map.name.startsWith("dce.") && isUntracked(map) && !store.maps.has("dce.picture")) {
    return "The probe may have moved since the bolus, so its map is only in the contrast view.";
  }
}

/**
 * `frame` is the map whose plane fills the screen: the picture or, in the contrast view, the overlay alone.
 * An overlay that may not belong to the picture is left out, and `whyHidden` says so.
 */
export function currentLayers() {
  const stream = pictureStream();
  const mapAlone = choices.view === "contrast" && choices.layers === "map";
  const picture = mapAlone ? undefined : store.maps.get(stream === "rf" ? "rf.bmode" : "dce.picture");
  const [map, confidence] = overlayNames().map((name) => store.maps.get(name));
  const frame = picture ?? (choices.view === "contrast" ? map : undefined);
  const whyHidden = map && picture && reasonToHide(map, picture);
  return { stream, frame, picture, overlay: frame && !whyHidden ? map : undefined, confidence, whyHidden };
}
