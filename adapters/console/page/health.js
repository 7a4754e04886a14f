// The health view.

import { reloadModels } from "./actions.js";
import { byId, element, whenChanged } from "./dom.js";
import { store } from "./store.js";
import { STREAMS, figure, sentenceCase, statusWords } from "./words.js";

const count = (value) => value.toLocaleString("en");
const gigabytes = (bytes) => (bytes === undefined ? "–" : `${figure(bytes / 1e9)} GB`);
const warning = (text) => element("span", { className: "warning" }, `⚠ ${text}`);

byId("reload").addEventListener("click", reloadModels);

export const drawHealth = () => draw(store.health);

const draw = whenChanged((health) => {
  const { problems = [], streams = {}, devices = {}, links = {}, latency = {}, recording } = health ?? {};
  const lines = problems.length || !health ? problems.map(warning) : ["✓ All well"];
  byId("problems").replaceChildren(...lines.map((line) => element("li", {}, line)));

  fill(
    "streams",
    ["Stream", "Device", "Status", "Model", "Maps made", "Discarded"],
    Object.entries(streams).map(streamRow),
  );
  fill("devices", ["Name", "Rate", "Received", "Used", "Dropped"], Object.entries(devices).map(deviceRow));
  fill("links", ["Link", "State", "Peers"], Object.entries(links).map(linkRow));
  fill(
    "latency",
    ["Result", "Median", "99th percentile"],
    ["grade", "map"].map((result) => latencyRow(result, latency)),
  );
  fill(
    "disk",
    ["State", "File", "Written", "Free", "Not recorded"],
    recording ? [recordingRow(recording)] : [],
  );
});

function streamRow([stream, condition]) {
  const { device, model = "None", simulated, maps_made, maps_discarded } = condition;
  const { headline, reason } = statusWords(condition, stream);
  const identity = withDetail(model, simulated && "Trained on simulated data");
  return [
    sentenceCase(STREAMS[stream]),
    device,
    withDetail(headline, reason),
    identity,
    count(maps_made),
    count(maps_discarded),
  ];
}

function deviceRow([name, { rate_hz, received, used, dropped }]) {
  const reasons = Object.entries(dropped).map(
    ([reason, number]) => `${sentenceCase(reason)}: ${count(number)}`,
  );
  return [
    name,
    `${rate_hz.toFixed(1)} /s`,
    count(received),
    count(used),
    withDetail(count(received - used), reasons.join(", ")),
  ];
}

function linkRow([name, { state, detail, peers }]) {
  return [name, withDetail(state === "down" ? warning("Down") : sentenceCase(state), detail), count(peers)];
}

function latencyRow(result, latency) {
  const times_ms = [latency[`${result}_median_ms`], latency[`${result}_p99_ms`]];
  return [sentenceCase(result), ...times_ms.map((ms) => (ms === undefined ? "–" : `${ms.toFixed(1)} ms`))];
}

function recordingRow({ state, reason, file = "–", written_bytes, free_bytes, shed }) {
  const words = state === "recording" ? "Recording" : warning(sentenceCase(state));
  return [
    withDetail(words, reason),
    file,
    gigabytes(written_bytes),
    gigabytes(free_bytes),
    `${count(shed)} events`,
  ];
}

function withDetail(main, detail) {
  return element("div", {}, main, ...(detail ? [element("small", {}, detail)] : []));
}

function fill(id, headings, rows) {
  const row = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  const table = rows.length
    ? [row("th", headings), ...rows.map((cells) => row("td", cells))]
    : [row("td", ["None"])];
  byId(id).replaceChildren(...table);
}
