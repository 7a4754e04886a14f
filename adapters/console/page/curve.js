// The contrast curve of the drawn region or the clicked pixel, or else at the selected target.

import { addTarget } from "./actions.js";
import { bolusStage } from "./bolus.js";
import { choices, choose, shownParameter } from "./choices.js";
import { byId, element, setText, show, whenChanged } from "./dom.js";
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
  const { region } = choices;
  const target = region || choices.curvePoint ? undefined : targetNamed(choices.selected);
  const point = choices.curvePoint ?? target?.position_mm;
  const map = store.maps.get(`dce.${shownParameter()}`);
  const subject = subjectOf(
    region ?? choices.curvePoint ?? point?.map(Math.round).join(),
    store.scene.case,
    store.live,
    Boolean(map),
    choices.view,
    store.review?.jumps,
  );
  if ((region || point) && store.live && !isFetching) refresh(subject, region, point, map, store.health);

  const curve = fetched?.subject === subject ? fetched.curve : undefined;
  setText(byId("curve-title"), titleOf(target, curve));
  drawParameters(region && curve);
  setText(byId("curve-value"), point && map ? reading(map, point) : "");
  const perfusion = store.perfusions.get(target?.name);
  setText(byId("curve-finding"), findingOf(perfusion));
  setText(byId("curve-interval"), intervalOf(perfusion));
  for (const id of ["curve-finding", "curve-value"]) show(byId(id).parentElement, byId(id).textContent);
  show(byId("add-here"), choices.curvePoint);
  const isAwaited = (region || (store.review && point)) && isFetching; // a review may have to replay the bolus
  const hint = isAwaited ? "Working out the curve…" : "Click a pixel, or drag around a region";
  draw(
    curve,
    (region || point) && curve === null ? "No curve here" : hint,
    byId("curve").clientWidth,
    byId("curve").clientHeight,
  );
}

/** Fetches the curve. It runs again for each new map, and once a second with the health. */
const refresh = whenChanged(async (subject, region, point) => {
  isFetching = true;
  const [x, y, z] = point ?? [];
  const corners = region?.map((corner) => corner.map((mm) => Number(mm.toFixed(2))));
  const place = region ? { outline: JSON.stringify(corners) } : { x, y, z };
  const query = new URLSearchParams({ ...place, ...(store.review && { at: store.review.at_s }) });
  const answer = fetch(`curve?${query}`).then((response) => response.json());
  fetched = { subject, curve: await answer.catch(() => null) };
  isFetching = false;
  choose({});
});

function titleOf(target, curve) {
  if (target) return `Curve at ${taggedName(target.name)}`;
  if (!choices.region) return choices.curvePoint ? "Curve at the cross" : "Curve";
  if (!curve) return "Mean curve of the region";
  const stage = bolusStage(curve.final, { number: curve.bolus_number });
  return `Mean curve of ${formatNumber(curve.area_mm2)} mm², ${stage}`;
}

/** Lists the parameters of a region's fit, in the order of the maps' buttons. */
const drawParameters = whenChanged((curve) => {
  const names = Object.keys(MAPS).filter((name) => curve?.parameters[name] !== undefined);
  const entries = names.map((name) => {
    const amount = ` ${formatNumber(curve.parameters[name])} ${unitOf(name)}`.trimEnd();
    return element("li", { title: MAPS[name][1] }, element("small", {}, MAPS[name][0]), amount);
  });
  byId("region-parameters").replaceChildren(...(curve && !names.length ? ["No fit"] : entries));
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
