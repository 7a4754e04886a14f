// What the page says of the newest bolus, and of the bolus that a map or a reading comes from.

import { streamHealth } from "./store.js";
import { BOLUS_STATES, clock, statusWords } from "./words.js";

/** Returns { state, number, elapsed_s, marked, ended }, or nothing until the service has reported it. */
export const newestBolus = () => streamHealth("dce")?.bolus;

/** Returns the bolus that another injection's mark would end, if there is one. */
export function bolusUnderWay() {
  const bolus = newestBolus();
  const isOpen = ["waiting", "running", "interrupted"].includes(bolus?.state) && !bolus.ended;
  return isOpen && bolus.elapsed_s !== undefined ? bolus : undefined;
}

export const bolusClock = (bolus) => (bolus?.elapsed_s === undefined ? "" : clock(bolus.elapsed_s));

/** Returns the { headline, reason } to show for the contrast stream. */
export function bolusWords() {
  const condition = streamHealth("dce");
  if (!condition) return { headline: "", reason: "" };
  const { bolus, status } = condition;
  const words = statusWords(condition, "dce");
  if (bolus?.elapsed_s === undefined) return words;
  const when = bolus.state === "interrupted" ? ` at ${bolusClock(bolus)}` : "";
  const headline = BOLUS_STATES[bolus.state] + when;
  return { headline, reason: ["ok", "no_model"].includes(status) ? (condition.reason ?? "") : words.reason };
}

/** Whether a later injection has followed the bolus of this number. */
const isEarlierBolus = (number) => number < newestBolus()?.number;

/** Returns words such as "final" or "earlier bolus 1" for a map or a reading, given its `bolus`. */
export function bolusStage(isFinal, bolus) {
  const newest = newestBolus();
  if (isEarlierBolus(bolus?.number)) return `earlier bolus ${bolus.number}`;
  const state = newest && newest.number === bolus?.number ? newest.state : bolus?.state;
  return state === "interrupted" ? "interrupted" : isFinal ? "final" : "provisional";
}
