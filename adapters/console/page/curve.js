// The contrast curve at the clicked pixel, or else at the selected target.

import { addTarget } from "./actions.js";
import { choices, choose, shownParameter } from "./choices.js";
import { byId, setText, show, whenChanged } from "./dom.js";
import { contrastFinding, flagWords } from "./findings.js";
import { valueAt } from "./geometry.js";
import { plot } from "./plot.js";
import { store, taggedName, targetNamed } from "./store.js";
import { MAPS, formatNumber, unitOf } from "./words.js";

/** The last curve fetched, as { subject, curve }. It is shown only while its subject is the present one. */
let fetched;
let isFetching = false;

byId("add-here").addEventListener("click", () => {
  addTarget(choices.curvePoint);
  choose({ curvePoint: undefined });
});

/** Returns a new object whenever an argument changes, which makes the fetched curve out of date. */
const subjectOf = whenChanged((place) => ({ place }));

export function drawCurve() {
  const target = choices.curvePoint ? undefined : targetNamed(choices.selected);
  const point = choices.curvePoint ?? target?.position_mm;
  const map = store.maps.get(`dce.${shownParameter()}`);
  const subject = subjectOf(
    choices.curvePoint ?? point?.map(Math.round).join(),
    store.scene.case,
    store.live,
    Boolean(map),
    choices.view,
    store.review?.jumps,
  );
  if (point && store.live && !isFetching) refresh(subject, point, map, store.health);

  const curve = fetched?.subject === subject ? fetched.curve : undefined;
  setText(
    byId("curve-title"),
    target ? `Curve at ${taggedName(target.name)}` : choices.curvePoint ? "Curve at the cross" : "Curve",
  );
  setText(byId("curve-value"), point && map ? reading(map, point) : "");
  const perfusion = store.perfusions.get(target?.name);
  setText(byId("curve-finding"), findingOf(perfusion));
  setText(byId("curve-interval"), intervalOf(perfusion));
  for (const id of ["curve-finding", "curve-value"]) show(byId(id).parentElement, byId(id).textContent);
  show(byId("add-here"), choices.curvePoint);
  const isAwaited = store.review && point && isFetching; // a review may first have to replay the bolus
  const hint = isAwaited ? "Working out the curve…" : "Click the picture to see a pixel's curve";
  draw(
    curve,
    point && curve === null ? "No curve here" : hint,
    byId("curve").clientWidth,
    byId("curve").clientHeight,
  );
}

/** Fetches the curve. It runs again for each new map, and once a second with the health. */
const refresh = whenChanged(async (subject, [x, y, z]) => {
  isFetching = true;
  const query = new URLSearchParams({ x, y, z, ...(store.review && { at: store.review.at_s }) });
  const answer = fetch(`curve?${query}`).then((response) => response.json());
  fetched = { subject, curve: await answer.catch(() => null) };
  isFetching = false;
  choose({});
});

function findingOf(perfusion) {
  if (perfusion?.score === undefined) return perfusion?.reason ?? "";
  const { value, detail } = contrastFinding(perfusion);
  return [value, detail, ...flagWords(perfusion)].join(". ");
}

/** Describes the target's value of the shown parameter, with its 90% interval if the fit gives one. */
function intervalOf(perfusion) {
  const parameter = shownParameter();
  const [value, interval] = [perfusion?.parameters?.[parameter], perfusion?.intervals?.[parameter]];
  if (value === undefined) return "";
  const range = interval?.every(Number.isFinite) ? ` (90%: ${interval.map(formatNumber).join(" to ")})` : "";
  return `${MAPS[parameter][1]}: ${formatNumber(value)} ${unitOf(parameter)}${range}`;
}

function reading(map, point) {
  const parameter = shownParameter();
  const value = valueAt(map, point);
  const amount = Number.isFinite(value) ? `${formatNumber(value)} ${unitOf(parameter)}` : "unknown";
  return `${MAPS[parameter][1]}: ${amount}`;
}

const draw = whenChanged((curve, absent) => {
  const { times_s = [], measured_db = [], fitted_db = [], fit_end_s: end_s } = curve ?? {};
  const lines = [
    { y: measured_db, style: "measured" },
    { y: fitted_db.map((value, i) => (times_s[i] >= end_s ? value : null)), style: "beyond" },
    { y: fitted_db.map((value, i) => (times_s[i] > end_s ? null : value)), style: "fitted" },
  ];
  const rule = end_s === undefined ? undefined : { x: end_s, label: `Fit ends at ${end_s.toFixed(1)} s` };
  const caption = "dB above baseline, by seconds from arrival";
  plot(byId("curve"), { x: times_s, lines, rule, caption, absent });
});
