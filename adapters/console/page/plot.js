// Line plots in SVG.

import { roundStep } from "./colours.js";
import { formatNumber } from "./words.js";

function shape(tag, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return node;
}

/** Returns round ticks at least `gap` apart, and a function that maps values to between `from` and `to`. */
function axis(values, from, to, gap) {
  const least = Math.min(...values);
  const span = Math.max(...values) - least || 1;
  const step = roundStep(span / Math.max(Math.abs(to - from) / gap, 1));
  const first = Math.ceil(least / step);
  const ticks = Array.from(
    { length: Math.floor((least + span) / step) - first + 1 },
    (_, i) => (first + i) * step,
  );
  return { ticks, place: (value) => from + ((to - from) * (value - least)) / span };
}

/**
 * Each of `lines` is { y, style }, with null in `y` for a gap. `rule` is { x, label }: an upright line.
 * The first line sets the range. Without it the plot shows the words in `absent`.
 */
export function plot(svg, { x, lines, rule, caption, absent }) {
  const { width, height } = svg.getBoundingClientRect();
  const em = parseFloat(getComputedStyle(svg).fontSize);
  const known = lines[0].y.filter(Number.isFinite);
  if (!known.length)
    return svg.replaceChildren(shape("text", { x: width / 2, y: height / 2, class: "middle" }, absent));

  const [left, right, top, bottom] = [2.4 * em, width - em, 1.6 * em, height - 1.6 * em];
  const [across, up] = [axis(x, left, right, 3.5 * em), axis(known, bottom, top, 1.3 * em)];
  const parts = [shape("text", { x: 0, y: 0.6 * em }, caption)];
  for (const tick of up.ticks) {
    const y = up.place(tick);
    parts.push(shape("path", { d: `M${left} ${y}H${right}`, class: "grid" }));
    parts.push(shape("text", { x: left - 0.4 * em, y, class: "end" }, formatNumber(tick)));
  }
  for (const tick of across.ticks) {
    parts.push(shape("text", { x: across.place(tick), y: bottom + em, class: "middle" }, formatNumber(tick)));
  }
  for (const { y, style } of lines) {
    const shown = y.map(
      (value) => Number.isFinite(value) && up.place(value) <= bottom && up.place(value) >= top - em,
    );
    const d = y.map((value, i) =>
      shown[i] ? `${shown[i - 1] ? "L" : "M"}${across.place(x[i])} ${up.place(value)}` : "",
    );
    parts.push(shape("path", { d: d.join(""), class: style }));
  }
  if (rule) {
    const at = across.place(rule.x);
    // A bolus's curve leaves room above its tail, and below its peak.
    const isLate = at > (left + right) / 2;
    const label = isLate
      ? { x: at - em / 2, y: bottom - em, class: "note end" }
      : { x: at + em / 2, y: top + em, class: "note" };
    parts.push(shape("path", { d: `M${at} ${top}V${bottom}`, class: "rule" }));
    parts.push(shape("text", label, rule.label));
  }
  svg.replaceChildren(...parts);
}
