// The picture with its overlay, scale and legend.

import { bolusWords, bolusStage } from "./bolus.js";
import { choices, choose, flip, shownParameter } from "./choices.js";
import { countPixels, overlayImage, pictureImage, scaleOf, themeValue } from "./colours.js";
import { byId, buttonGroup, setAttribute, setText, show, whenChanged } from "./dom.js";
import { corners, fitView, isInFan, isInPlane } from "./geometry.js";
import { writeLabel } from "./labels.js";
import { currentLayers, overlayStream } from "./layers.js";
import { drawMarkers } from "./markers.js";
import { drawLine, drawOutlines } from "./outlines.js";
import { streamHealth, hasStream, store } from "./store.js";
import { shownSuggestions } from "./suggestions.js";
import { STREAMS, formatNumber, mapTitle, sentenceCase, statusWords } from "./words.js";

const canvas = byId("picture");
const context = canvas.getContext("2d", { alpha: false });
const showOverlay = buttonGroup("overlays", (overlay) => choose({ overlay }));
const showLayers = buttonGroup("layers", (layers) => choose({ layers }));
byId("flip").addEventListener("click", () => flip(currentLayers().stream));

/** What is on the screen now, for the pointer: the view, the markers' places, and where the tissue is. */
export let onScreen;

export function drawStage() {
  const layers = currentLayers();
  showOverlay(
    overlayStream(),
    (stream) => stream === "none" || (hasStream(stream) && stream !== unavailable(layers)),
  );
  showLayers(choices.layers);
  setAttribute(byId("flip"), "aria-pressed", choices.flipped.includes(layers.stream));
  const counts = layers.overlay && countPixels(layers.overlay, layers.confidence, shownThreshold());
  describe(layers, counts);
  show(byId("colour-key"), counts?.known);
  if (counts?.known) drawLegend(layers.overlay);
  show(byId("roi-key"), layers.stream === "rf" && store.health?.streams.rf?.model);
  const { stream, frame, picture, overlay, confidence } = layers;
  const kinds = outlinesOf(picture)?.outlines.map(({ kind }) => kind) ?? [];
  for (const key of byId("line-key").children) show(key, kinds.includes(key.dataset.kind));
  paint(
    stream,
    frame,
    picture,
    overlay,
    confidence,
    canvas.clientWidth,
    canvas.clientHeight,
    devicePixelRatio,
    store.scene,
    outlinesOf(picture),
    appearanceKey(),
  );
}

/** Returns a key for all else that the canvas shows, to skip a repaint when a new grade looks the same. */
function appearanceKey() {
  const grades = [...store.grades.values()].map((each) => [each.grade, each.rois, each.needle_angle_deg]);
  return JSON.stringify([choices, grades, shownSuggestions()]);
}

/** Returns the outlines that were made with this very picture. Any others may be of another plane. */
function outlinesOf(picture) {
  const outlines = store.outlines.get(picture?.name);
  return outlines?.time === picture?.time ? outlines : undefined;
}

const shownThreshold = () => (choices.view === "contrast" ? choices.threshold : 0);

/** Returns the stream that cannot be overlaid: RF, while the contrast picture is shown. */
const unavailable = (layers) => (layers.stream === "dce" ? "rf" : undefined);

const paint = whenChanged((stream, frame, picture, overlay, confidence, width, height) => {
  resize(Math.round(width * devicePixelRatio), Math.round(height * devicePixelRatio));
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  context.fillStyle = "black";
  context.fillRect(0, 0, width, height);
  onScreen = undefined;
  if (!frame) return;

  const rem = parseFloat(getComputedStyle(document.documentElement).fontSize);
  const box = { left: 1.4 * rem, top: 0.4 * rem, width: width - 1.8 * rem, height: height - 0.8 * rem };
  const view = fitView(frame, box, choices.flipped.includes(stream));
  if (picture) drawPlaced(pictureImage(picture), picture, view, true);
  if (overlay) drawPlaced(overlayImage(overlay, confidence, shownThreshold()), overlay, view, false);
  if (outlinesOf(picture)) drawOutlines(context, view, rem, outlinesOf(picture));
  const region = choices.view === "contrast" && (choices.drawn ?? choices.region);
  if (region && region.every((point) => isInPlane(view.toScreen(point).away_mm)))
    drawLine(context, view, rem, "region", region);
  drawRuler(view, rem);
  const showsTissueAt = (point) => [picture, overlay].some((map) => map && isInFan(map, point));
  const markers = drawMarkers(context, view, rem, stream === "rf", shownSuggestions());
  onScreen = { view, markers, showsTissueAt };
});

const resize = whenChanged((width, height) => Object.assign(canvas, { width, height }));

