// What a card says about a target: its headline, and each method's finding as { value, detail, tone }.

import { bolusStage } from "./bolus.js";
import { hasStream } from "./store.js";
import { FLAGS, GRADES, formatNumber, sentenceCase, statusWords } from "./words.js";

const NONE = { value: "–", detail: "" };
const UNUSED = { value: "–", detail: "Not set up" };

/** Returns a card's headline, from the reading of the stream whose picture is shown. */
export function headlineOf(reading, stream) {
  if (!reading) return { headline: "–", reason: "", progress: 0 };
  const { progress } = reading;
  if (reading.grade) {
    const { words, roi, tone } = GRADES[reading.grade];
    return {
      headline: words,
      reason: reading.grade === "cancer" ? "Gleason grade not known" : "",
      progress,
      roi,
      tone,
    };
  }
  if (reading.status !== "ok") return { ...statusWords(reading, stream), progress };
  const { value, detail, tone } = contrastFinding(reading);
  return { headline: value, reason: `By contrast. ${detail}.`, progress, tone };
}

export function rfFinding(grade) {
  if (!hasStream("rf")) return UNUSED;
  if (!grade?.grade) return NONE;
  const { G3, G4 } = grade.counts;
  const total = Object.values(grade.counts).reduce((sum, count) => sum + count);
  return { value: `${G3 + G4}/${total}`, detail: `Cancer score ${grade.score.toFixed(2)}` };
}

/** Returns a core's RF finding: the grade of the hold before it, or why there is none. */
export function coreFinding(core) {
  if (!hasStream("rf")) return UNUSED;
  if (!core.hold?.grade) {
    const { headline } = statusWords(core, "rf");
    return { value: "No grade", detail: core.reason ?? `The target showed “${headline}”.` };
  }
  const { symbol, words, tone } = GRADES[core.hold.grade];
  const { value, detail } = rfFinding(core.hold);
  const risk = riskWords(core.hold) && `. Risk of ISUP ≥ 2: ${riskWords(core.hold)}`;
  return { value: `${symbol} ${words}`, detail: `${value} ROIs cancerous. ${detail}${risk}`, tone };
}

export const flagWords = (reading) => (reading?.flags ?? []).map((flag) => FLAGS[flag] ?? flag);

/** Describes the window's motion and SNR, which explain a slow or doubtful grade. */
export function qualityOf({ motion_mm, snr_db } = {}) {
  const motion = motion_mm === undefined ? [] : [`Motion ${motion_mm.toFixed(1)} mm`];
  const noise = snr_db === undefined ? [] : [`SNR ${snr_db.toFixed(0)} dB`];
  return [...motion, ...noise].join(" · ");
}

export function contrastFinding(perfusion) {
  if (!hasStream("dce")) return UNUSED;
  if (!perfusion) return NONE;
  const { status, score, final, parameters } = perfusion;
  const stage = bolusStage(final, perfusion.bolus);
  if (score !== undefined) {
    const [value, tone] = score >= 0.5 ? ["Suspicious", "suspicious"] : ["Not suspicious", "benign"];
    return { value, detail: `Score ${score.toFixed(2)}, ${stage}`, tone };
  }
  if (status === "no_model" && parameters?.pt !== undefined) {
    return { value: `Peak at ${formatNumber(parameters.pt)} s`, detail: `No model, ${stage}` };
  }
  // Under "Contrast", the words "No signal" would read as a finding.
  return {
    value: "–",
    detail: status === "no_signal" ? "Not measured" : statusWords(perfusion, "dce").headline,
  };
}

/** By the paper's rule a low or a high MRI level overrides the RF grade, and RF then plays no part. */
export function mriFinding({ mri }, grade) {
  if (!mri) return NONE;
  const combined = grade?.combined_grade;
  const rule = combined && (mri === "intermediate" ? "No override" : `Override: ${GRADES[combined].words}`);
  return { value: sentenceCase(mri), detail: rule ?? "" };
}

/** Returns the risk model's probability of ISUP grade group 2 or more, which is never shown as certain. */
export function riskWords(grade) {
  if (grade?.risk === undefined) return "";
  const percent = Math.round(100 * grade.risk);
  return percent < 1 ? "<1%" : percent > 99 ? ">99%" : `${percent}%`;
}
