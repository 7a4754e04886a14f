// What a card says about a target: its headline, and each method's finding as { value, detail, tone }.

import { hasStream } from "./store.js";
import { GRADES, figure, sentenceCase, statusWords } from "./words.js";

const NONE = { value: "–", detail: "" };
const UNUSED = { value: "–", detail: "Not set up" };

/** A card leads with the reading of the stream whose picture is shown. */
export function headlineOf(reading, stream) {
  if (!reading) return { headline: "–", reason: "", progress: 0 };
  const { progress } = reading;
  if (reading.grade) {
    const { words, roi, tone } = GRADES[reading.grade];
    return { headline: words, reason: reading.reason ?? "", progress, roi, tone };
  }
  if (reading.status !== "ok") return { ...statusWords(reading, stream), progress };
  const { value, detail, tone } = contrastFinding(reading);
  return { headline: value, reason: `By contrast. ${detail}.`, progress, tone };
}

export function rfFinding(grade) {
  if (!hasStream("rf")) return UNUSED;
  if (!grade?.grade) return NONE;
  const { G3, G4 } = grade.counts;
  return { value: `${G3 + G4}/${grade.rois.length}`, detail: `Cancer score ${grade.score.toFixed(2)}` };
}

export function contrastFinding(perfusion) {
  if (!hasStream("dce")) return UNUSED;
  if (!perfusion) return NONE;
  const { status, score, final, parameters } = perfusion;
  const stage = final ? "final" : "provisional";
  if (score !== undefined) {
    const [value, tone] = score >= 0.5 ? ["Suspicious", "suspicious"] : ["Not suspicious", "benign"];
    return { value, detail: `Score ${score.toFixed(2)}, ${stage}`, tone };
  }
  if (status === "no_model" && parameters?.pt !== undefined) {
    return { value: `Peak at ${figure(parameters.pt)} s`, detail: `No model, ${stage}` };
  }
  // Under "Contrast", the words "No signal" would read as a finding.
  return {
    value: "–",
    detail: status === "no_signal" ? "Not measured" : statusWords(perfusion, "dce").headline,
  };
}

export function mriFinding({ mri }, grade) {
  const combined = grade?.combined_grade;
  return mri
    ? { value: sentenceCase(mri), detail: combined ? `With RF: ${GRADES[combined].words}` : "" }
    : NONE;
}
