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

/** Loads files in one request, so that the service merges their lists and refuses a name that two of them use. */
async function load(files, { gland, scene }, axes) {
  if (!files.length) return;
  const names = files.map(({ name }) => name).join(", ");
  const notLoaded = `Not loaded: ${names}.`;
  const body = new Blob(files);
  if (caseKey(scene) !== caseKey()) return warn(`${notLoaded} The case has changed.`);
  if (body.size > facts.max_file_bytes)
    return warn(`${notLoaded} At most ${Math.floor(facts.max_file_bytes / 2 ** 20)} MiB can be loaded at once.`);

  inform(`Loading ${names}…`);
  const query = new URLSearchParams({ gland, case: scene.case, ...(axes && { axes }) });
  for (const { name, size } of files) {
    query.append("name", name);
    query.append("size", size);
  }
  const { ok, status, text } = await post(`anatomy?${query}`, body).catch(() => ({}));
  if (ok) return inform(`✓ Loaded ${names}`);
  if (!status) return warn(`No answer: loading ${names}. Check the targets before you load again.`);
  if (status !== AXES_NEEDED) return warn(`${notLoaded} ${text}`);

  inform("");
  const answer = (label, given) => ({ label, act: () => load(files, { gland, scene }, given) });
  const [verb, unstated] =
    files.length > 1 ? ["Are", "The answer holds for each file that does not say."] : ["Is", "The file does not say."];
  ask({
    title: `${verb} ${names} in LPS or RAS?`,
    detail: `${unstated} The wrong answer swaps left with right, and front with back.`,
    answers: [answer("LPS, as in DICOM", "LPS"), answer("RAS, as in NIfTI", "RAS")],
    proposesNone: true,
    timeout_ms: AXES_TIMEOUT_MS,
    unanswered: notLoaded,
  });
}
