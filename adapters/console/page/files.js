// Loads targets, lesions and the gland from files. The service reads them, and says why if it cannot.

import { post, sendCommand } from "./commands.js";
import { byId } from "./dom.js";
import facts from "./facts.js";
import { inform, warn } from "./messages.js";
import { ask } from "./question.js";
import { caseKey, store } from "./store.js";

/** The service's answer to a file that states neither LPS nor RAS. */
const AXES_NEEDED = 422;
/** The operator may have to look the answer up. */
const AXES_TIMEOUT_MS = 60_000;

const chooser = byId("file");
chooser.accept = facts.anatomy_suffixes.map((suffix) => suffix.slice(suffix.lastIndexOf("."))).join();
/** What the open file chooser is for, as { gland, scene }. */
let purpose;

export function askWhatToLoad() {
  const choose = (gland) => () => {
    purpose = { gland, scene: store.scene };
    Object.assign(chooser, { multiple: !gland, value: "" }).click();
  };
  const remove = () =>
    sendCommand(
      { type: "anatomy", remove_gland: true },
      { description: "removing the gland", done: "Removed the gland" },
    );
  ask({
    title: "Load from a file",
    detail: "A list of targets replaces the last list, and a gland the last gland. Lesions are added.",
    answers: [
      { label: "Targets or lesions…", act: choose(false) },
      { label: "The gland…", act: choose(true) },
      ...(store.scene.gland ? [{ label: "Remove the gland", act: remove }] : []),
    ],
  });
}

chooser.addEventListener("change", () => load([...chooser.files], purpose));

/** Loads files in turn, and stops at the first that is refused. `axes` is for the first alone. */
async function load([file, ...rest], { gland, scene }, axes, loaded = []) {
  if (!file) return loaded.length && inform(`✓ Loaded ${loaded.join(", ")}`);
  const notLoaded = `Not loaded: ${[file, ...rest].map(({ name }) => name).join(", ")}.`;
  if (caseKey(scene) !== caseKey()) return warn(`${notLoaded} The case has changed.`);
  if (file.size > facts.max_file_bytes)
    return warn(`${notLoaded} A file holds at most ${Math.floor(facts.max_file_bytes / 2 ** 20)} MiB.`);

  inform(`Loading ${file.name}…`);
  const query = new URLSearchParams({ name: file.name, gland, case: scene.case, ...(axes && { axes }) });
  const { ok, status, text } = await post(`anatomy?${query}`, file).catch(() => ({}));
  if (ok) return load(rest, { gland, scene }, undefined, [...loaded, file.name]);
  if (!status) return warn(`No answer: loading ${file.name}. Check the targets before you load it again.`);
  if (status !== AXES_NEEDED) return warn(`${notLoaded} ${text}`);

  inform("");
  const answer = (label, given) => ({ label, act: () => load([file, ...rest], { gland, scene }, given, loaded) });
  ask({
    title: `Is ${file.name} in LPS or RAS?`,
    detail: "The file does not say. The wrong answer swaps left with right, and front with back.",
    answers: [answer("LPS, as in DICOM", "LPS"), answer("RAS, as in NIfTI", "RAS")],
    proposesNone: true,
    timeout_ms: AXES_TIMEOUT_MS,
    unanswered: notLoaded,
  });
}
