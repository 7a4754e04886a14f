// What the operator can ask of the service. The page shows an effect only when the service reports it.

import { choices, selectWhenAdded } from "./choices.js";
import { byId, setText } from "./dom.js";
import { ask } from "./question.js";
import { conditionOf, hasStream, store, targetNamed } from "./store.js";

/** The same action again within this time is a bouncing pedal or a double click. */
const BOUNCE_MS = { mark: 1500, add: 400 };
const MESSAGE_MS = 8000;

const doneAt = new Map();
let messageTimer;
let added = { case: undefined, number: 0 };

function say(text, isFailure = false) {
  const message = byId("message");
  setText(message, text);
  message.title = text;
  message.classList.toggle("warning", isFailure);
  clearTimeout(messageTimer);
  messageTimer = setTimeout(() => setText(message, ""), isFailure ? 3 * MESSAGE_MS : MESSAGE_MS);
}

async function post(path, body, success) {
  if (!store.live) return say("⚠ Not done: there is no connection to the service.", true);
  try {
    const response = await fetch(path, { method: "POST", body });
    const answer = await response.text();
    if (response.ok) say(`✓ ${success ?? answer}`);
    else say(`⚠ Not done. ${answer}`, true);
  } catch {
    say("⚠ The service did not answer, so this may not have been done.", true);
  }
}

const control = (fields, success) => post("control", JSON.stringify(fields), success);
const mark = (fields, success) => control({ type: "mark", ...fields }, success);
const edit = (fields, success) => control({ type: "target_edit", ...fields }, success);

function bounces(action, within_ms) {
  const now = performance.now();
  if (now - doneAt.get(action) < within_ms) return true;
  doneAt.set(action, now);
  return false;
}

/** A question about one case must not be answered in the next. */
function askInThisCase(title, detail, agreement, action) {
  const asked = store.scene.case;
  ask(title, detail, agreement, () =>
    store.scene.case === asked ? action() : say("⚠ Not done: the case has changed.", true),
  );
}

/** Names count up through a case, so that a removed target's name is not given to another place. */
export function addTarget(position_mm) {
  if (bounces("add", BOUNCE_MS.add)) return;
  let number = added.case === store.scene.case ? added.number + 1 : 1;
  while (targetNamed(`T${number}`)) number++;
  added = { case: store.scene.case, number };
  selectWhenAdded(`T${number}`);
  edit({ name: `T${number}`, position_mm }, `Added T${number}`);
}

export const moveTarget = ({ name, position_mm }) => edit({ name, position_mm }, `Moved ${name}`);

export const setMri = (name, mri) => edit({ name, mri }, `MRI of ${name}: ${mri}`);

export function removeTarget(name) {
  const remove = () => edit({ name, remove: true }, `Removed ${name}`);
  askInThisCase(
    `Remove ${name}?`,
    "Its grades and its contrast reading leave the screen with it.",
    "Remove",
    remove,
  );
}

export function markCore() {
  const target = choices.selected;
  if (!target) say("⚠ Not marked: a core needs a target.", true);
  else if (!bounces(`core ${target}`, BOUNCE_MS.mark))
    mark({ what: "core", target }, `Core marked at ${target}`);
}

export function markBolus() {
  if (!hasStream("dce")) return say("⚠ Not marked: this site has no contrast stream.", true);
  if (bounces("bolus", BOUNCE_MS.mark)) return;
  const inject = () => mark({ what: "bolus" }, "Injection marked");
  const progress = conditionOf("dce")?.progress;
  if (progress > 0 && progress < 1)
    askInThisCase("Mark another injection?", "A bolus is being measured now.", "Mark injection", inject);
  else inject();
}

export function nextCase() {
  const start = () => mark({ what: "case" }, "New case started");
  askInThisCase(
    "Start the next case?",
    "This patient's targets, grades and maps are cleared.",
    "Start next case",
    start,
  );
}

export function reloadModels() {
  say("Checking the models…");
  post("reload");
}
