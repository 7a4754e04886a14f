// Writes labels on the picture so that none covers another.

import { themeValue } from "./colours.js";

/** The steps from a marker at which its label is tried, in order: up, down, sideways, and then diagonally. */
const DIRECTIONS = [
  [0, -1],
  [0, 1],
  [1, 0],
  [-1, 0],
  [1, -1],
  [-1, -1],
  [1, 1],
  [-1, 1],
];
/** Each further ring of places is one label's height further out. */
const RINGS = 8;

/** A box is { x, y, halfWidth, halfHeight }, about its centre. */
const overlap = (a, b) =>
  Math.abs(a.x - b.x) < a.halfWidth + b.halfWidth && Math.abs(a.y - b.y) < a.halfHeight + b.halfHeight;

export const boxContains = (box, { x, y }) => overlap(box, { x, y, halfWidth: 0, halfHeight: 0 });

function setFont(context, size) {
  Object.assign(context, {
    font: `600 ${size}px ${themeValue("font")}`,
    textAlign: "center",
    textBaseline: "middle",
  });
}

/** Returns the half width and half height of the box that a label fills. */
export function measureLabel(context, text, size) {
  setFont(context, size);
  return { halfWidth: context.measureText(text).width / 2 + 0.35 * size, halfHeight: 0.7 * size };
}

/**
 * The nearest box for a label around `anchor` that lies on the canvas and overlaps none of `taken`, or
 * nothing if there is no room. `isApart` says that it needs a line to show whose it is.
 */
export function placeLabel(context, label, anchor, taken) {
  const [width, height] = [context.canvas.width, context.canvas.height].map((px) => px / devicePixelRatio);
  for (let ring = 0; ring < RINGS; ring++) {
    const gap = (0.3 + 2 * ring) * label.halfHeight;
    for (const [across, down] of DIRECTIONS) {
      const x = anchor.x + across * (anchor.halfWidth + gap + label.halfWidth);
      const y = anchor.y + down * (anchor.halfHeight + gap + label.halfHeight);
      const box = { ...label, x, y, isApart: ring > 0 || across !== 0 };
      const fits = Math.min(x, width - x) >= label.halfWidth && Math.min(y, height - y) >= label.halfHeight;
      if (fits && !taken.some((other) => overlap(box, other))) return box;
    }
  }
}

/** Writes a label centred on (x, y). */
export function writeLabel(context, text, x, y, size, inverted = false) {
  const { halfWidth, halfHeight } = measureLabel(context, text, size);
  context.fillStyle = inverted ? themeValue("text") : "rgb(0 0 0 / 80%)";
  context.beginPath();
  context.roundRect(x - halfWidth, y - halfHeight, 2 * halfWidth, 2 * halfHeight, 0.25 * size);
  context.fill();
  context.fillStyle = inverted ? "black" : themeValue("text");
  context.fillText(text, x, y + 0.05 * size);
}
