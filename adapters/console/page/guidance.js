// Shows which way, and how far, the targets lie from the image plane.
//
// The sign belongs to the probe, so a turn of the wrist moves a target the same way on the gauge, whatever the
// probe's pose and however the picture is flipped.

import { choices } from "./choices.js";
import { byId, element, setAttribute, setText, show, whenChanged } from "./dom.js";
import facts from "./facts.js";
import { isInPlane, planeOf } from "./geometry.js";
import { currentLayers, pictureStream } from "./layers.js";
import { store, streamHealth, tagOf, targetNamed } from "./store.js";
import { offsetWords } from "./words.js";

/** The gauge spans this far either side of the plane. A target further off stays at its end. */
const RANGE_MM = 12;

const gauge = byId("guidance");
gauge.style.setProperty("--band", `${(100 * facts.plane_tolerance_mm) / RANGE_MM}%`);

/** Returns a target's signed distance from the live picture. A grade has it too, but a bolus has no grades. */
function offsetOf(name) {
  const { picture } = currentLayers();
  const position_mm = targetNamed(name)?.position_mm;
  return picture && position_mm ? planeOf(picture).fromWorld(position_mm)[2] : undefined;
}

/** Returns words such as "▲ 6 mm" for a target that is out of the plane, and otherwise none. */
export function guidanceWords(name) {
  const offset_mm = offsetOf(name);
  return offset_mm === undefined || isInPlane(offset_mm) ? "" : offsetWords(offset_mm);
}

export function drawGuidance() {
  const { selected } = choices;
  const others_mm = store.scene.targets
    .filter(({ name }) => name !== selected)
    .map(({ name }) => offsetOf(name))
    .filter((offset_mm) => Math.abs(offset_mm) <= RANGE_MM);
  const offset_mm = offsetOf(selected);
  const isUseful = offset_mm !== undefined && streamHealth(pictureStream())?.tracked;
  show(gauge, isUseful);
  if (isUseful) draw(tagOf(selected) || selected, offset_mm, others_mm.join());
}

function place(node, offset_mm) {
  node.style.top = `${50 - 50 * Math.min(Math.max(offset_mm / RANGE_MM, -1), 1)}%`;
  return node;
}

const draw = whenChanged((name, offset_mm, others_mm) => {
  setAttribute(gauge, "data-in-plane", isInPlane(offset_mm));
  setText(byId("guidance-name"), name);
  setText(byId("guidance-offset"), isInPlane(offset_mm) ? "In plane" : offsetWords(offset_mm));
  const ticks = (others_mm ? others_mm.split(",") : []).map((mm) => place(element("i", {}), Number(mm)));
  byId("guidance-scale").replaceChildren(...ticks, place(element("b", {}), offset_mm));
});
