// Sends marks and changes to targets, and says what became of each.
//
// A command names the case that it was given in, and when it was given by the service's clock. The service
// refuses it in any other case, or once it is late, so nothing happens after the page has stopped waiting.

import facts from "./facts.js";
import { inform, warn } from "./messages.js";
import { store } from "./store.js";
import { serviceClock } from "./stream.js";

/** The same mark again within this time is taken as an accidental second press of the pedal. */
export const REPEAT_MS = 1500;
/** When an answer takes longer than this, the page says that it is waiting. */
const SLOW_ANSWER_MS = 700;
/** After this long the service would refuse the command, and has had a second to say so. */
const GIVE_UP_MS = 1000 * (facts.command_lifetime_s + 1);

/** The latest command of each kind, as { identity, at, isAwaited, hasTarget }. */
const latest = new Map();

export const refuseInReview = () => warn("This is a recording, so nothing can be changed.");

/** Sends a command. `description` names it in a warning, and `done` is shown once it is carried out. */
export async function sendCommand(fields, { description, done }) {
  const notDone = (why) => warn(`Not done: ${description}. ${why}`);
  if (facts.review) return refuseInReview();
  if (!store.live) return notDone("There is no connection to the service.");
  const kind = fields.what ?? fields.type;
  const identity = `${store.scene.case} ${description}`;
  const command = { identity, at: performance.now(), isAwaited: true, hasTarget: Boolean(fields.target) };
  const before = latest.get(kind);
  if (before?.identity === command.identity) {
    if (before.isAwaited) return; // its own answer is still to come
    if (fields.type === "mark" && command.at - before.at < REPEAT_MS) return;
  }
  // One foot can land on the pedals of both kinds of core.
  if (kind === "core" && command.at - before?.at < REPEAT_MS && before.hasTarget !== command.hasTarget) return;
  latest.set(kind, command);

  const unknown = () => warn(`No answer: ${description}. If it is not done by now, it will not be.`);
  const timers = [
    setTimeout(() => inform(`Waiting for the service: ${description}…`), SLOW_ANSWER_MS),
    setTimeout(() => {
      command.isAwaited = false;
      unknown();
    }, GIVE_UP_MS),
  ];
  try {
    const body = JSON.stringify({ ...fields, case: store.scene.case });
    const { ok, text } = await post(`control?given_at=${serviceClock()}`, body);
    if (ok) inform(`✓ ${done}`);
    else notDone(text);
  } catch {
    unknown();
  } finally {
    command.isAwaited = false;
    timers.forEach(clearTimeout);
  }
}

/** Posts to the service, and resolves to { ok, status, text }. */
export async function post(path, body) {
  const response = await fetch(path, { method: "POST", body });
  if (response.status === 401) location.reload(); // to the sign-in form
  return { ok: response.ok, status: response.status, text: await response.text() };
}
