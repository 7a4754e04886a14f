// Sends marks and changes to targets, and says what became of each.
//
// A command names the case that it was given in, and when it was given by the service's clock. The service
// refuses it in any other case, or once it is late, so nothing happens after the page has given it up.

import facts from "./facts.js";
import { say, warn } from "./messages.js";
import { store } from "./store.js";
import { serviceClock } from "./stream.js";

/** The same command again within this time is a second stamp on the pedal. */
export const REPEAT_MS = 1500;
/** An answer that takes longer than this is said to be awaited. */
const PROMPT_MS = 700;
/** By now the service would refuse the command, and has had a second to say so. */
const GIVE_UP_MS = 1000 * (facts.command_lifetime_s + 1);

/** { identity, at, isAwaited } of the latest command of each kind. */
const latest = new Map();

/** `wish` names the command in a warning, and `done` is said when the service has carried it out. */
export async function sendCommand(fields, { wish, done }) {
  const notDone = (why) => warn(`Not done: ${wish}. ${why}`);
  if (!store.live) return notDone("There is no connection to the service.");
  const kind = fields.what ?? fields.type;
  const command = { identity: `${store.scene.case} ${wish}`, at: performance.now(), isAwaited: true };
  const before = latest.get(kind);
  if (before?.identity === command.identity) {
    if (before.isAwaited) return; // its own answer is still to come
    if (fields.type === "mark" && command.at - before.at < REPEAT_MS) return;
  }
  latest.set(kind, command);

  const unknown = () => warn(`No answer: ${wish}. If it is not done by now, it will not be.`);
  const timers = [
    setTimeout(() => say(`Waiting for the service: ${wish}…`), PROMPT_MS),
    setTimeout(() => {
      command.isAwaited = false;
      unknown();
    }, GIVE_UP_MS),
  ];
  try {
    const body = JSON.stringify({ ...fields, case: store.scene.case });
    const { ok, text } = await post(`control?given_at=${serviceClock()}`, body);
    if (ok) say(`✓ ${done}`);
    else notDone(text);
  } catch {
    unknown();
  } finally {
    command.isAwaited = false;
    timers.forEach(clearTimeout);
  }
}

/** Resolves to { ok, text }. */
export async function post(path, body) {
  const response = await fetch(path, { method: "POST", body });
  if (response.status === 401) location.reload(); // to the sign-in form
  return { ok: response.ok, text: await response.text() };
}
