// How results are put into words.

import facts from "./facts.js";

export const STREAMS = { rf: "RF", dce: "contrast" };

/**
 * Each grade has the shape and the colour of one class of ROI, so that neither is needed alone. `cancer`,
 * which is neither G3 nor G4, has its own.
 */
export const GRADES = {
  benign: { words: "Benign", symbol: "●", roi: 1, tone: "benign" },
  cancer: { words: "Cancer", symbol: "▲", roi: 5, tone: "cancer" },
  "GS<=3+4": { words: "GS ≤ 3+4", symbol: "◆", roi: 3, tone: "low-grade" },
  "GS>=4+3": { words: "GS ≥ 4+3", symbol: "■", roi: 4, tone: "high-grade" },
};

/** Returns the class to draw for each ROI. If the grade cannot tell G3 from G4, the ROIs do not either. */
export const roisOf = ({ grade, rois }) =>
  grade === "cancer" ? rois?.map((code) => (code >= GRADES["GS<=3+4"].roi ? GRADES.cancer.roi : code)) : rois;

export const FLAGS = {
  after_contrast: "After contrast",
  after_core: "After core",
  plane_unverified: "Plane unverified",
};

/** Each status's headline, and the advice to give when the service has given none. */
const STATUSES = {
  ok: ["Measuring", ""],
  filling: ["Hold still", "Keep the probe steady until the ring closes."],
  moving: ["Probe moving", "Hold the probe still."],
  out_of_plane: ["Out of plane", "Bring the target into the picture."],
  tracking_lost: ["Tracking lost", "Check that the tracker can see the probe."],
  no_signal: ["No signal", "Check that the scanner is running and connected."],
  bad_signal: ["Bad signal", "Check the probe's contact and the scanner's settings."],
  unfamiliar: ["Cannot tell", "The signal is unlike any that the model was trained on."],
  no_model: ["No model", "Measured, but not graded: this site has no model yet."],
};

export const BOLUS_STATES = {
  waiting: "Awaiting contrast",
  running: "Bolus running",
  interrupted: "Interrupted",
  never_arrived: "No contrast arrived",
  complete: "Bolus complete",
};

/** Returns the { headline, reason } for a reading, or for a stream's health. */
export function statusWords({ status, reason, bolus }, stream) {
  const [headline, advice] = STATUSES[status];
  if (stream === "dce" && status === "filling") {
    return {
      headline: BOLUS_STATES[bolus?.state ?? "waiting"],
      reason: reason ?? "Keep the probe in one plane.",
    };
  }
  // While a window fills, the service's usual reason would only repeat the headline.
  const repeats = status === "filling" && reason === "Hold the probe still.";
  return { headline, reason: repeats ? advice : (reason ?? advice) };
}

/** Each contrast map's symbol and meaning. */
export const MAPS = {
  malignancy: ["Malignancy", "Probability of malignancy"],
  confidence: ["Confidence", "Confidence of the class"],
  r2: ["R²", "Quality of the fit"],
  pi: ["PI", "Peak intensity"],
  at: ["AT", "Appearance time"],
  pt: ["PT", "Peak time"],
  wit: ["WIT", "Wash-in time"],
  fwhm: ["FWHM", "Width at half the peak"],
  r: ["r", "Correlation with neighbours"],
  rho: ["ρ", "Coherence with neighbours"],
  grey: ["Grey", "B-mode level"],
  mu: ["μ", "Mean transit time"],
  kappa: ["κ", "Dispersion parameter"],
  lambda: ["λ", "Convection over dispersion"],
  alpha: ["α", "Area under the curve"],
  var: ["var", "Variance of the transit time"],
  int: ["int", "Time from the peak to the fit's end"],
};

export const unitOf = (parameter) => facts.units[parameter] ?? "";

export function mapTitle(parameter) {
  const unit = unitOf(parameter);
  return MAPS[parameter][1] + (unit ? ` (${unit})` : "");
}

/** Formats a number to three significant figures. */
export const formatNumber = (value) => Number(value.toPrecision(3)).toLocaleString("en");

/** Says which way and how far something lies from the plane. ▲ is the positive side. */
export const offsetWords = (offset_mm) => `${offset_mm > 0 ? "▲" : "▼"} ${Math.abs(offset_mm).toFixed(0)} mm`;

export function clock(seconds) {
  const whole = Math.floor(seconds);
  return `${Math.floor(whole / 60)}:${String(whole % 60).padStart(2, "0")}`;
}

export const sentenceCase = (name) => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");
