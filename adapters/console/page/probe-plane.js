// Finds where the targets lie relative to the probe's image plane, and which one a core was likeliest at.

import { distanceFromLine, isInPlane, planeOf } from "./geometry.js";
import { store } from "./store.js";

/** A target this far from the plane is not the one being aimed at, even allowing for the needle's jolt. */
const FAR_MM = 5;
/** When a target has shifted this far in the picture, the probe has been aimed anew. */
const SHIFTED_MM = 3;

/** Returns a target's [across, down, away] in millimetres, or NaNs if it or the picture has no position. */
const positionIn = (picture, target) =>
  picture && target.position_mm ? planeOf(picture).fromWorld(target.position_mm) : [NaN, NaN, NaN];

const distanceFromPlane = (target) => Math.abs(positionIn(store.lastPicture, target)[2]);

export const isFarFromPlane = (target) => distanceFromPlane(target) > FAR_MM;

export const targetsInPlane = (picture) =>
  store.scene.targets.filter((target) => isInPlane(positionIn(picture, target)[2]));

/**
 * Returns a target's distance in millimetres from the needle guide's line or, at a site that gives none, from
 * the line that leaves the middle of the probe at the needle's angle. This only ranks targets for a question,
 * and never chooses one unasked.
 */
function distanceFromNeedle(target) {
  const { position_mm, direction } = store.guide ?? {};
  if (position_mm) return distanceFromLine(target.position_mm, position_mm, direction);
  const [across, down] = positionIn(store.lastPicture, target);
  const degrees = target.needle_angle_deg ?? store.grades.get(target.name)?.needle_angle_deg ?? 0;
  const angle = (degrees * Math.PI) / 180;
  const middle = planeOf(store.lastPicture).size[0] / 2;
  return Math.abs((across - middle) * Math.cos(angle) - down * Math.sin(angle));
}

/** Ranks the targets in the plane by distance from the needle, then the rest by distance from the plane. */
export function likeliestTargets() {
  const inPlane = targetsInPlane(store.lastPicture);
  const others = store.scene.targets.filter((target) => !inPlane.includes(target));
  const ranked = (targets, distance) =>
    targets.toSorted((a, b) => distance(a) - distance(b) || isNaN(distance(a)) - isNaN(distance(b)));
  return [...ranked(inPlane, distanceFromNeedle), ...ranked(others, distanceFromPlane)];
}

/** Returns why the needle may not be at a target that was selected in the picture `selectedIn`, if so. */
export function reasonToConfirm(target, selectedIn) {
  const away_mm = distanceFromPlane(target);
  if (isNaN(away_mm)) {
    const reading = store.grades.get(target.name) ?? store.perfusions.get(target.name);
    return reading?.status === "out_of_plane" ? `${target.name} is out of the plane.` : undefined;
  }
  const [likeliest] = likeliestTargets();
  if (isFarFromPlane(target) || (!isInPlane(away_mm) && likeliest !== target))
    return `${target.name} is ${away_mm.toFixed(0)} mm off the plane.`;
  const [then, now] = [selectedIn, store.lastPicture].map((picture) => positionIn(picture, target));
  const shift_mm = Math.hypot(...now.map((value, i) => value - then[i]));
  if (shift_mm > SHIFTED_MM && likeliest !== target)
    return `The probe has moved since ${target.name} was selected.`;
}
