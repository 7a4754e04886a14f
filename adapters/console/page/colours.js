// Turns raw map pixels into images. Both ramps run along blue to yellow, which colour-blind eyes keep.

import { whenChanged } from "./dom.js";

const style = getComputedStyle(document.documentElement);
const theme = {};
/** Returns a colour or font from base.css. */
export const themeValue = (name) => (theme[name] ??= style.getPropertyValue(`--${name}`));

/** Returns 256 entries of [red, green, blue, opacity], through evenly spaced stops. */
function ramp(...stops) {
  return Array.from({ length: 256 }, (_, level) => {
    const at = (level / 255) * (stops.length - 1);
    const i = Math.min(Math.floor(at), stops.length - 2);
    return stops[i].map((value, channel) => value + (at - i) * (stops[i + 1][channel] - value));
  });
}

// Benign tissue is tinted too, though lightly, so that it differs from tissue that is unknown.
const MALIGNANCY = ramp([30, 125, 235, 60], [190, 190, 185, 120], [255, 110, 30, 175]);
const VIRIDIS = ramp(
  [68, 1, 84, 235],
  [59, 82, 139, 235],
  [33, 145, 140, 235],
  [94, 201, 98, 235],
  [253, 231, 37, 235],
);
/** The share of its opacity that a pixel keeps at a confidence of 0. */
const FAINTEST = 0.2;
/**
 * The mean brightness that B-mode is darkened to. Plain log compression leaves tissue near white, which
 * glares in a dark room and washes out the overlay.
 */
const MEAN_GREY = 0.33;

/** Returns a map's { ramp, low, high, fades }. A parameter's range leaves out 2% at each end. */
export const scaleOf = whenChanged((map) => {
  if (map.name.endsWith(".malignancy")) return { ramp: MALIGNANCY, low: 0, high: 1, fades: true };
  const known = map.pixels.filter(Number.isFinite).sort();
  if (map.name.endsWith(".confidence") || !known.length) return { ramp: VIRIDIS, low: 0, high: 1 };
  const [least, most] = [0.02, 0.98].map((share) => known[Math.floor(share * known.length)]);
  const step = roundStep((most - least || Math.abs(most) || 1) / 8);
  const low = step * Math.floor(least / step);
  return { ramp: VIRIDIS, low, high: Math.max(step * Math.ceil(most / step), low + step) };
});

/** Returns the least of 1, 2 and 5 times a power of ten that is `size` or more. */
export function roundStep(size) {
  const power = 10 ** Math.floor(Math.log10(size));
  return power * [1, 2, 5, 10].find((factor) => power * factor >= size);
}

/** Returns a function that paints a canvas of its own, given the shape and a way to fill in RGBA bytes. */
function canvasPainter() {
  const canvas = document.createElement("canvas");
  const context = canvas.getContext("2d");
  const imageOf = whenChanged((rows, columns) => {
    Object.assign(canvas, { width: columns, height: rows });
    return context.createImageData(columns, rows);
  });
  return (shape, fill) => {
    const image = imageOf(...shape);
    fill(image.data);
    context.putImageData(image, 0, 0);
    return canvas;
  };
}

const [paintPicture, paintOverlay] = [canvasPainter(), canvasPainter()];

/** Returns the gamma that darkens a picture to MEAN_GREY. It never brightens one. */
function gammaFor(pixels) {
  let [sum, count] = [0, 0];
  for (let i = 0; i < pixels.length; i += 7) {
    sum += pixels[i];
    count += pixels[i] > 0;
  }
  return Math.min(Math.max(Math.log(MEAN_GREY) / Math.log(sum / count / 256) || 1, 1), 5);
}

/** A contrast picture keeps the scanner's greys, because there brightness is the signal. */
export const pictureImage = whenChanged(({ name, shape, pixels }) =>
  paintPicture(shape, (rgba) => {
    const gamma = name === "rf.bmode" ? gammaFor(pixels) : 1;
    const grey = (level) => 0xff000000 | (0x010101 * Math.round(255 * (level / 255) ** gamma));
    const greys = Uint32Array.from({ length: 256 }, (_, level) => grey(level));
    const packed = new Uint32Array(rgba.buffer);
    for (let i = 0; i < pixels.length; i++) packed[i] = greys[pixels[i]];
  }),
);

/**
 * A pixel's confidence, or 1 where there is none to judge it by. A provisional map has values whose class is
 * still to come, while on a final one a pixel without a confidence is one that the model could not place.
 */
function confidenceAt(confidenceMap, i) {
  const confidence = confidenceMap ? confidenceMap.pixels[i] : 1;
  return Number.isFinite(confidence) ? confidence : confidenceMap.final ? 0 : 1;
}

/** Counts a map's known pixels, those that the threshold hides, and those that have no confidence. */
export const countPixels = whenChanged((map, confidenceMap, threshold) => {
  const counts = { known: 0, hidden: 0, unjudged: 0 };
  map.pixels.forEach((value, i) => {
    if (!Number.isFinite(value)) return;
    counts.known++;
    if (confidenceAt(confidenceMap, i) < threshold) counts.hidden++;
    else if (threshold && !Number.isFinite(confidenceMap?.pixels[i])) counts.unjudged++;
  });
  return counts;
});

/** Unknown pixels, and those under the confidence threshold, stay clear. */
export const overlayImage = whenChanged((map, confidenceMap, threshold) =>
  paintOverlay(map.shape, (rgba) => {
    const { ramp, low, high, fades } = scaleOf(map);
    rgba.fill(0);
    map.pixels.forEach((value, i) => {
      const confidence = confidenceAt(confidenceMap, i);
      if (!Number.isFinite(value) || confidence < threshold) return;
      const level = Math.round(255 * Math.min(Math.max((value - low) / (high - low), 0), 1));
      rgba.set(ramp[level], 4 * i);
      if (fades) rgba[4 * i + 3] *= FAINTEST + (1 - FAINTEST) * confidence;
    });
  }),
);
