// The selected target's MRI level and, on a site without a model, its spectrum: all that a hold gives there.

import { removeTarget, renameTarget, setMri } from "./actions.js";
import { choices } from "./choices.js";
import { byId, buttonGroup, setText, show, whenChanged } from "./dom.js";
import { plot } from "./plot.js";
import { store, taggedName, targetNamed } from "./store.js";

const showMri = buttonGroup("mri", (level) => setMri(choices.selected, level));
byId("rename").addEventListener("click", () => renameTarget(targetNamed(choices.selected)));
byId("remove").addEventListener("click", () => removeTarget(choices.selected));

/** Names the target whose spectrum is shown, if one is. */
export function wantedSpectrum() {
  const rf = store.health?.streams.rf;
  return rf && !rf.model ? choices.selected : undefined;
}

export function drawTargetPanel() {
  const target = targetNamed(choices.selected);
  show(byId("selection"), target);
  if (!target) return;
  setText(byId("selection-name"), taggedName(target.name));
  showMri(target.mri ?? "none");
  show(byId("spectrum"), wantedSpectrum());
  if (wantedSpectrum()) drawSpectrum(store.grades.get(target.name)?.spectrum, innerWidth, innerHeight);
}

const drawSpectrum = whenChanged((spectrum = []) => {
  const bins = spectrum.map((_, i) => i + 1);
  const level_db = spectrum.map((magnitude) => (magnitude > 0 ? 20 * Math.log10(magnitude) : null));
  const absent = "A steady hold shows its spectrum";
  plot(byId("spectrum"), {
    x: bins,
    lines: [{ y: level_db, style: "measured" }],
    caption: "Spectrum in dB, by bin",
    absent,
  });
});
