// The top of the page: the views, the service's state at a glance, and the banner.

import { labelCase } from "./actions.js";
import { choices, choose } from "./choices.js";
import { post } from "./commands.js";
import { byId, buttonGroup, setAttribute, setText, show } from "./dom.js";
import { askWhatToLoad } from "./files.js";
import { store } from "./store.js";

const RECORDING = {
  recording: "● Recording",
  shedding: "⚠ Recording with gaps",
  stopped: "⚠ Recording stopped",
};

const showView = buttonGroup("views", (view) => choose({ view }));
byId("wellness").addEventListener("click", () => choose({ view: "health" }));
byId("load").addEventListener("click", askWhatToLoad);
byId("case").addEventListener("click", labelCase);
// Only a console with a token is served over TLS.
show(byId("sign-out"), location.protocol === "https:");
byId("sign-out").addEventListener("click", () => post("sign-out").then(() => location.reload()));

export function drawHeader() {
  const { health, scene, live } = store;
  setAttribute(document.body, "data-view", choices.view);
  showView(choices.view);
  const label = scene.label ? `: ${scene.label}` : "";
  setText(byId("case"), live && scene.case ? `Case ${scene.case}${label}` : "");
  byId("load").toggleAttribute("disabled", !live);
  show(byId("resumed"), live && scene.resumed);

  const [problem, ...others] = health?.problems ?? [];
  const more = others.length ? `${others.length + 1} problems: ` : "";
  setText(byId("wellness"), problem ? `⚠ ${more}${problem}` : health ? "✓ All well" : "");
  byId("wellness").classList.toggle("warning", Boolean(problem));

  const recording = health?.recording?.state;
  setText(byId("recording"), health ? (RECORDING[recording] ?? "Not recording") : "");
  byId("recording").classList.toggle("warning", Boolean(recording) && recording !== "recording");

  const sources = [
    Object.values(health?.streams ?? {}),
    store.grades.values(),
    store.perfusions.values(),
    store.maps.values(),
  ];
  show(
    byId("simulated"),
    sources.some((results) => [...results].some((result) => result.simulated)),
  );
}
