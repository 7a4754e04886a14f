// The health view.

import { post } from "./commands.js";
import { byId, element, fillTable, setText, whenChanged, withDetail } from "./dom.js";
import { store } from "./store.js";
import { STREAMS, formatNumber, sentenceCase, statusWords } from "./words.js";

const count = (value) => value.toLocaleString("en");
const gigabytes = (bytes) => (bytes === undefined ? "–" : `${formatNumber(bytes / 1e9)} GB`);
const warning = (text) => element("span", { className: "warning" }, `⚠ ${text}`);

byId("reload").addEventListener("click", reloadModels);

/** The outcome stays under the button, in full: it may name a file or a setting to put right. */
async function reloadModels() {
  const outcome = byId("reload-outcome");
  outcome.classList.remove("warning");
  setText(outcome, "Checking the models…");
  const { ok, text } = await post("reload").catch(() => ({ text: "The service did not answer." }));
  outcome.classList.toggle("warning", !ok);
  setText(outcome, ok ? text : `⚠ Not reloaded. ${text}`);
}

export const drawHealth = () => draw(store.health);

const draw = whenChanged((health) => {
  const { problems = [], streams = {}, devices = {}, links = {}, latency = {}, recording } = health ?? {};
  const lines = problems.length || !health ? problems.map(warning) : ["✓ All well"];
  byId("problems").replaceChildren(
    ...[...lines, ...(health?.notices ?? [])].map((line) => element("li", {}, line)),
  );

  fillTable(
    byId("streams"),
    ["Stream", "Device", "Status", "Model", "Maps made", "Discarded"],
    Object.entries(streams).map(streamRow),
  );
  fillTable(
    byId("devices"),
    ["Name", "Rate", "Received", "Used", "Dropped"],
    Object.entries(devices).map(deviceRow),
  );
  fillTable(byId("links"), ["Link", "State", "Peers"], Object.entries(links).map(linkRow));
  fillTable(
    byId("latency"),
    ["Result", "Median", "99th percentile"],
    ["grade", "map"].map((result) => latencyRow(result, latency)),
  );
  fillTable(
    byId("disk"),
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
