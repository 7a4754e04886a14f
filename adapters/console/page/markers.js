// Draws the targets, their needle strips, the suggested targets and the point whose curve is shown.

import { choices } from "./choices.js";
import { themeValue } from "./colours.js";
import { isInPlane } from "./geometry.js";
import { boxContains, measureLabel, placeLabel, writeLabel } from "./labels.js";
import { store, tagOf } from "./store.js";
import { GRADES, offsetWords, roisOf } from "./words.js";

/** A strip is 2 ROIs across and 10 along the needle, each of 1 mm, centred on its target. */
const [ACROSS, ALONG] = [2, 10];
/** Targets out of the plane are drawn up to this far from it, unless the picture would be crowded. */
const NEARBY_MM = 10;
/** With more targets than this in view, only the selected one gets its strip and a large label. */
const MAX_DETAILED = 6;
/** The corners of the diamond for G3 and of the triangle for cancer of unknown grade, in a unit square. */
const OUTLINES = {
  3: [
    [0.5, 0],
    [1, 0.5],
    [0.5, 1],
    [0, 0.5],
  ],
  5: [
    [0.5, 0],
    [1, 0.9],
    [0, 0.9],
  ],
};
const RING_REM = 0.7;
const SMALLEST_LABEL_PX = 13;

/**
 * Returns each drawn target as { name, x, y, away_mm, covers, labelCovers }. The last two test whether a
 * place on the screen is on its strip and its label. Grades belong on the RF picture alone. A suggested
 * target has its `suggestion` in place of a name.
 */
export function drawMarkers(context, view, rem, withGrades, suggestions) {
  const nearby = store.scene.targets
    .map((target) => (target.name === choices.dragged?.name ? choices.dragged : target))
    .filter((target) => target.position_mm)
    .map(({ name, position_mm }) => ({
      name,
      ...view.toScreen(position_mm),
      selected: name === choices.selected,
    }))
    .filter((marker) => view.contains(marker) && (marker.selected || Math.abs(marker.away_mm) < NEARBY_MM));
  const markers = nearby
    .filter((marker) => nearby.length <= MAX_DETAILED || marker.selected || isInPlane(marker.away_mm))
    .sort((a, b) => a.selected - b.selected);

  for (const marker of markers) {
    const isGradedHere = withGrades && isInPlane(marker.away_mm) && marker.name !== choices.dragged?.name;
    const grade = isGradedHere ? store.grades.get(marker.name) : undefined;
    drawMarker(context, view, rem, marker, grade, marker.selected || markers.length <= MAX_DETAILED);
  }
  markers.unshift(...suggestions.map((each, rank) => drawSuggestion(context, view, rem, each, rank)));
  drawLabels(context, markers, rem);
  if (choices.view === "contrast" && choices.curvePoint)
    drawCurvePoint(context, view.toScreen(choices.curvePoint), rem);
  return markers;
}

function drawMarker(context, view, rem, marker, grade, inFull) {
  const hasStrip = inFull && grade?.needle_angle_deg !== undefined;
  if (hasStrip) marker.covers = drawStrip(context, view, marker, grade, rem);
  else drawRing(context, marker, grade, rem);

  const ringExtent = { halfWidth: RING_REM * rem, halfHeight: RING_REM * rem };
  marker.box = { x: marker.x, y: marker.y, ...(hasStrip ? stripExtent(grade, view.scale) : ringExtent) };
  marker.label = labelOf(marker, hasStrip ? grade : undefined);
  marker.labelSize = Math.max((inFull ? 1.2 : 0.85) * rem, SMALLEST_LABEL_PX);
}

/** Draws a dashed square, which no target has, and returns its marker. */
function drawSuggestion(context, view, rem, suggestion, rank) {
  const place = view.toScreen(suggestion.position_mm);
  const half = RING_REM * rem;
  context.beginPath();
  context.rect(place.x - half, place.y - half, 2 * half, 2 * half);
  context.setLineDash([half, half]);
  context.lineDashOffset = half / 2;
  outline(context, true, rem);
  context.setLineDash([]);
  context.lineDashOffset = 0;
  const box = { ...place, halfWidth: half, halfHeight: half };
  const labelSize = Math.max(rem, SMALLEST_LABEL_PX);
  return { ...place, suggestion, box, label: `Suggestion ${rank + 1}`, labelSize };
}

/** The selected target's label is placed first, so that it is never the one that finds no room. */
function drawLabels(context, markers, rem) {
  const taken = markers.map((marker) => marker.box);
  const placed = [];
  for (const marker of markers.toReversed()) {
    const box = placeLabel(context, measureLabel(context, marker.label, marker.labelSize), marker.box, taken);
    marker.labelCovers = (place) => box && boxContains(box, place);
    if (!box) continue;
    taken.push(box);
    placed.push([marker, box]);
    if (box.isApart) drawLeader(context, marker.box, box, rem);
  }
  for (const [{ label, labelSize, selected }, { x, y }] of placed)
    writeLabel(context, label, x, y, labelSize, selected);
}

