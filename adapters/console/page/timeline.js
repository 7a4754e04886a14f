// The controls of a review: play, step, scrub, and jump to a hold, a core or a bolus.

import { choices, choose } from "./choices.js";
import { byId, element, setAttribute, setText, show } from "./dom.js";
import { select } from "./selection.js";
import { store } from "./store.js";
import { clock } from "./words.js";

/** A recording keeps the RF picture this often. */
const STEP_S = 0.5;
const LONG_STEP_S = 5;
const TICK_MS = 40;
const SPEEDS = [1, 4, 16];
const LANES = { hold: "Holds", core: "Cores", bolus: "Boluses" };
const NAMES = { hold: "Hold", core: "Core", bolus: "Bolus" };

/**
 * The time that has been asked for, and the number of times that it has moved other than by playing. `playing`
 * says that it came there at the true speed, for which the recorded pictures are too few.
 */
export const playhead = { at_s: 0, jumps: 0, playing: false };

let [duration_s, episodes, gaps] = [0, [], []];
let onMove = () => {};
let timer;
/** The episode that was jumped to, until its moment is shown and its target can be selected. */
let arriving;

const button = (id, onclick, title, ...children) => element("button", { id, onclick, title }, ...children);
const key = (name) => element("kbd", {}, name);

const playLabel = element("span", {}, "Play");
const speed = element(
  "select",
  { id: "speed", ariaLabel: "Speed" },
  ...SPEEDS.map((value) => element("option", { value }, `${value}×`)),
);
const jumpList = element("select", {
  id: "jump",
  ariaLabel: "Jump to",
  onchange: () => jumpTo(episodes[jumpList.value]),
});
const slider = element("input", {
  id: "scrub",
  type: "range",
  min: 0,
  step: "any",
  ariaLabel: "Time in the recording",
  oninput: () => seek(slider.valueAsNumber),
});
const lanes = element("div", { id: "lanes" });
const cursor = element("i", { id: "cursor" });
const notice = element("strong", { id: "review-notice" }, "Recording, not live");
const lossNote = element("strong", { id: "review-losses", hidden: true });

document.title = "Sonograde: recording";
document.body.classList.add("review");
document.head.append(element("link", { rel: "stylesheet", href: "timeline.css" }));
byId("views").querySelector('[value="live"]').firstChild.replaceWith("Scan ");
byId("banner").prepend(notice, lossNote);
document.querySelector("footer").prepend(
  element(
    "div",
    { id: "transport", role: "group", ariaLabel: "Playback" },
    button("play", togglePlay, "Play or pause", key("Space"), playLabel),
    button("step-back", () => step(-STEP_S), "Back half a second, or five with Shift", key("←"), "Step"),
    button("step-on", () => step(STEP_S), "On half a second, or five with Shift", key("→"), "Step"),
    speed,
    jumpList,
    element("time", { id: "review-time" }),
  ),
);
document.querySelector("footer").append(element("div", { id: "timeline" }, lanes, slider));

const KEYS = {
  " ": togglePlay,
  ArrowLeft: ({ shiftKey }) => step(shiftKey ? -LONG_STEP_S : -STEP_S),
  ArrowRight: ({ shiftKey }) => step(shiftKey ? LONG_STEP_S : STEP_S),
  PageUp: () => jumpTo(episodes.findLast((episode) => episode.end_s < playhead.at_s)),
  PageDown: () => jumpTo(episodes.find((episode) => episode.end_s > playhead.at_s)),
  Home: () => step(-Infinity),
  End: () => step(Infinity),
};

addEventListener("keydown", (event) => {
  const isForAnother = event.target.matches?.("input:not(#scrub)");
  if (!(event.key in KEYS) || isForAnother || event.ctrlKey || event.altKey || event.metaKey) return;
  event.preventDefault();
  KEYS[event.key](event);
});

