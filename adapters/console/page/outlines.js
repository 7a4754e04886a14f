// Draws lines over the picture: the gland, the lesions, the needle guide and the region being measured.

import { themeValue } from "./colours.js";

/** Each kind of line has its own dashes, in rem, so that colour is not needed to tell them apart. */
const STYLES = {
  gland: { colour: "gland", width: 0.13, dashes: [] },
  lesion: { colour: "lesion", width: 0.15, dashes: [0.6, 0.3] },
  guide: { colour: "text", width: 0.13, dashes: [0.13, 0.55] },
  region: { colour: "text", width: 0.16, dashes: [] },
};

/** Draws an `outlines` result, whose points come as x, y, z, x, y, z and so on. */
export function drawOutlines(context, view, rem, { outlines }) {
  for (const { kind, points_mm } of outlines) {
    const points = Array.from({ length: points_mm.length / 3 }, (_, i) => points_mm.slice(3 * i, 3 * i + 3));
    drawLine(context, view, rem, kind, points);
  }
}

/** Draws a line through world points, within the picture. All but the guide's are closed. */
export function drawLine(context, view, rem, kind, points) {
  const { colour, width, dashes } = STYLES[kind];
  const { box } = view;
  context.save();
  context.beginPath();
  context.rect(box.left, box.top, box.width, box.height);
  context.clip();
  context.beginPath();
  for (const { x, y } of points.map(view.toScreen)) context.lineTo(x, y);
  if (kind !== "guide") context.closePath();
  context.setLineDash(dashes.map((length) => length * rem));
  context.lineJoin = context.lineCap = "round";
  for (const [strokeStyle, extra] of [
    ["black", 0.14],
    [themeValue(colour), 0],
  ]) {
    Object.assign(context, { strokeStyle, lineWidth: (width + extra) * rem });
    context.stroke();
  }
  context.restore();
}