/** Draws a line from the edge of a marker's box to its label. */
function drawLeader(context, from, to, rem) {
  const [across, down] = [to.x - from.x, to.y - from.y];
  const start = 1 / Math.hypot(across / from.halfWidth, down / from.halfHeight);
  context.beginPath();
  context.moveTo(from.x + start * across, from.y + start * down);
  context.lineTo(to.x, to.y);
  outline(context, false, rem);
}

function labelOf({ name, away_mm }, grade) {
  const short = tagOf(name) || name;
  if (!isInPlane(away_mm)) return `${short} ${offsetWords(away_mm)}`;
  return grade?.grade ? `${GRADES[grade.grade].symbol} ${short}` : short;
}

/** Returns how far a strip extends from its centre, in pixels. */
function stripExtent({ needle_angle_deg }, scale) {
  const angle = (needle_angle_deg * Math.PI) / 180;
  const [cos, sin] = [Math.abs(Math.cos(angle)), Math.abs(Math.sin(angle))];
  return {
    halfWidth: (scale * (ALONG * sin + ACROSS * cos)) / 2,
    halfHeight: (scale * (ALONG * cos + ACROSS * sin)) / 2,
  };
}

/** Draws a needle strip, and returns a function that tests whether a place on the screen is on it. */
function drawStrip(context, view, marker, grade, rem) {
  const mm = view.scale;
  const rois = roisOf(grade);
  context.save();
  context.translate(marker.x, marker.y);
  context.scale(1, view.down);
  context.rotate((-grade.needle_angle_deg * Math.PI) / 180);
  context.translate((-ACROSS / 2) * mm, (-ALONG / 2) * mm);
  context.fillStyle = grade.rois ? "black" : "rgb(0 0 0 / 25%)";
  context.fillRect(0, 0, ACROSS * mm, ALONG * mm);
  for (let i = 0; i < ACROSS * ALONG; i++) {
    drawRoi(context, (i % ACROSS) * mm, Math.floor(i / ACROSS) * mm, mm, rois?.[i]);
  }
  context.beginPath();
  context.rect(-1, -1, ACROSS * mm + 2, ALONG * mm + 2);
  outline(context, marker.selected, rem);
  const toStrip = context.getTransform().inverse().scale(devicePixelRatio);
  context.restore();
  return (place) => {
    const { x, y } = toStrip.transformPoint(place);
    return x >= 0 && x <= ACROSS * mm && y >= 0 && y <= ALONG * mm;
  };
}

/** Draws one ROI. Each class has its own shape, as in cards.css. */
function drawRoi(context, x, y, side, code) {
  const inset = 0.1 * side;
  const [left, top, size] = [x + inset, y + inset, side - 2 * inset];
  context.fillStyle = context.strokeStyle = themeValue(
    ["dim", "benign", "benign", "low-grade", "high-grade", "cancer"][code ?? 0],
  );
  context.lineWidth = 1;
  context.beginPath();
  if (code === undefined) context.strokeRect(x, y, side, side);
  else if (code === 0) context.rect(left + 0.2 * size, top + 0.42 * size, 0.6 * size, 0.16 * size);
  else if (code === 4) context.rect(left, top, size, size);
  else if (code in OUTLINES)
    for (const [u, v] of OUTLINES[code]) context.lineTo(left + u * size, top + v * size);
  else context.arc(left + size / 2, top + size / 2, 0.34 * size, 0, 2 * Math.PI);
  if (code === 2) context.stroke();
  else context.fill();
}

function drawRing(context, { x, y, away_mm, selected }, grade, rem) {
  if (grade?.grade) {
    context.fillStyle = "black";
    context.beginPath();
    context.arc(x, y, RING_REM * rem, 0, 2 * Math.PI);
    context.fill();
    drawRoi(context, x - 0.5 * rem, y - 0.5 * rem, rem, GRADES[grade.grade].roi);
  }
  context.beginPath();
  context.arc(x, y, RING_REM * rem, 0, 2 * Math.PI);
  context.setLineDash(isInPlane(away_mm) ? [] : [0.25 * rem, 0.3 * rem]);
  outline(context, selected, rem);
  context.setLineDash([]);
}

function drawCurvePoint(context, { x, y, away_mm }, rem) {
  if (!isInPlane(away_mm)) return;
  context.beginPath();
  for (const [u, v] of [
    [1, 0],
    [-1, 0],
    [0, 1],
    [0, -1],
  ]) {
    context.moveTo(x + 0.3 * u * rem, y + 0.3 * v * rem);
    context.lineTo(x + 1.1 * u * rem, y + 1.1 * v * rem);
  }
  outline(context, true, rem);
}

/** Strokes the present path light on dark, so that it shows on any picture. */
function outline(context, bold, rem) {
  const width = (bold ? 0.16 : 0.08) * rem;
  for (const [style, lineWidth] of [
    ["black", width + 0.14 * rem],
    [themeValue("text"), width],
  ]) {
    Object.assign(context, { strokeStyle: style, lineWidth });
    context.stroke();
  }
}