/** Draws a map's image in its place. Overlays are not smoothed, as that would show unmeasured values. */
function drawPlaced(image, map, view, smooth) {
  const [first, right, below] = corners(map).map(view.toScreen);
  context.save();
  context.transform(
    right.x - first.x,
    right.y - first.y,
    below.x - first.x,
    below.y - first.y,
    first.x,
    first.y,
  );
  context.imageSmoothingEnabled = smooth;
  context.drawImage(image, 0, 0, 1, 1);
  context.restore();
}

/** Draws a tick for each millimetre down the side, and a bar of 10 mm across. */
function drawRuler({ box, scale, down }, rem) {
  const [x, start] = [box.left - 1.1 * rem, down > 0 ? box.top : box.top + box.height];
  context.fillStyle = themeValue("dim");
  for (let mm = 0; mm * scale <= box.height; mm++) {
    const length = mm % 10 === 0 ? 0.9 : mm % 5 === 0 ? 0.55 : 0.25;
    context.fillRect(x, Math.round(start + down * mm * scale) - 1, length * rem, mm % 5 ? 1 : 2);
  }
  const [left, y] = [box.left + 0.4 * rem, box.top + box.height - 0.4 * rem];
  context.fillStyle = themeValue("text");
  context.fillRect(left, y - 0.2 * rem, 10 * scale, 0.2 * rem);
  writeLabel(context, "10 mm", left + 5 * scale, y - 1.1 * rem, rem);
}

function describe({ stream, frame, picture, overlay, whyHidden }, counts) {
  const inContrastView = choices.view === "contrast";
  const liveTitle = stream === "rf" ? "B-mode" : "Contrast picture";
  setText(byId("picture-title"), inContrastView ? mapTitle(shownParameter()) : liveTitle);

  const badge = byId("map-state");
  show(badge, overlay?.name.startsWith("dce."));
  const stage = bolusStage(overlay?.final, { number: overlay?.bolus_number });
  setText(badge, sentenceCase(stage));
  badge.classList.toggle("provisional", stage !== "final");

  const absence = byId("no-picture");
  const { headline, reason } = whyNothing(stream);
  show(absence, store.live && !frame);
  setText(absence.firstElementChild, headline);
  setText(absence.lastElementChild, reason);

  let note = "";
  if (whyHidden) note = whyHidden;
  else if (overlay && !counts.known) note = whyEmpty(overlay);
  else if (overlay)
    note = [!picture && "The map alone, not a live picture.", sliderNote(counts)].filter(Boolean).join(" ");
  else if (frame && overlayStream() !== "none") note = whyNoOverlay(overlayStream());
  show(byId("picture-note"), note);
  setText(byId("picture-note"), note);
}

function whyNothing(stream) {
  if (!hasStream(stream))
    return { headline: `No ${STREAMS[stream]} stream`, reason: `The site file has no [${stream}] section.` };
  const condition = streamHealth(stream);
  const isFaulty = ["no_signal", "bad_signal", "tracking_lost"].includes(condition?.status);
  return isFaulty ? statusWords(condition, stream) : { headline: "Nothing to show yet", reason: "" };
}

function whyNoOverlay(stream) {
  const condition = streamHealth(stream);
  if (!condition) return "";
  if (!condition.model && choices.view === "live") return `No ${STREAMS[stream]} model, so no overlay.`;
  // The condition may be a second old, so of a hold it says only what stays true.
  if (stream === "rf" && ["ok", "filling", "moving"].includes(condition.status))
    return "The overlay needs a steady hold.";
  return condition.status === "ok" ? "" : `No overlay. ${statusWords(condition, stream).reason}`;
}

/** Says why a map has no known pixel. */
function whyEmpty({ name, final }) {
  if (name === "dce.grey") return "This map is empty: it needs a B-mode panel beside the contrast.";
  if (name.startsWith("rf.")) return "The overlay is empty: no tissue in this hold could be graded.";
  if (!final) return "This map is empty so far. It fills in as the contrast passes.";
  const { headline, reason } = bolusWords();
  return `This map is empty: no pixel could be measured. ${headline}. ${reason}`;
}

function sliderNote({ known, hidden, unjudged }) {
  if (hidden) return `The slider hides ${Math.ceil((100 * hidden) / known)}% of the map.`;
  return unjudged ? "The slider leaves pixels that have no confidence yet." : "";
}

function drawLegend(map) {
  const { ramp, low, high, fades } = scaleOf(map);
  const [stream, parameter] = map.name.split(".");
  const title = fades ? `Malignancy by ${STREAMS[stream]}. Fainter is less sure` : mapTitle(parameter);
  setText(byId("key-title"), `${title}. Clear is unknown`);
  setText(byId("key-low"), fades ? "0 benign" : formatNumber(low));
  setText(byId("key-high"), fades ? "1 malignant" : formatNumber(high));
  drawColourBar(ramp);
}

const drawColourBar = whenChanged((ramp) => {
  const bar = new ImageData(
    Uint8ClampedArray.from(ramp.flatMap(([red, green, blue]) => [red, green, blue, 255])),
    256,
  );
  byId("key-bar").getContext("2d").putImageData(bar, 0, 0);
});