/** Lays out the server's timeline. `move` is called whenever the playhead moves. */
export function openTimeline(timeline, move) {
  [duration_s, onMove] = [timeline.duration_s, move];
  episodes = timeline.episodes.filter(({ kind }) => kind in LANES);
  gaps = timeline.episodes.filter(({ kind }) => kind === "gap");
  slider.max = duration_s;
  slider.value = playhead.at_s;
  setText(notice, `Recording of ${timeline.started}, not live`);
  show(lossNote, timeline.losses.length);
  setText(lossNote, "⚠ Parts of it are missing");
  lossNote.title = timeline.losses.join("\n");

  const options = episodes.map((each, value) =>
    element("option", { value }, `${clock(each.end_s)} ${titleOf(each)}`),
  );
  jumpList.replaceChildren(element("option", { value: "", hidden: true }, "Jump to…"), ...options);
  jumpList.value = "";
  jumpList.disabled = !episodes.length;
  const lane = ([kind, label]) => [
    element("small", {}, label),
    element("div", { className: "lane" }, ...episodes.filter((each) => each.kind === kind).map(marker)),
  ];
  const missing = gaps.map((gap) => placed(element("i", { className: "gap" }), gap));
  const overlay = element("div", { id: "over-lanes" }, ...missing, cursor);
  lanes.replaceChildren(...Object.entries(LANES).flatMap(lane), overlay);
}

/** Shows the time of the moment that is on the screen, which may be behind the playhead. */
export function drawTimeline() {
  const { at_s, jumps } = store.review;
  setText(byId("review-time"), `${tenths(at_s)} of ${tenths(duration_s)}`);
  setAttribute(slider, "aria-valuetext", tenths(at_s));
  cursor.style.left = percent(at_s);
  if (arriving && jumps === playhead.jumps) selectTargetOf(arriving);
}

function selectTargetOf({ targets }) {
  if (!targets.includes(choices.selected)) select(targets[0]);
  arriving = undefined;
}

const tenths = (seconds) => `${clock(seconds)}.${Math.floor(10 * seconds) % 10}`;
const percent = (seconds) => `${(100 * Math.min(seconds, duration_s)) / (duration_s || 1)}%`;

function titleOf({ kind, number, targets }) {
  const place = targets.length > 3 ? `${targets.length} targets` : targets.join(", ");
  return `${NAMES[kind]} ${number}${place && ` at ${place}`}`;
}

function marker(episode) {
  const title = titleOf(episode);
  const properties = { className: episode.kind, title, ariaLabel: title, onclick: () => jumpTo(episode) };
  return placed(element("button", properties, String(episode.number)), episode);
}

/** The end is exact, since that is where a jump goes. A short episode is drawn wider, to be clicked. */
function placed(node, { start_s, end_s }) {
  node.style.right = `calc(100% - ${percent(end_s)})`;
  node.style.width = percent(end_s - start_s);
  return node;
}

function moveTo(at_s, playing = false) {
  playhead.playing = playing;
  playhead.at_s = Math.min(Math.max(at_s, 0), duration_s);
  slider.value = playhead.at_s;
  onMove();
}

function seek(at_s) {
  arriving = undefined;
  if (at_s !== playhead.at_s) playhead.jumps++;
  moveTo(at_s);
}

function step(by_s) {
  pause();
  seek(playhead.at_s + by_s);
}

function jumpTo(episode) {
  jumpList.value = "";
  if (!episode) return;
  pause();
  if (episode.kind === "bolus") choose({ view: "contrast" });
  else if (choices.view !== "cores" || episode.kind !== "core") choose({ view: "live" });
  seek(episode.end_s);
  arriving = episode;
  if (store.review?.at_s === playhead.at_s) selectTargetOf(episode);
}

function togglePlay() {
  if (timer) return pause();
  if (playhead.at_s >= duration_s) seek(0);
  let before = performance.now();
  timer = setInterval(() => {
    const now = performance.now();
    if (!document.hidden) moveTo(playhead.at_s + (speed.value * (now - before)) / 1000, speed.value === "1");
    before = now;
    if (playhead.at_s >= duration_s) pause();
  }, TICK_MS);
  setText(playLabel, "Pause");
}

function pause() {
  clearInterval(timer);
  timer = undefined;
  setText(playLabel, "Play");
}
