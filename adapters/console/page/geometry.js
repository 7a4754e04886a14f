// Places things through their maps' index_to_world. Points are [x, y, z] in millimetres.

import facts from "./facts.js";

const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const minus = (a, b) => a.map((value, i) => value - b[i]);
const cross = (a, b) => [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]];
const unit = (a) => a.map((value) => value / Math.hypot(...a));

export const distanceBetween = (a, b) => Math.hypot(...minus(a, b));

/** Returns a point's distance from the line through `on` along the unit vector `direction`. */
export const distanceFromLine = (point, on, direction) => Math.hypot(...cross(minus(point, on), direction));

/** Returns a map's outer corners in the world: first, end of first row, end of first column, last. */
export function corners({ index_to_world: m, shape: [rows, columns] }) {
  const at = (column, row) => [0, 4, 8].map((i) => m[i] * (column - 0.5) + m[i + 1] * (row - 0.5) + m[i + 3]);
  return [at(0, 0), at(columns, 0), at(0, rows), at(columns, rows)];
}

/**
 * Returns a map's plane, whose coordinates are millimetres along its rows, down its columns and away from it,
 * measured from its first corner.
 */
export function planeOf(map) {
  const [origin, right, below] = corners(map);
  const sides = [minus(right, origin), minus(below, origin)];
  const [across, down] = sides.map(unit);
  // A mirrored picture must not turn the sign of `plane_offset_mm`, which follows the matrix's third axis.
  const normal = cross(across, down);
  const third = [2, 6, 10].map((i) => map.index_to_world[i]);
  const axes = [across, down, dot(normal, third) < 0 ? normal.map((value) => -value) : normal];
  return {
    size: sides.map((side) => Math.hypot(...side)),
    fromWorld: (point) => axes.map((axis) => dot(minus(point, origin), axis)),
    toWorld: (x, y) => origin.map((value, i) => value + x * across[i] + y * down[i]),
  };
}

export const isInPlane = (away_mm) => Math.abs(away_mm) <= facts.plane_tolerance_mm;

/** Whether a map was made without a tracker, in which case the world is the image plane itself. */
export const isUntracked = ({ index_to_world: m }) => [1, 4, 8, 9, 11].every((i) => m[i] === 0);

export function liesIn(map, picture) {
  const plane = planeOf(picture);
  return corners(map).every((corner) => isInPlane(plane.fromWorld(corner)[2]));
}

/** Returns the [row, column] of the pixel that holds a world point, or nothing. */
function pixelAt(map, point) {
  const plane = planeOf(map);
  const [x, y, away] = plane.fromWorld(point);
  const [rows, columns] = map.shape;
  const [column, row] = [Math.floor((x / plane.size[0]) * columns), Math.floor((y / plane.size[1]) * rows)];
  const inside = isInPlane(away) && column >= 0 && column < columns && row >= 0 && row < rows;
  return inside ? [row, column] : undefined;
}

/** Returns the value of the pixel that holds a world point, or NaN. */
export function valueAt(map, point) {
  const [row, column] = pixelAt(map, point) ?? [];
  return map.pixels[row * map.shape[1] + column] ?? NaN;
}

/**
 * Whether a world point is in the scanned area. A picture is 0 outside the fan, and a map NaN, but so can
 * tissue be. A point is inside if there is something above it and below it, and to its left and its right.
 */
export function isInFan(map, point) {
  const pixel = pixelAt(map, point);
  if (!pixel) return false;
  const [rows, columns] = map.shape;
  const isShown = map.pixels instanceof Uint8Array ? Boolean : Number.isFinite;
  const meetsSomething = ([down, across]) => {
    for (let [r, c] = pixel; r >= 0 && r < rows && c >= 0 && c < columns; r += down, c += across) {
      if (isShown(map.pixels[r * columns + c])) return true;
    }
    return false;
  };
  return [
    [-1, 0],
    [1, 0],
    [0, -1],
    [0, 1],
  ].every(meetsSomething);
}

/** Fits a map's plane into a box of the screen, at one scale for both axes. */
export function fitView(map, box, flipped) {
  const plane = planeOf(map);
  const scale = Math.min(box.width / plane.size[0], box.height / plane.size[1]);
  const [width, height] = plane.size.map((mm) => mm * scale);
  const [left, top] = [box.left + (box.width - width) / 2, box.top + (box.height - height) / 2];
  const [firstRow, down] = flipped ? [top + height, -1] : [top, 1];
  return {
    /** Screen pixels per millimetre. */
    scale,
    /** 1 if the rows run down the screen, and -1 if the picture is flipped. */
    down,
    box: { left, top, width, height },
    toScreen(point) {
      const [x, y, away_mm] = plane.fromWorld(point);
      return { x: left + x * scale, y: firstRow + down * y * scale, away_mm };
    },
    toWorld: ({ x, y }) => plane.toWorld((x - left) / scale, (down * (y - firstRow)) / scale),
    contains: ({ x, y }) => x >= left && x <= left + width && y >= top && y <= top + height,
  };
}
