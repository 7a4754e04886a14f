// Asks before something is done that is hard to undo, or when it is unclear which target is meant.

import { REPEAT_MS, refuseInReview } from "./commands.js";
import { byId, element, setAttribute, setText, show } from "./dom.js";
import facts from "./facts.js";
import { warn } from "./messages.js";

/** An unanswered question goes away, so that it cannot be agreed to much later. */
const TIMEOUT_MS = 10_000;

const dialog = byId("question");
/** The open question, with `proposed`, the index of the answer that agreeing gives. */
let open;
let timer;

/**
 * Each of `answers` is { label, act }, and the first is proposed. `key` is a key that agrees besides Y.
 * `unanswered` is a warning to give if the question is withdrawn. `proposesNone` is for a question that has no
 * likelier answer, so that agreeing does nothing until one has been picked.
 */
export function ask({ title, detail, answers, key, unanswered, proposesNone, timeout_ms = TIMEOUT_MS }) {
  if (facts.review) return refuseInReview();
  decline();
  open = { answers, key, unanswered, timeout_ms, repeatsUntil: performance.now() + REPEAT_MS };
  setText(byId("question-title"), title);
  setText(byId("question-detail"), detail);
  setText(byId("agree-key"), (key ?? "y").toUpperCase());
  const buttons = answers.map(({ label }, index) =>
    element("button", { onclick: () => answer(index) }, label),
  );
  byId("answers").replaceChildren(...buttons);
  show(byId("choice"), answers.length > 1);
  dialog.showModal();
  propose(proposesNone ? -1 : 0);
}

/** Returns whether the open question has used the key. */
export function handleQuestionKey(key) {
  if (!open) return false;
  const { answers, proposed } = open;
  if (key === "y") answer(proposed);
  else if (key === open.key) {
    if (performance.now() > open.repeatsUntil) answer(proposed);
  } else if (key.toLowerCase() === "t" && answers.length > 1) {
    open.repeatsUntil = 0;
    propose((proposed + (key === "t" ? 1 : answers.length - 1)) % answers.length);
  } else return false;
  return true;
}

/** Withdraws the open question, if there is one. `why` is for a cause other than the operator. */
export function decline(why) {
  if (!open) return;
  const { unanswered } = close();
  if (why) warn(`Not done: ${why}`);
  else if (unanswered) warn(unanswered);
}

function propose(index) {
  open.proposed = index;
  const buttons = [...byId("answers").children];
  buttons.forEach((button, i) => setAttribute(button, "aria-pressed", i === index));
  buttons[index]?.scrollIntoView({ block: "nearest" });
  show(byId("agree"), index >= 0);
  setText(byId("agree-label"), open.answers[index]?.label ?? "");
  clearTimeout(timer);
  timer = setTimeout(decline, open.timeout_ms);
}

function answer(index) {
  if (index >= 0) close().answers[index].act();
}

function close() {
  const closed = open;
  open = undefined;
  clearTimeout(timer);
  dialog.close();
  return closed;
}

byId("agree").addEventListener("click", () => answer(open.proposed));
byId("decline").addEventListener("click", () => decline());
dialog.addEventListener("cancel", () => decline());
