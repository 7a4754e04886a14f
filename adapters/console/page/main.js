// The page's loop: take an update, draw it, pull the next.

import "./debounce.js"; // first, so that it sees each key and click before the others
import { drawCards } from "./cards.js";
import { changes, choices } from "./choices.js";
import { drawContrast } from "./contrast.js";
import { drawControls } from "./controls.js";
import { drawCores } from "./cores.js";
import { drawCurve } from "./curve.js";
import { byId, setText } from "./dom.js";
import { cancelEntry } from "./entry.js";
import facts from "./facts.js";
import { drawGuidance } from "./guidance.js";
import { drawGuidePanel } from "./guide-panel.js";
import { drawHeader } from "./header.js";
import { drawHealth } from "./health.js";
import "./keys.js";
import { wantedMaps } from "./layers.js";
import { cancelPress } from "./pointer.js";
import { decline } from "./question.js";
import { updateSelection } from "./selection.js";
import { drawStage } from "./stage.js";
import { caseKey, keepOnlyMaps, markDisconnected, store, takeResults } from "./store.js";
import { openStream } from "./stream.js";
import { drawSuggestionButton } from "./suggestions.js";
import { drawTargetPanel, wantedSpectrum } from "./target-panel.js";

// The stage measures the page, so it comes after the parts that change it.
const VIEWS = {
  live: [drawGuidePanel, drawCards, drawTargetPanel, drawSuggestionButton, drawGuidance, drawStage],
  contrast: [drawContrast, drawCurve, drawSuggestionButton, drawGuidance, drawStage],
  health: [drawHealth],
  cores: [drawCores],
};

let requestedMaps = [];
let pendingPull;
let frame;

const open = facts.review ? (await import("./review.js")).openReview : openStream;
const send = open({
  onOpen() {
    pendingPull = undefined;
    pull();
  },
  onUpdate(results) {
    pendingPull = undefined;
    const caseBefore = caseKey();
    takeResults(results);
    if (caseKey() !== caseBefore) cancelInput("the case has changed.");
    keepOnlyMaps(requestedMaps); // an update may answer an earlier pull
    updateSelection();
    drawSoon();
  },
  onLoss(why) {
    markDisconnected();
    cancelInput("the connection to the service was lost.");
    setText(byId("loss-title"), why);
    draw();
  },
});

/** Cancels a press or a question, since it was begun in a state that no longer holds. */
function cancelInput(why) {
  cancelPress();
  decline(why);
  cancelEntry(why);
  choices.curvePoint = choices.region = undefined;
}

function pull() {
  requestedMaps = wantedMaps();
  keepOnlyMaps(requestedMaps); // the others would go stale unseen
  const request = JSON.stringify({ maps: requestedMaps, spectrum: wantedSpectrum() });
  if (request !== pendingPull) send(request);
  pendingPull = request;
}

function draw() {
  document.body.classList.toggle("lost", !store.live);
  for (const part of [drawHeader, drawControls, ...VIEWS[choices.view]]) part();
}

function drawSoon() {
  frame ??= requestAnimationFrame(() => {
    frame = undefined;
    draw();
    pull(); // not reached if drawing throws, and then the page greys out rather than freezes
  });
}

changes.addEventListener("change", drawSoon);
addEventListener("resize", drawSoon);
