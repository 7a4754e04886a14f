// The page's loop: take an update, draw it, pull the next.

import { drawCards } from "./cards.js";
import { changes, choices, followService } from "./choices.js";
import { drawContrast } from "./contrast.js";
import { drawControls } from "./controls.js";
import { drawCurve } from "./curve.js";
import { byId, setText } from "./dom.js";
import { drawHeader } from "./header.js";
import { drawHealth } from "./health.js";
import "./keys.js";
import { wantedMaps } from "./layers.js";
import "./pointer.js";
import { drawSelection } from "./selection.js";
import { drawStage } from "./stage.js";
import { keepOnlyMaps, loseService, store, takeResults } from "./store.js";
import { openStream } from "./stream.js";

// The stage measures the page, so it comes after the parts that change it.
const VIEWS = {
  live: [drawCards, drawSelection, drawStage],
  contrast: [drawContrast, drawCurve, drawStage],
  health: [drawHealth],
};

let asked = [];
let unanswered;
let frame;

const send = openStream({
  onOpen() {
    unanswered = undefined;
    pull();
  },
  onUpdate(results) {
    unanswered = undefined;
    takeResults(results);
    keepOnlyMaps(asked); // an update may answer an earlier pull
    followService();
    drawSoon();
  },
  onLoss(why) {
    loseService();
    setText(byId("loss-title"), why);
    draw();
  },
});

function pull() {
  asked = wantedMaps();
  keepOnlyMaps(asked); // the others would go stale unseen
  const request = JSON.stringify({ maps: asked, spectrum: choices.selected });
  if (request !== unanswered) send(request);
  unanswered = request;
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
